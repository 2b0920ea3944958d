// The key to a heat map's colours and marks.
import { grouped, html } from "./dom";
import { RAMP, type Range, short } from "./numbers";

export const MARKS = {
  nan: { sign: "N", name: "NaN" },
  infinite: { sign: "∞", name: "infinite" },
  outlier: { sign: "!", name: "outlier" },
  none: { sign: "", name: "no number" },
} as const;

export type Mark = keyof typeof MARKS;

export function markOf(sample: unknown, odd = false): Mark | undefined {
  if (typeof sample === "string") return sample === "NaN" ? "nan" : "infinite";
  if (odd) return "outlier";
  return sample === null ? "none" : undefined;
}

export function scale(range: Range | undefined, marks: (Mark | undefined)[]): HTMLElement {
  const ramp = html("span", { class: "ramp" });
  ramp.style.background = `linear-gradient(to right, ${RAMP.map((rgb) => `rgb(${rgb.join(" ")})`).join(", ")})`;
  const entries = Object.entries(MARKS).map(([mark, { sign, name }]) => {
    const count = marks.filter((other) => other === mark).length;
    return count > 0 && html("li", {}, html("span", { class: `cell ${mark}` }, sign), name, html("b", {}, grouped(count)));
  });
  return html("ul", { class: "legend" }, range && html("li", {}, short(range.low), ramp, short(range.high)), ...entries);
}
