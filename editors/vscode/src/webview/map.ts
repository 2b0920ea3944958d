// The SMs that have warps, and the lanes of one of them.
import { fromRank, place, rank, tuple } from "../coordinates";
import type { Gpu, Warp } from "../protocol";
import { type Choice, Choices } from "./choices";
import { counted, grouped, html, note, svg } from "./dom";
import { moveFocus } from "./editor";
import { cell, legend, mostNotable, STATES, tally } from "./states";

interface Sm {
  device: number;
  sm: number;
  warps: Warp[];
}

const LANES = 32;
const WARPS_IN_A_ROW = 8;

const sms = new Choices("sms", "SMs");
const lanes = new Choices("lanes", "Lanes, with a row for each warp");
const heading = html("h3");

const lanesOf = (warps: Warp[]) => warps.map((warp) => warp.lanes).join("");

function bySm({ warps, kernels }: Gpu): Sm[] {
  const found = new Map<string, Sm>();
  for (const warp of [...warps].sort((a, b) => a.warp - b.warp)) {
    const device = kernels[warp.kernel]?.device ?? 0;
    const sm = found.get(`${device} ${warp.sm}`) ?? { device, sm: warp.sm, warps: [] };
    found.set(`${device} ${warp.sm}`, sm);
    sm.warps.push(warp);
  }
  return [...found.values()].sort((a, b) => a.device - b.device || a.sm - b.sm);
}

const titleOf = (gpu: Gpu, { device, sm }: Sm) => (gpu.devices.length > 1 ? `GPU ${device}, SM ${sm}` : `SM ${sm}`);

/** One path for each state, and not an element for each warp, keeps a full GPU quick. */
function tile(gpu: Gpu, sm: Sm, rows: number): HTMLElement {
  const squares = new Map<string, string>();
  sm.warps.forEach((warp, index) => {
    const { name } = mostNotable(warp.lanes);
    squares.set(name, `${squares.get(name) ?? ""}M${(index % WARPS_IN_A_ROW) * 5} ${Math.floor(index / WARPS_IN_A_ROW) * 5}h4v4h-4z`);
  });
  const paths = [...squares].map(([name, d]) => svg("path", { class: name, d }));
  const { name, sign } = mostNotable(lanesOf(sm.warps));
  return html(
    "div",
    { class: `sm has-${name}` },
    html("div", {}, html("span", {}, gpu.devices.length > 1 ? `${sm.device}:${sm.sm}` : `${sm.sm}`), html("b", {}, sign)),
    svg("svg", { viewBox: `0 0 ${WARPS_IN_A_ROW * 5 - 1} ${rows * 5 - 1}`, "aria-hidden": true }, ...paths),
  );
}

function lanesOfWarp(gpu: Gpu, { device, sm }: Sm, warp: Warp): Choice[] {
  const blockDim = gpu.kernels[warp.kernel]?.blockDim ?? [LANES, 1, 1];
  return [...warp.lanes].map((letter, lane) => {
    const state = mostNotable(letter);
    const index = rank(warp.first, blockDim) + lane;
    const exists = index < blockDim[0] * blockDim[1] * blockDim[2];
    const who = exists ? `${place({ block: warp.block, thread: fromRank(index, blockDim) })}, ${state.name}` : "no thread";
    const choose = () => moveFocus({ type: "hardware", device, sm, warp: warp.warp, lane });
    return { element: cell(state), label: `Warp ${warp.warp} lane ${lane}: ${who}`, choose: letter === "." ? undefined : choose };
  });
}

function showLanes(gpu: Gpu, sm: Sm): void {
  const choices = sm.warps.map((warp) => lanesOfWarp(gpu, sm, warp));
  const rows = sm.warps.map((warp, index) =>
    html(
      "div",
      { class: "warp", role: "group", "aria-label": `Warp ${warp.warp}` },
      html("span", { class: "slot", "aria-hidden": true }, `${warp.warp}`),
      ...(choices[index] ?? []).map(({ element }) => element),
      html("span", { class: "block", "aria-hidden": true }, tuple(warp.block)),
    ),
  );
  const { focus } = gpu;
  const row = focus?.device === sm.device && focus.sm === sm.sm ? sm.warps.findIndex(({ warp }) => warp === focus.warp) : -1;
  heading.replaceChildren(html("span", {}, `${titleOf(gpu, sm)} · ${counted(sm.warps.length, "warp")}`), html("span", { class: "note" }, "block"));
  lanes.show(choices.flat(), focus && row >= 0 ? row * LANES + focus.lane : -1, rows);
  requestAnimationFrame(() => lanes.scrollToCursor());
}

function focusMostNotable({ device, sm, warps }: Sm): void {
  const all = lanesOf(warps);
  const index = all.indexOf(mostNotable(all).letter);
  moveFocus({ type: "hardware", device, sm, warp: warps[Math.floor(index / LANES)]?.warp, lane: index % LANES });
}

export function drawMap(gpu: Gpu): Node[] {
  const all = bySm(gpu);
  const current = all.findIndex(({ device, sm }) => device === gpu.focus?.device && sm === gpu.focus.sm);
  const shown = all[Math.max(current, 0)];
  if (!shown) return [note("No warp is resident.")];

  const rows = Math.ceil(Math.max(...all.map(({ warps }) => warps.length)) / WARPS_IN_A_ROW);
  const choice = (sm: Sm): Choice => {
    const present = tally(lanesOf(sm.warps)).filter(([state, count]) => count > 0 && state !== STATES[5]);
    const label = `${titleOf(gpu, sm)}: ${present.map(([{ name }, count]) => `${grouped(count)} ${name}`).join(", ")}`;
    const element = tile(gpu, sm, rows);
    element.title = label;
    return { element, label, choose: () => focusMostNotable(sm), visit: () => showLanes(gpu, sm) };
  };
  sms.show(all.map(choice), current);
  sms.element.classList.toggle("crowded", all.length > 24);
  showLanes(gpu, shown);

  const use = gpu.devices.map(({ device, name, sms }) => `${name}: ${all.filter((sm) => sm.device === device).length} of ${sms} SMs in use.`);
  return [note(`${use.join(" ")} A square is a warp.`), sms.element, heading, lanes.element, lanes.readout, legend(lanesOf(gpu.warps))];
}
