// cudap's requests beyond DAP, as docs/protocol.md describes them.

export type Triple = [number, number, number];
export type Sample = number | "NaN" | "Infinity" | "-Infinity" | null;

export interface Thread {
  device: number;
  grid: number;
  block: Triple;
  thread: Triple;
  sm: number;
  warp: number;
  lane: number;
}

export interface Index {
  x?: number;
  y?: number;
  z?: number;
}

export type Focus =
  | { type: "software"; device?: number; grid?: number; blockIdx?: Index; threadIdx?: Index }
  | { type: "hardware"; device?: number; sm?: number; warp?: number; lane?: number };

export interface Kernel {
  device: number;
  grid: number;
  name: string;
  gridDim: Triple;
  blockDim: Triple;
  residentBlocks: number;
  residentThreads: number;
}

export interface Warp {
  kernel: number;
  sm: number;
  warp: number;
  block: Triple;
  first: Triple;
  lanes: string;
}

export interface Finding {
  kind: string;
  summary: string;
  text: string;
  thread: Thread | null;
}

export interface Gpu {
  focus: Thread | null;
  devices: { device: number; name: string; sms: number }[];
  kernels: Kernel[];
  warps: Warp[];
  findings: Finding[];
}

export interface Frame {
  name: string;
  source?: { name?: string; path?: string } | null;
  line?: number | null;
}

export interface Stacks {
  groups: { count: number; first: Thread; frames: Frame[] }[];
  more: number;
  sampled: boolean;
}

export interface ThreadValue {
  thread: Thread;
  text: string;
  number: Sample;
  odd: boolean;
}

export interface Across {
  summary: string;
  blockDim: Triple;
  values: ThreadValue[];
}

export interface NumberArray {
  shape: [number] | [number, number];
  numbers: Sample[];
  total?: number;
}

/** The messages of DAP, as far as the extension looks into them. */
export interface Message {
  seq: number;
  type: "request" | "response" | "event";
  command?: string;
  arguments?: { context?: string; arguments?: Record<string, unknown> };
  request_seq?: number;
  success?: boolean;
  message?: string;
  event?: string;
  body?: { reason?: string; threadId?: number; focus?: Focus | null; category?: string; output?: string };
}
