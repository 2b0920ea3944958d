// One expression in every thread of a warp or block, as a heat map and a table.
import { focusOn, rank, tuple } from "../coordinates";
import type { Across, Thread, ThreadValue } from "../protocol";
import { type Choice, Choices } from "./choices";
import { html } from "./dom";
import { moveFocus } from "./editor";
import { colour, fraction, type Range, rangeOf } from "./numbers";
import { markOf, MARKS, scale } from "./scale";

const heat = new Choices("heat", "Heat map");
const table = new Choices("values", "Values, with the marked ones first");
let focus: Thread | null = null;
let cells: (ThreadValue | undefined)[] = [];
let rows: ThreadValue[] = [];

const mark = ({ number, odd }: ThreadValue) => markOf(number, odd);
const standsOut = (value: ThreadValue) => (mark(value) ?? "none") !== "none";

function heatCell(value: ThreadValue | undefined, range: Range | undefined): Choice {
  if (!value) return { element: html("span", { class: "cell exited" }, "·"), label: "No thread" };
  const kind = mark(value);
  const element = html("span", { class: `cell ${kind ?? ""}` }, kind && MARKS[kind].sign);
  if (!kind && range) element.style.background = `rgb(${colour(fraction(Number(value.number), range)).join(" ")})`;
  const label = `Thread ${tuple(value.thread.thread)}: ${value.text}${kind === "outlier" ? ", an outlier" : ""}`;
  return { element, label, choose: () => moveFocus(focusOn(value.thread)) };
}

function tableRow(value: ThreadValue): Choice {
  const kind = mark(value);
  const element = html(
    "div",
    { class: "row value" },
    html("span", { class: "note" }, tuple(value.thread.thread)),
    html("span", { title: value.text }, value.text),
    kind && standsOut(value) && html("span", { class: `tag ${kind}` }, MARKS[kind].name),
  );
  return { element, choose: () => moveFocus(focusOn(value.thread)) };
}

export function markFocus(thread: Thread | null): void {
  focus = thread;
  const same = (value?: ThreadValue) => value !== undefined && (["device", "sm", "warp", "lane"] as const).every((key) => value.thread[key] === focus?.[key]);
  heat.select(cells.findIndex(same));
  table.select(rows.findIndex(same));
}

export function drawAcross({ summary, blockDim, values }: Across): Node[] {
  // A block of two dimensions keeps its shape. In any other, a row is a warp.
  const columns = blockDim[1] > 1 && blockDim[0] >= 4 && blockDim[0] <= 32 ? blockDim[0] : 32;
  const byRank = new Map(values.map((value) => [rank(value.thread.thread, blockDim), value]));
  const first = Math.floor(Math.min(...byRank.keys()) / columns) * columns;
  cells = Array.from({ length: Math.max(0, Math.max(...byRank.keys()) + 1 - first) }, (_, index) => byRank.get(first + index));
  rows = [...values.filter(standsOut), ...values.filter((value) => !standsOut(value))];

  // One wild value would give all the others the same colour.
  const range = rangeOf(values.filter(({ odd }) => !odd).map(({ number }) => number));
  heat.element.style.setProperty("--columns", String(columns));
  heat.show(cells.map((value) => heatCell(value, range)), -1);
  table.show(rows.map(tableRow), -1);
  markFocus(focus);
  return [html("p", { class: "code summary" }, summary), heat.element, heat.readout, scale(range, values.map(mark)), table.element];
}
