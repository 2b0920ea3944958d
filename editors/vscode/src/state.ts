// Whether a program stands still, and where, as far as its messages tell.
import type { Focus, Message } from "./protocol";

/** The entry of the thread list that stands for the GPU's focus. A stop in host code names another. */
const FOCUS_THREAD = 1;
const RESUMING = ["continue", "next", "stepIn", "stepOut", "goto", "restart"];
const WRITING = ["setVariable", "setExpression", "writeMemory"];

export class RunState {
  stopped = false;
  /** Counts the stops, but for those that only move the focus. */
  stops = 0;
  /** Counts the times that the focus may have moved. */
  moves = 0;
  /** Counts the requests that may have changed a value. */
  writes = 0;
  /** The frame that the editor has chosen since the focus last moved. */
  frameId: number | undefined;

  private onGpu = false;
  private told: Focus | undefined;
  /** What to do when each of these requests has succeeded. */
  private readonly awaited = new Map<number | undefined, () => void>();

  get focus(): Focus | undefined {
    return this.onGpu ? this.told : undefined;
  }

  /** Takes a message in either direction, and says whether it changed anything. */
  see(message: Message): boolean {
    if (message.type === "event") return this.seeEvent(message);
    if (message.type === "request") {
      this.seeRequest(message);
      return false;
    }
    const effect = this.awaited.get(message.request_seq);
    this.awaited.delete(message.request_seq);
    if (!effect || !message.success) return false;
    effect();
    return true;
  }

  private seeRequest({ seq, command = "", arguments: given }: Message): void {
    const stops = this.stops;
    // The stop that ends a step may overtake the step's response.
    if (RESUMING.includes(command)) this.awaited.set(seq, () => (this.stopped &&= this.stops !== stops));
    if (WRITING.includes(command) || (command === "evaluate" && given?.context === "repl")) this.awaited.set(seq, () => (this.writes += 1));
  }

  private seeEvent({ event, body }: Message): boolean {
    switch (event) {
      case "stopped":
        this.stopped = true;
        this.onGpu = body?.threadId === FOCUS_THREAD;
        this.frameId = undefined;
        if (body?.reason !== "focus") this.stops += 1;
        return true;
      case "changedCudaFocus":
        this.told = body?.focus ?? undefined;
        this.onGpu = true;
        this.frameId = undefined;
        this.moves += 1;
        return true;
      case "continued":
      case "exited":
      case "terminated":
        this.stopped = false;
        return true;
      default:
        return false;
    }
  }
}
