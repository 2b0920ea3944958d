// Ranges and colours of samples.
import type { Sample } from "../protocol";

export interface Range {
  low: number;
  high: number;
}

export type Rgb = [number, number, number];

export function rangeOf(samples: Sample[]): Range | undefined {
  let [low, high] = [Infinity, -Infinity];
  for (const sample of samples) {
    if (typeof sample !== "number") continue;
    low = Math.min(low, sample);
    high = Math.max(high, sample);
  }
  return low <= high ? { low, high } : undefined;
}

/** From 0 to 1. Halving keeps the width of the widest range finite. */
export function fraction(value: number, { low, high }: Range): number {
  const part = (value / 2 - low / 2) / (high / 2 - low / 2);
  return Number.isNaN(part) ? 0.5 : Math.min(1, Math.max(0, part));
}

/** It grows steadily lighter, so it reads without colour vision too. */
export const RAMP: Rgb[] = [
  [52, 40, 122],
  [44, 98, 160],
  [36, 152, 148],
  [116, 200, 104],
  [246, 230, 84],
];

export function colour(part: number): Rgb {
  const position = part * (RAMP.length - 1);
  const index = Math.min(Math.floor(position), RAMP.length - 2);
  const [from, to] = RAMP.slice(index) as [Rgb, Rgb];
  const mix = (channel: 0 | 1 | 2) => Math.round(from[channel] + (to[channel] - from[channel]) * (position - index));
  return [mix(0), mix(1), mix(2)];
}

export function short(sample: Sample | undefined): string {
  if (typeof sample !== "number") return sample ?? "no number";
  return Number.isSafeInteger(sample) ? String(sample) : String(Number(sample.toPrecision(7)));
}

/** The indices that a line needs to look right in `width` columns: each column's lowest and highest. */
export function outline(samples: Sample[], width: number): number[] {
  const step = Math.ceil(samples.length / width);
  const kept: number[] = [];
  for (let start = 0; start < samples.length; start += step) {
    const part = samples.slice(start, start + step);
    const range = rangeOf(part);
    const offsets = range ? new Set([part.indexOf(range.low), part.indexOf(range.high)]) : [0];
    kept.push(...[...offsets].sort((a, b) => a - b).map((offset) => start + offset));
  }
  return kept;
}
