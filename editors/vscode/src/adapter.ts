// The adapter's process. VS Code could start it, but would drop its standard error, where ssh says what went wrong.
import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { basename } from "node:path";
import type { Command } from "./command";
import { notStarted, reason } from "./errors";
import { frame, Reader } from "./framing";
import type { Message } from "./protocol";

const KEPT_STDERR = 4000;
const GRACE_MS = 10_000;

export class Adapter {
  private readonly child: ChildProcessWithoutNullStreams;
  private readonly pending = new Map<number, Message>();
  private stderr = "";
  private ending: string | undefined;
  private launched = false;
  private leaving = false;

  constructor(
    { program, args }: Command,
    cwd: string | undefined,
    private readonly deliver: (message: Message) => void,
  ) {
    const reader = new Reader();
    this.child = spawn(program, args, { cwd, windowsHide: true });
    this.child.stdout.on("data", (chunk: Buffer) => {
      try {
        for (const message of reader.push(chunk)) this.receive(message);
      } catch (error) {
        this.end(`${basename(program)} sent something that is not DAP: ${reason(error)}`);
        this.child.kill();
      }
    });
    this.child.stderr.setEncoding("utf8").on("data", (text: string) => (this.stderr = (this.stderr + text).slice(-KEPT_STDERR)));
    // A write fails when the process has gone, and `close` says why it went.
    this.child.stdin.on("error", () => undefined);
    this.child.on("error", (error) => this.end(notStarted(program, error)));
    this.child.on("close", (status, signal) => {
      const how = `${basename(program)} ended with ${signal ?? `status ${status}`}.`;
      const cure = program === "ssh" && status === 127 ? 'Give the path of cudap there: "ssh": {"host": …, "cudap": …}.' : "";
      this.end([this.stderr.trim(), how, cure].filter(Boolean).join("\n"));
    });
  }

  send(message: Message): void {
    if (message.command === "disconnect") this.leaving = true;
    if (this.ending !== undefined) return this.answer(message);
    if (message.type === "request") this.pending.set(message.seq, message);
    this.child.stdin.write(frame(message));
  }

  /** At the end of its input cudap ends or releases the program, which a signal might cut short. */
  close(): void {
    this.leaving = true;
    this.child.stdin.end();
    setTimeout(() => this.child.kill(), GRACE_MS).unref();
  }

  private receive(message: Message): void {
    if (this.ending !== undefined) return;
    if (message.request_seq !== undefined) this.pending.delete(message.request_seq);
    if (message.success && (message.command === "launch" || message.command === "attach")) this.launched = true;
    this.deliver(message);
  }

  /** Answers in place of a process that has gone. */
  private answer({ type, seq, command }: Message): void {
    if (type !== "request") return;
    const outcome = command === "disconnect" ? { success: true } : { success: false, message: this.ending };
    this.deliver({ seq: 0, type: "response", request_seq: seq, command, ...outcome });
  }

  private end(why: string): void {
    if (this.ending !== undefined) return;
    this.ending = why;
    for (const request of this.pending.values()) this.answer(request);
    if (!this.launched || this.leaving) return;
    this.deliver({ seq: 0, type: "event", event: "output", body: { category: "stderr", output: `${why}\n` } });
    this.deliver({ seq: 0, type: "event", event: "output", body: { category: "important", output: "cudap has gone. The debug console says why.\n" } });
    this.deliver({ seq: 0, type: "event", event: "terminated" });
  }
}
