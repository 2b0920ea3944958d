// The packaged extension in real VS Code, on real dumps, real profiles and live host programs.
// Each test goes on from the one before.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { mkdtempSync, readdirSync, readFileSync, rmSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, before, test } from "node:test";
import type { Browser } from "playwright-core";
import { eventually, screenshot, shows, startBrowser } from "./browser";
import { builtFolder, KERNEL_MARKUP } from "./traces";
import { Server, Workbench } from "./workbench";
import { configureProfiles, makeWorkspace } from "./workspace";

const home = mkdtempSync(join(tmpdir(), "cudap-vscode-"));
const folder = makeWorkspace(home);
const server = new Server(home);
let browser: Browser | undefined;
let code: Workbench;
let failed = false;

before(async () => {
  const address = await server.start({ "cudap.sourceMap": { "/src": "${workspaceFolder}", [builtFolder()]: "${workspaceFolder}" } });
  browser = await startBrowser();
  code = await Workbench.open(browser, address, server.password, folder);
});

after(() => server.close(browser));

function step(name: string, body: () => Promise<void>): void {
  test(name, async (context) => {
    if (failed) return context.skip("an earlier step failed");
    try {
      await body();
    } catch (error) {
      failed = true;
      await screenshot(code.page, `failed ${name}`);
      throw error;
    }
  });
}

const view = (selector: string) => code.view.locator(selector);
const press = (key: string) => code.page.keyboard.press(key);
const lane = (block: string, thread: string) => view(`#lanes [aria-label*="block ${block} thread ${thread}"]`);

const holdsKeyboard = (element: Element) => document.hasFocus() && element === document.activeElement;

/** Waits for the focus to be there, with the keyboard still in the view. */
async function arrives(thread: string, variable: RegExp, keyboard: string): Promise<void> {
  await eventually(async () => assert.equal((await code.focus.textContent())?.trim(), thread));
  await shows(code.variables, variable);
  await eventually(async () => assert.equal(await view("#status b").textContent(), thread));
  await eventually(async () => assert(await view(keyboard).evaluate(holdsKeyboard)));
}

async function ask(section: string, expression: string): Promise<void> {
  await view(`#${section} [name=expression]`).fill(expression);
  await view(`#${section} [name=expression]`).press("Enter");
}

step("the installed binary may be run", async () => {
  const extensions = join(home, "extensions");
  const installed = readdirSync(extensions).find((name) => name.startsWith("cudap.cudap-"));
  assert.equal(statSync(join(extensions, `${installed}/bin/cudap`)).mode & 0o100, 0o100);
});

step("a dump opens from the explorer, with its finding and variables", async () => {
  await code.openDump("load.nvcudmp.xz");
  await shows(code.variables, /^i = ?333$/m);
  await shows(code.variables, /^key = ?17179869184$/m);
  await shows(code.focus, /block \(1,0,0\) thread \(77,0,0\)/);
  await shows(view(".finding .summary"), /read.*0x[0-9a-f]+/);
  await shows(view("#launches"), /gather <<<\(3,1,1\), \(256,1,1\)>>>/);
  await shows(view("#groups"), /gather.*faults\.cu:48/);
  assert.match((await view("#lanes [aria-selected=true]").getAttribute("aria-label")) ?? "", /thread \(77,0,0\), faulted/);
  await code.page.locator('.monaco-editor[data-uri$="/faults.cu"] .debug-top-stack-frame-line').first().waitFor();
});

step("the heat map marks the outlier, and the plot reads a pointer", async () => {
  await ask("across", "key");
  await shows(view("#heat .outlier"), /^!$/);
  await shows(view("#values .row").first(), /^\(77,0,0\)17179869184outlier$/);
  await ask("array", "*table@100");
  await shows(view("#array .answer"), /^100 elements.*\[0\] = 0/);
  await screenshot(code.page, "outlier");
});

step("a click on a lane changes the variables", async () => {
  await lane("(1,0,0)", "(70,0,0)").click();
  await arrives("block (1,0,0) thread (70,0,0)", /^i = ?326$/m, "#lanes");
});

step("the keyboard moves the focus, time after time", async () => {
  await press("ArrowRight");
  await press("Enter");
  await arrives("block (1,0,0) thread (71,0,0)", /^i = ?327$/m, "#lanes");
  await press("ArrowLeft");
  await press("ArrowLeft");
  await press("Space");
  await arrives("block (1,0,0) thread (69,0,0)", /^i = ?325$/m, "#lanes");
  await view("#heat .outlier").click();
  await arrives("block (1,0,0) thread (77,0,0)", /^i = ?333$/m, "#heat");
});

step("the status bar asks for coordinates, and shows a refusal", async () => {
  const box = code.page.locator(".quick-input-box input");
  await code.focus.click();
  await box.fill("block 9");
  await press("Enter");
  await shows(code.page.locator(".quick-input-message"), /outside/);
  await box.fill("thread 80");
  await press("Enter");
  await shows(code.variables, /^i = ?336$/m);
  await code.stop();
  await shows(view("#status"), /^Nothing is being debugged$/);
  await code.focus.waitFor({ state: "hidden" });
});

step("a block of two dimensions, an infinity, a matrix and call stacks", async () => {
  await code.openDump("values.nvcudmp.xz");
  await shows(view("#groups .row"), /^16physics::Ring.*values\.cu:20.*pick.*survey.*values\.cu:45$/m);
  await shows(view("#across .error"), /key/);
  await ask("across", "ratio");
  await shows(view("#values .row"), /^\(3,0,0\)-1outlier\n\(4,0,0\)infinfinite\n\(5,0,0\)1outlier\n\(0,0,0\)-0.25\n/);
  await code.page.locator(".debug-call-stack .monaco-list-row", { hasText: "values.cu45" }).last().click();
  await ask("array", "tile");
  await shows(view("#array .answer"), /^4 rows × 8 columns/);
  await view("#plot").press("Home");
  await press("ArrowDown");
  await press("ArrowRight");
  await shows(view("#array .readout"), /^\[1\]\[1\] = 105$/);
  await screenshot(code.page, "values");
  await view("#groups .frame").filter({ hasText: "values.cu:46" }).click();
  await arrives("block (1,1,0) thread (0,0,0)", /^local = ?0$/m, "#groups");
  await code.stop();
});

step("markup in the program's names and values stays text", async () => {
  await code.openDump("core_1_box_2.nvcudmp.gz");
  await shows(view("#launches"), /<img\/>/);
  await shows(view("#groups"), /<img\/>/);
  await shows(view("#findings"), /<img\/>/);
  await ask("across", "*mine.label@5");
  await shows(view("#values"), /"<img>"/);
  assert.equal(await view("img").count(), 0);
  await code.stop();
});

step("the schema takes Nsight's shapes, and not a misspelt key", async () => {
  await code.edit("launch.json");
  await code.command("Problems: Focus on Problems View");
  await shows(code.page.locator(".markers-panel .marker-message-line"), /^Property breakOnLunch is not allowed\.[^\n]*$/);
});

step("F5 runs a launch.json that was written for Nsight", async () => {
  await code.breakAt("greet.cpp", 6);
  await press("F5");
  await shows(code.variables, /^words = ?2$/m);
  await shows(code.variables, /^last =.*"two three"$/m);
  await shows(view("#status"), /^Stopped in host code$/);
  assert(await code.focus.isHidden());
  await screenshot(code.page, "host");
  await press("F5");
  await code.ended();
});

step("the key ssh runs cudap through ssh", async () => {
  await code.debug("Remote");
  await shows(code.variables, /^last =.*"away"$/m);
  assert.equal(readFileSync(join(home, "ssh.log"), "utf8"), "-T -o BatchMode=yes -F only-for-the-stand-in -- gpu-box ~/'my tools/cudap' dap\n");
  await code.stop();
});

step("a host that cannot be reached, or is an option, is explained", async () => {
  for (const [name, text] of [["Unreachable", /Could not resolve hostname nowhere/], ["Option", /"-V" is no host/]] as const) {
    await code.debug(name);
    await shows(code.dialog, text);
    await screenshot(code.page, name);
    await code.dialog.getByRole("button", { name: "Cancel" }).click();
    await code.ended();
  }
  assert.doesNotMatch(readFileSync(join(home, "ssh.log"), "utf8"), /-V/);
});

step("Nsight's picker, a bare attach and one over ssh each list the process", async () => {
  const child = spawn(join(folder, "greet"), ["waiting-for-cudap"], { stdio: "ignore" });
  try {
    for (const name of ["Picker", "Bare", "Faraway process"]) {
      await code.debug(name);
      await code.page.getByPlaceholder(name === "Faraway process" ? "The process on gpu-box" : "The process to attach to").waitFor();
      await code.pick(`${folder}/greet waiting-for-cudap`, new RegExp(`^greet${child.pid}`));
      await eventually(() => assert.doesNotMatch(readFileSync(`/proc/${child.pid}/status`, "utf8"), /TracerPid:\s0$/m));
      await shows(view("#status"), /^Running/);
      await code.stop();
      await eventually(() => assert.match(readFileSync(`/proc/${child.pid}/status`, "utf8"), /TracerPid:\s0$/m));
    }
  } finally {
    child.kill("SIGKILL");
  }
});

step("with no configuration, F5 builds and debugs a .cu file", async () => {
  rmSync(join(folder, ".vscode/launch.json"));
  await code.page.locator(".welcome-view-content", { hasText: "create a launch.json" }).waitFor();
  await code.breakAt("scale.cu", 5);
  await press("F5");
  await shows(code.variables, /^answer = ?42$/m);
  await code.command("Problems: Focus on Problems View");
  await shows(code.page.locator(".markers-panel .marker-message-line"), /variable "unused" was declared but never referenced/);
  await screenshot(code.page, "built");
  await code.stop();
});

step("with no configuration, F5 runs a .py file, and elsewhere offers the executables", async () => {
  await code.command("Debug Console: Focus on Debug Console View");
  await code.edit("sum.py");
  await press("F5");
  await shows(code.output, /the sum is 42/);
  await code.ended();
  await code.edit("greet.cpp");
  await press("F5");
  await shows(code.picks, /^scale-debug.*\ngreet.*$/);
  await code.pick("greet", /^greet/);
  await shows(code.variables, /^words = ?0$/m);
  await code.stop();
});

const PROFILE = "cudap: Profile the Launch Configuration";
const notices = () => code.page.locator(".notifications-toasts .notification-list-item-message");
const slow = (selector: string) => code.page.locator(`.monaco-editor[data-uri$="/kernels/slow.cu"] ${selector}`);

/** The text that follows the line of slow.cu with the mark `@column`. */
function label(): Promise<string> {
  const spans = slow(".view-line").filter({ hasText: "@column" }).locator("span");
  return spans.evaluateAll((all) => all.map((span) => getComputedStyle(span, "::after").content).filter((text) => text !== "none").join());
}

step("with no configuration, a .py file is profiled, and what the profile lacks is said", async () => {
  await code.command("View: Close All Editor Groups");
  await code.edit("sum.py");
  await code.command(PROFILE);
  await shows(view("h1"), /^python3 .*\/sum\.py$/);
  assert.match(await view("body").evaluate((body) => getComputedStyle(body).backgroundColor), /^rgb\(\d\d, \d\d, \d\d\)$/, "the page is not dark, as the theme is");
  await shows(view(".problem"), /CUDA/);
  await shows(notices(), /CUDA/);
  await code.ended();
});

step("the selected configuration is profiled with its task and keys until it is stopped, and an attach is refused", async () => {
  configureProfiles(folder);
  await code.page.locator(".start-debug-action-item", { hasText: "Bare" }).waitFor();
  await code.command(PROFILE);
  await shows(code.dialog, /"Bare" cannot be profiled: it attaches/);
  await code.dialog.getByRole("button", { name: "OK" }).click();

  await code.page.locator(".start-debug-action-item select").selectOption({ label: "Waiting" });
  await code.command(PROFILE);
  await shows(code.output, /\['\$HOME; a', 'kernels'\] sub folder filed given False$/m);
  await code.stop();
  await shows(view("main > p"), /was ended by SIGTERM.*cudap-profiles\/copied-\d+-\d+\.pftrace/s);
  assert.match(readdirSync(join(folder, "cudap-profiles")).sort().join(" "), /^(\S+\.html \S+\.json \S+\.pftrace ?){2}$/);
  await screenshot(code.page, "profiled");
});

step("a profile opens from the explorer, with its hot lines, and a file that is none is explained", async () => {
  await code.command("Notifications: Clear All Notifications");
  await code.fromExplorer("notes.pftrace", "Open GPU Profile", notices().filter({ hasText: "notes.pftrace" }));
  await code.fromExplorer("banks.pftrace", "Open GPU Profile", slow(".view-lines"));
  await shows(view("#kernels"), /<img>\*a\*&/);
  await eventually(async () => assert.match(await label(), /^"[\d.]+% · \w+ing for shared memory/));
  await eventually(async () => {
    await code.page.mouse.move(0, 0);
    await slow(".view-line").filter({ hasText: "@column" }).getByText("for").first().hover();
    await slow(".monaco-hover:visible").filter({ hasText: KERNEL_MARKUP }).waitFor({ timeout: 2000 });
  });
  await screenshot(code.page, "hot lines");
  await view("#advice a").filter({ hasText: "More" }).first().click();
  await eventually(async () => assert(await view("#manual h3").first().evaluate((heading) => heading.getBoundingClientRect().bottom < innerHeight)));
});

step("a mark follows its line, and a command clears it", async () => {
  const before = await label();
  const line = readFileSync(join(folder, "slow.cu"), "utf8").split("\n").findIndex((text) => text.includes("@column")) + 1;
  // The key can be lost just after a click in the view.
  await eventually(async () => {
    await code.edit("slow.cu");
    await press("Enter");
    await code.page.locator(".statusbar-item").filter({ hasText: /Ln 2, Col 1/ }).waitFor({ timeout: 5000 });
  });
  // Marks are drawn anew for an editor that comes back.
  await code.edit("greet.cpp");
  await code.edit("slow.cu", line);
  await eventually(async () => assert.equal(await label(), before));
  await code.command("cudap: Clear the Hot Lines");
  await eventually(async () => assert.equal(await label(), ""));
});
