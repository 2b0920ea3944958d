import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import manifest from "../../package.json";

const read = (path: string) => readFileSync(path, "utf8");
const { debuggers, problemMatchers, menus } = manifest.contributes;
const launch: Record<string, unknown> = debuggers[0]?.configurationAttributes.launch.properties ?? {};
const attach: Record<string, unknown> = debuggers[0]?.configurationAttributes.attach.properties ?? {};

test("the schema has every launch key of the manual, alike for launch and attach", () => {
  const table = read("../../docs/usage.md").split("## Launch keys")[1]?.split("\n## ")[0] ?? "";
  const keys = [...table.matchAll(/^\| (`.*?) \|/gm)].flatMap(([, names = ""]) => names.match(/\w+/g) ?? []);
  assert(keys.includes("memcheck"));
  assert.deepEqual(keys.filter((key) => !(key in launch || key in attach)), []);
  for (const key of Object.keys(attach).filter((key) => key in launch)) assert.deepEqual(attach[key], launch[key], key);
});

test("the version is cudap's, and the lock file names no registry", () => {
  assert.equal(manifest.version, /^version = "(.*)"$/m.exec(read("../../Cargo.toml"))?.[1]);
  assert.doesNotMatch(read("package-lock.json"), /"resolved"/);
});

test("the explorer offers dumps, compressed or not", () => {
  const pattern = new RegExp(/=~ \/(.*)\//.exec(menus["explorer/context"][0]?.when ?? "")?.[1] ?? "");
  const dumps = ["core_1_box_2.nvcudmp", "a.nvcudmp.gz", "a.nvcudmp.xz", "a.nvcudmp.zst"];
  assert.deepEqual([...dumps, "a.xz", "a.nvcudmp.txt"].filter((name) => pattern.test(name)), dumps);
});

test("the problem matcher reads what nvcc prints", (context) => {
  const cwd = mkdtempSync(join(tmpdir(), "cudap-nvcc-"));
  context.after(() => rmSync(cwd, { recursive: true }));
  const { regexp, file, line, column, severity, code, message } = problemMatchers[0]?.pattern ?? assert.fail();
  const problems = (name: string, source: string) => {
    writeFileSync(join(cwd, name), source);
    const { stderr, error } = spawnSync("nvcc", ["-cubin", name], { cwd, encoding: "utf8", env: { ...process.env, LC_ALL: "C" } });
    assert.ifError(error);
    const matches = stderr.split("\n").map((text) => new RegExp(regexp).exec(text));
    return matches.flatMap((match) => (match ? [[file, line, column, severity, code, message].map((group) => match[group] ?? "").join("|")] : []));
  };
  assert.deepEqual(problems("my (2).cu", "__global__ void a() { int unused; }\n__global__ void b(int *p) { *p = nope; }\n"), [
    'my (2).cu|1||warning|177-D|variable "unused" was declared but never referenced',
    'my (2).cu|2||error||identifier "nope" is undefined',
  ]);
  assert.deepEqual(problems("b.cu", '#include "missing.h"\n'), ["b.cu|1|10|error||missing.h: No such file or directory"]);
});
