import assert from "node:assert/strict";
import { test } from "node:test";
import { focusText, fromRank, parseFocus, rank } from "../../src/coordinates";

const parsed = (text: string): unknown => JSON.parse(JSON.stringify(parseFocus(text) ?? null));

test("coordinates are read as people write them", () => {
  assert.deepEqual(parsed("cuda Thread 9"), { type: "software", threadIdx: { x: 9, y: 0, z: 0 } });
  assert.deepEqual(parsed("grid 4, block (1, 2)"), { type: "software", grid: 4, blockIdx: { x: 1, y: 2, z: 0 } });
  assert.deepEqual(parsed("device 1 sm 5 lane 0"), { type: "hardware", device: 1, sm: 5, lane: 0 });
  const text = "block (1,1,0) thread (5,1,2)";
  assert.equal(focusText(parseFocus(text) ?? assert.fail()), text);
});

test("what is no place is refused", () => {
  for (const text of ["", "3", "block", "block -1", "block 1 sm 2", "lane 1,2", "block 1 block 2", "thread (1,2,3,4)"]) assert.equal(parsed(text), null, text);
});

test("x changes fastest in a block", () => {
  assert.equal(rank([5, 1, 1], [8, 4, 2]), 45);
  assert.deepEqual(fromRank(45, [8, 4, 2]), [5, 1, 1]);
});
