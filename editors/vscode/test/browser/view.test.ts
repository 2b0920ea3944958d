// The GPU view alone, on made-up answers that are larger or stranger than those of any dump in the fixtures.
// The tests of a profile's page share its browser.
import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import type { Browser, Page } from "playwright-core";
import { fromRank } from "../../src/coordinates";
import type { Gpu, Sample, Thread, Triple } from "../../src/protocol";
import type { Answers, FromView, Topic } from "../../src/view/messages";
import { page as html } from "../../src/view/page";
import { screenshot, shows, startBrowser } from "./browser";
import { testReport } from "./report";

const ORIGIN = "http://view.invalid";
const blockDim: Triple = [1024, 1, 1];
const thread = (x: number): Thread => ({ device: 0, grid: 1, block: [201, 0, 0], thread: [x, 0, 0], sm: 100, warp: 32 + (x >> 5), lane: x & 31 });

function lanesOf(sm: number, warp: number): string {
  if (sm === 100 && warp === 56) return `${"d".repeat(9)}f${"d".repeat(14)}${".".repeat(8)}`;
  return ((sm * 7 + warp) % 97 === 0 ? "b" : (sm + (warp >> 3)) % 3 ? "w" : "a").repeat(32);
}

const FULL: Gpu = {
  focus: thread(777),
  devices: [{ device: 0, name: "H100", sms: 132 }],
  kernels: [{ device: 0, grid: 1, name: "scale", gridDim: [20_000, 1, 1], blockDim, residentBlocks: 264, residentThreads: 270_328 }],
  warps: Array.from({ length: 132 * 64 }, (_, index) => {
    const [warp, sm] = fromRank(index, [64, 132, 1]);
    return { kernel: 0, sm, warp, block: [index >> 5, 0, 0], first: [(warp & 31) * 32, 0, 0], lanes: lanesOf(sm, warp) };
  }),
  findings: [],
};

let browser: Browser;
let page: Page;

const post = (message: object) => page.evaluate((json) => void dispatchEvent(new MessageEvent("message", { data: JSON.parse(json) })), JSON.stringify(message));
const answer = <T extends Topic>(type: T, answer: Answers[T]) => post({ type, outcome: { is: "answer", answer } });
const lastSent = () => page.evaluate(() => JSON.parse(sessionStorage.sent) as FromView);

before(async () => {
  browser = await startBrowser();
  page = await browser.newPage({ viewport: { width: 1100, height: 900 } });
  await page.route(`${ORIGIN}/**`, (route) => {
    const path = new URL(route.request().url()).pathname.slice(1);
    return route.fulfill(path ? { path } : { contentType: "text/html", body: html(ORIGIN, "media/view.css", "dist/webview.js") });
  });
  await page.addInitScript("acquireVsCodeApi = () => ({ postMessage: (it) => (sessionStorage.sent = JSON.stringify(it)), getState() {}, setState() {} })");
  await page.goto(ORIGIN);
  const colours = { foreground: "#333", descriptionForeground: "#666", "editor-background": "#fff", "textLink-foreground": "#05b" };
  await page.evaluate((colours) => Object.entries(colours).forEach(([name, value]) => document.body.style.setProperty(`--vscode-${name}`, value)), colours);
  await post({ type: "phase", phase: "gpu" });
});

after(() => browser.close());

test("a full GPU is drawn with few elements, and the keyboard reaches any lane", async () => {
  await answer("gpu", FULL);
  assert.equal(await page.locator(".sm").count(), 132);
  assert((await page.locator("#map *").count()) < 4000);
  await shows(page.locator("#map .readout"), /^Warp 56 lane 9: block \(201,0,0\) thread \(777,0,0\), faulted$/);
  await page.locator("#sms").press("End");
  for (const key of ["Tab", "Home", "ArrowDown", "ArrowRight", "Enter"]) await page.keyboard.press(key);
  assert.deepEqual(await lastSent(), { type: "focus", focus: { type: "hardware", device: 0, sm: 131, warp: 1, lane: 1 } });
  await page.locator(".sm.has-faulted").click();
  assert.deepEqual(await lastSent(), { type: "focus", focus: { type: "hardware", device: 0, sm: 100, warp: 56, lane: 9 } });
  await answer("gpu", FULL);
});

test("a NaN is marked in a whole block, in a long line and in a large matrix", async () => {
  const wave = (length: number, at: (index: number) => number) => Array.from({ length }, (_, index): Sample => (index === 700 ? "NaN" : at(index)));
  const values = wave(1024, (x) => Math.sin(x / 50)).map((number, x) => ({ thread: thread(x), text: String(number), number, odd: false }));
  await answer("across", { summary: "NaN in thread (700,0,0)", blockDim, values });
  assert.equal(await page.locator("#heat .nan").getAttribute("aria-label"), "Thread (700,0,0): NaN");
  await shows(page.locator("#values .row").first(), /^\(700,0,0\)NaNNaN$/);

  await answer("array", { shape: [262_144], numbers: wave(262_144, (x) => Math.sin(x / 9000) * x), total: 1 << 20 });
  await shows(page.locator("#array .answer"), /^262,144 elements, the first of 1,048,576 elements.*NaN1$/);
  assert.equal(await page.locator("#plot .gaps").getAttribute("d"), "M3 0V1000");
  await screenshot(page, "full");
  await answer("array", { shape: [512, 512], numbers: wave(262_144, (x) => (x >> 9) * (x & 511)) });
  assert.equal(await page.locator("#plot .mark").count(), 1);
  await page.locator("#plot").press("End");
  await shows(page.locator("#array .readout"), /^\[511\]\[511\] = 261121$/);
});

test("markup in an error or a refusal stays text", async () => {
  await post({ type: "array", outcome: { is: "error", error: "<img>" } });
  await post({ type: "refusal", text: "<img>" });
  await shows(page.locator(".error"), /^<img>\n<img>$/);
});

test("empty answers and a running program are said to be so", async () => {
  await answer("gpu", { focus: null, devices: [], kernels: [], warps: [], findings: [] });
  await answer("across", { summary: "0 of 32 threads", blockDim, values: [] });
  await answer("array", { shape: [0], numbers: [] });
  await post({ type: "phase", phase: "running" });
  await shows(page.locator("#status, .answer"), /^Running.*No kernel.*No warp.*0 of 32 threads.*no elements/s);
});

testReport(() => browser);
