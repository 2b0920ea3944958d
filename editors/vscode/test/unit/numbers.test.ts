import assert from "node:assert/strict";
import { test } from "node:test";
import type { Sample } from "../../src/protocol";
import { stepped } from "../../src/webview/keys";
import { colour, fraction, outline, RAMP, rangeOf } from "../../src/webview/numbers";

test("a range leaves out what is no finite number, and may be empty, a point or the widest", () => {
  assert.deepEqual(rangeOf([3, "NaN", null, "-Infinity", -1]), { low: -1, high: 3 });
  assert.equal(rangeOf(["NaN"]), undefined);
  assert.equal(fraction(2, { low: 2, high: 2 }), 0.5);
  assert.equal(fraction(Number.MAX_VALUE, { low: -Number.MAX_VALUE, high: Number.MAX_VALUE }), 1);
  assert.deepEqual([colour(0), colour(1)], [RAMP[0], RAMP.at(-1)]);
});

test("a long line keeps a single spike", () => {
  const samples = Array<Sample>(262_144).fill(0).with(123_457, 9);
  const kept = outline(samples, 1000);
  assert(kept.includes(123_457) && kept.length <= 2000);
});

test("the cursor stops at a grid's edges", () => {
  const from = (index: number, ...keys: string[]) => keys.map((key) => stepped(key, index, 64, 32));
  assert.deepEqual(from(3, "ArrowUp", "ArrowDown", "PageUp", "End", "a"), [3, 35, 3, 63, undefined]);
  assert.deepEqual(from(63, "ArrowRight", "ArrowDown", "PageDown"), [63, 63, 63]);
});
