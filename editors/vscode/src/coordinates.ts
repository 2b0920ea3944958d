// A thread's coordinates, as text and as a focus.
import type { Focus, Index, Thread, Triple } from "./protocol";

export const tuple = (triple: Triple): string => `(${triple.join(",")})`;

export const place = (at: Pick<Thread, "block" | "thread">): string => `block ${tuple(at.block)} thread ${tuple(at.thread)}`;

export const focusOn = ({ device, sm, warp, lane }: Thread): Focus => ({ type: "hardware", device, sm, warp, lane });

export function focusText(focus: Focus): string {
  if (focus.type === "hardware") return `sm ${focus.sm} warp ${focus.warp} lane ${focus.lane}`;
  const whole = ({ x = 0, y = 0, z = 0 }: Index = {}): Triple => [x, y, z];
  return place({ block: whole(focus.blockIdx), thread: whole(focus.threadIdx) });
}

/** A thread's position in its block, with x changing fastest. */
export const rank = ([x, y, z]: Triple, [width, height]: Triple): number => x + width * (y + height * z);

export const fromRank = (rank: number, [width, height]: Triple): Triple => [
  rank % width,
  Math.floor(rank / width) % height,
  Math.floor(rank / (width * height)),
];

/** Reads `block (1,1) thread 5` or `sm 3 warp 2 lane 7`. */
export function parseFocus(text: string): Focus | undefined {
  const given = new Map<string, number[]>();
  const part = /(device|grid|block|thread|sm|warp|lane)\s*\(?\s*(\d+(?:\s*,\s*\d+){0,2})\s*\)?[\s,]*/g;
  const rest = text.toLowerCase().replace(/^\s*cuda\b/, "").replace(part, (_, name: string, numbers: string) => {
    const values = numbers.split(",").map(Number);
    const fits = !given.has(name) && (values.length === 1 || name === "block" || name === "thread");
    given.set(name, values);
    return fits ? "" : name;
  });
  const has = (...names: string[]) => names.some((name) => given.has(name));
  const hardware = has("sm", "warp", "lane");
  if (rest.trim() || given.size === 0 || (hardware && has("grid", "block", "thread"))) return undefined;

  const one = (name: string) => given.get(name)?.[0];
  const index = (name: string): Index | undefined => {
    const [x, y = 0, z = 0] = given.get(name) ?? [];
    return x === undefined ? undefined : { x, y, z };
  };
  return hardware
    ? { type: "hardware", device: one("device"), sm: one("sm"), warp: one("warp"), lane: one("lane") }
    : { type: "software", device: one("device"), grid: one("grid"), blockIdx: index("block"), threadIdx: index("thread") };
}
