// An array as a line, or a matrix as a picture.
import type { NumberArray, Sample } from "../protocol";
import { counted, html, note, svg } from "./dom";
import { isPlain, stepped } from "./keys";
import { colour, fraction, outline, type Range, rangeOf, type Rgb, short } from "./numbers";
import { markOf, scale } from "./scale";

const WIDTH = 1000;
const NO_NUMBER: Rgb = [128, 128, 128];
const NOT_FINITE: Rgb = [255, 64, 160];
const MOST_MARKS = 500;

interface Drawing {
  layers: Element[];
  columns: number;
  /** The element at a point, whose coordinates go from 0 to 1. */
  at(x: number, y: number): number;
  /** The reverse. */
  point(index: number): [number, number];
  name(index: number): string;
}

const area = html("div", { id: "plot", tabindex: 0, role: "application", "aria-label": "Plot. The arrow keys read its elements." });
const readout = html("p", { class: "readout", "aria-live": "polite" });
const pin = html("span", { class: "pin" });
let shown: { drawing: Drawing; numbers: Sample[] } | undefined;
let cursor = 0;

const nth = (part: number, count: number) => Math.max(0, Math.min(count - 1, Math.floor(part * count)));
const notFinite = (numbers: Sample[]) => numbers.flatMap((sample, index) => (typeof sample === "string" ? [index] : []));

function line(numbers: Sample[], range: Range): Drawing {
  const point = (index: number): [number, number] => {
    const sample = numbers[index];
    return [(index + 0.5) / numbers.length, typeof sample === "number" ? 0.94 - 0.88 * fraction(sample, range) : 0.5];
  };
  const at = (index: number) => point(index).map((part) => (part * WIDTH).toFixed(1)).join(" ");
  // `h0` draws a number that has no neighbour as a dot.
  const runs = outline(numbers, WIDTH).map((index) => (typeof numbers[index] === "number" ? at(index) : "|"));
  const curve = runs.join("L").split(/L?\|L?/).filter(Boolean).map((run) => `M${run}h0`).join("");
  const dots = numbers.length > 64 ? "" : numbers.map((sample, index) => (typeof sample === "number" ? `M${at(index)}h0` : "")).join("");
  const gaps = [...new Set(notFinite(numbers).map((index) => Math.round(point(index)[0] * WIDTH)))].map((x) => `M${x} 0V${WIDTH}`).join("");
  const paths = Object.entries({ gaps, curve, dots }).map(([name, d]) => svg("path", { class: name, d }));
  const layers = [
    svg("svg", { viewBox: `0 0 ${WIDTH} ${WIDTH}`, preserveAspectRatio: "none" }, ...paths),
    html("span", { class: "axis high" }, short(range.high)),
    html("span", { class: "axis low" }, short(range.low)),
  ];
  return { layers, columns: 1, at: (x) => nth(x, numbers.length), point, name: (index) => `[${index}]` };
}

function picture(numbers: Sample[], range: Range, rows: number, columns: number): Drawing {
  // A browser draws nothing on a canvas that is longer than this.
  const [width, height] = [Math.min(columns, 16_384), Math.min(rows, 16_384)];
  const image = new ImageData(width, height);
  const point = (index: number): [number, number] => [((index % columns) + 0.5) / columns, (Math.floor(index / columns) + 0.5) / rows];
  numbers.forEach((sample, index) => {
    const [x, y] = point(index);
    const offset = 4 * (nth(y, height) * width + nth(x, width));
    image.data.set(typeof sample === "number" ? colour(fraction(sample, range)) : sample ? NOT_FINITE : NO_NUMBER, offset);
    image.data[offset + 3] = 255;
  });
  const canvas = html("canvas", { width, height });
  canvas.getContext("2d")?.putImageData(image, 0, 0);
  // One pixel of a large matrix would not be seen.
  const marks = notFinite(numbers).slice(0, MOST_MARKS).map((index) => placed(html("span", { class: "mark" }, "×"), point(index)));
  const name = (index: number) => `[${Math.floor(index / columns)}][${index % columns}]`;
  return { layers: [canvas, ...marks], columns, at: (x, y) => nth(y, rows) * columns + nth(x, columns), point, name };
}

function placed(element: HTMLElement, [x, y]: [number, number]): HTMLElement {
  element.style.left = `${100 * x}%`;
  element.style.top = `${100 * y}%`;
  return element;
}

function read(index: number): void {
  if (!shown) return;
  cursor = index;
  placed(pin, shown.drawing.point(index));
  readout.textContent = `${shown.drawing.name(index)} = ${short(shown.numbers[index])}`;
}

area.addEventListener("pointermove", ({ clientX, clientY }) => {
  const { left, top, width, height } = area.getBoundingClientRect();
  if (shown) read(shown.drawing.at((clientX - left) / width, (clientY - top) / height));
});

area.addEventListener("keydown", (event) => {
  const next = shown && isPlain(event) ? stepped(event.key, cursor, shown.numbers.length, shown.drawing.columns) : undefined;
  if (next === undefined) return;
  event.preventDefault();
  read(next);
});

export function drawPlot({ shape: [rows, columns], numbers, total }: NumberArray): Node[] {
  if (numbers.length === 0) return [note("It has no elements.")];
  const range = rangeOf(numbers);
  const safe = range ?? { low: 0, high: 0 };
  const drawing = columns === undefined ? line(numbers, safe) : picture(numbers, safe, rows, columns);
  area.className = columns === undefined ? "line" : "matrix";
  area.style.setProperty("--ratio", String(Math.max(0.25, Math.min(8, (columns ?? 0) / rows))));
  area.style.setProperty("--rows", String(rows));
  area.replaceChildren(...drawing.layers, pin);
  shown = { drawing, numbers };
  read(cursor < numbers.length ? cursor : 0);

  const size = columns === undefined ? counted(rows, "element") : `${counted(rows, "row")} × ${counted(columns, "column")}`;
  const part = total && total > numbers.length ? `, the first of ${counted(total, "element")}` : "";
  return [note(size + part), area, readout, scale(columns === undefined ? undefined : range, numbers.map((sample) => markOf(sample)))];
}
