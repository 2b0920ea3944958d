import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate } from "node:timers/promises";
import { Latest } from "../../src/view/latest";

test("only the latest question is answered, and one is under way at a time", async (context) => {
  context.mock.timers.enable({ apis: ["setTimeout"] });
  const shown: string[] = [];
  const asked = new Map<string, (answer: string) => void>();
  const latest = new Latest<string>(10, (outcome) => outcome.is === "answer" && shown.push(outcome.answer));
  const ask = (key: string) => {
    latest.set({ key, ask: () => new Promise((resolve) => asked.set(key, resolve)) });
    context.mock.timers.tick(10);
    return setImmediate();
  };
  const answer = (key: string) => {
    asked.get(key)?.(key);
    return setImmediate();
  };

  for (const key of ["first", "second", "third", "third"]) await ask(key);
  assert.deepEqual([...asked.keys()], ["first"]);
  await answer("first");
  assert.deepEqual([[...asked.keys()], shown], [["first", "third"], []]);
  await answer("third");
  await ask("fourth");
  latest.set(undefined);
  await answer("fourth");
  assert.deepEqual(shown, ["third"]);
});
