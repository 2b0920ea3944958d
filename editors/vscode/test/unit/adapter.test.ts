import assert from "node:assert/strict";
import { test } from "node:test";
import { Adapter } from "../../src/adapter";
import { frame, Reader } from "../../src/framing";
import type { Message } from "../../src/protocol";

test("messages are read however they are cut, past a greeting", () => {
  const messages = [{ seq: 1, text: "×é" }, { seq: 2, text: "Content-Length: 3\r\n\r\n" }];
  const bytes = Buffer.from(`${"Welcome\n".repeat(20)}${messages.map(frame).join("")}`);
  for (const size of [1, 7, bytes.length]) {
    const reader = new Reader();
    const read = [];
    for (let at = 0; at < bytes.length; at += size) read.push(...reader.push(bytes.subarray(at, at + size)));
    assert.deepEqual(read, messages);
  }
});

/** Sends one request, and gives all that comes up to the message that `isLast`. */
function exchange(program: string, args: string[], isLast: (message: Message) => boolean = () => true): Promise<Message[]> {
  return new Promise((resolve) => {
    const seen: Message[] = [];
    const adapter = new Adapter({ program, args }, undefined, (message) => {
      seen.push(message);
      if (isLast(message)) resolve(seen);
    });
    adapter.send({ seq: 1, type: "request", command: "launch" });
  });
}

test("a request fails with the words of an adapter that fails, is missing, or sends no DAP", async () => {
  const [failed] = await exchange("sh", ["-c", "echo Permission denied >&2; exit 255"]);
  assert.deepEqual([failed?.request_seq, failed?.success, failed?.message], [1, false, "Permission denied\nsh ended with status 255."]);
  assert.match((await exchange("/no/cudap", []))[0]?.message ?? "", /\/no\/cudap could not be started: there is no such program/);
  assert.match((await exchange("printf", ["Content-Length: 1\r\n\r\n{"]))[0]?.message ?? "", /not DAP/);
});

test("an adapter that goes in the middle of a run ends it, and says why", async () => {
  const launched = frame({ seq: 1, type: "response", request_seq: 1, command: "launch", success: true });
  const script = 'printf %s "$0"; echo Connection reset >&2; exit 255';
  const seen = await exchange("sh", ["-c", script, launched], ({ event }) => event === "terminated");
  assert.match(seen[1]?.body?.output ?? "", /^Connection reset/);
});
