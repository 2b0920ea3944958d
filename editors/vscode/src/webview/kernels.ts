// The launches that are on the GPU.
import { tuple } from "../coordinates";
import type { Gpu, Kernel, Triple } from "../protocol";
import { type Choice, Choices } from "./choices";
import { counted, grouped, html, note } from "./dom";
import { moveFocus } from "./editor";

const list = new Choices("launches", "Kernels");

const size = ([x, y, z]: Triple) => x * y * z;

function choice(gpu: Gpu, kernel: Kernel, index: number): Choice {
  const { device, name, gridDim, blockDim, residentBlocks, residentThreads } = kernel;
  const blocks = `${grouped(residentBlocks)} of ${counted(size(gridDim), "block")}`;
  const threads = `${grouped(residentThreads)} of ${counted(size(gridDim) * size(blockDim), "thread")}`;
  const element = html(
    "div",
    { class: "row" },
    html("div", { class: "code" }, html("b", {}, name), ` <<<${tuple(gridDim)}, ${tuple(blockDim)}>>>`),
    html("div", { class: "note" }, `${blocks} and ${threads} are resident${gpu.devices.length > 1 ? ` on GPU ${device}` : ""}`),
  );
  const warp = gpu.warps.find((warp) => warp.kernel === index);
  return { element, choose: warp && (() => moveFocus({ type: "hardware", device, sm: warp.sm, warp: warp.warp, lane: warp.lanes.search(/[^.]/) })) };
}

export function drawKernels(gpu: Gpu): Node[] {
  if (gpu.kernels.length === 0) return [note(gpu.devices.length === 0 ? "No kernel is being debugged." : "No kernel is running.")];
  const current = gpu.kernels.findIndex(({ device, grid }) => device === gpu.focus?.device && grid === gpu.focus.grid);
  list.show(gpu.kernels.map((kernel, index) => choice(gpu, kernel, index)), current);
  return [list.element];
}
