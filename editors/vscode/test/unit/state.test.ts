import assert from "node:assert/strict";
import { test } from "node:test";
import type { Focus, Message } from "../../src/protocol";
import { RunState } from "../../src/state";

const focus: Focus = { type: "software", threadIdx: { x: 9 } };
const stop = (threadId = 1, reason = "step"): Message => ({ seq: 0, type: "event", event: "stopped", body: { threadId, reason } });
const moved: Message = { seq: 0, type: "event", event: "changedCudaFocus", body: { focus } };
const request = (command: string, context?: string): Message => ({ seq: 5, type: "request", command, arguments: { context } });
const response = (success = true): Message => ({ seq: 0, type: "response", request_seq: 5, success });

function following(...messages: Message[]): RunState {
  const state = new RunState();
  for (const message of [stop(), moved, ...messages]) state.see(message);
  return state;
}

test("a step runs the program, unless it is refused or has already ended", () => {
  assert.equal(following(request("next"), response()).stopped, false);
  assert.equal(following(request("next"), response(false)).stopped, true);
  assert.equal(following(request("next"), stop(), response()).stopped, true);
});

test("the focus outlasts a step, and not a stop in host code", () => {
  assert.equal(following(request("next"), response(), stop()).focus, focus);
  assert.equal(following(stop(4711)).focus, undefined);
  assert.equal(following(stop(1, "focus")).stops, 1);
});

test("the console may write, and a watch does not", () => {
  assert.equal(following(request("evaluate", "repl"), response()).writes, 1);
  assert.equal(following(request("evaluate", "watch"), response()).writes, 0);
});
