// Threads, grouped by their call stack.
import { focusOn, place } from "../coordinates";
import type { Frame, Stacks } from "../protocol";
import { Choices } from "./choices";
import { counted, grouped, html, note } from "./dom";
import { moveFocus } from "./editor";

const MOST_FRAMES = 8;

const list = new Choices("groups", "Groups of threads");

function frameLine({ name, source, line }: Frame): HTMLElement {
  return html("div", { class: "frame" }, html("span", { class: "code" }, name), source && html("span", { class: "note" }, `${source.name}:${line}`));
}

function frameLines(frames: Frame[]): HTMLElement[] {
  if (frames.length <= MOST_FRAMES) return frames.map(frameLine);
  const gap = note(`… ${frames.length - MOST_FRAMES + 1} more`);
  return [...frames.slice(0, MOST_FRAMES - 2).map(frameLine), gap, ...frames.slice(-1).map(frameLine)];
}

export function drawStacks({ groups, more, sampled }: Stacks): Node[] {
  if (groups.length === 0) return [note("No thread is resident.")];
  const total = groups.reduce((sum, { count }) => sum + count, more);
  const choices = groups.map(({ count, first, frames }) => {
    const share = html("i");
    share.style.width = `${(100 * count) / total}%`;
    const size = html("div", { class: "size" }, html("b", {}, grouped(count)), html("span", { class: "share" }, share));
    const element = html("div", { class: "row group", title: `The first is ${place(first)}` }, size, html("div", {}, ...frameLines(frames)));
    return { element, choose: () => moveFocus(focusOn(first)) };
  });
  list.show(choices, -1);
  return [
    list.element,
    ...(more > 0 ? [note(`Smaller groups have ${counted(more, "thread")} more.`)] : []),
    ...(sampled ? [note("Threads of a warp that are at one instruction are taken to have the same callers.")] : []),
  ];
}
