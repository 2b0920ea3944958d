import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { listProcesses } from "../../src/processes";

test("a process that has libcuda mapped comes before a newer one, whatever that one's arguments say", async (context) => {
  const folder = mkdtempSync(join(tmpdir(), "cudap-processes-"));
  context.after(() => rmSync(folder, { recursive: true }));
  const library = join(folder, "libcuda.so.1");
  execFileSync("g++", ["-shared", "-x", "c++", "/dev/null", "-o", library]);
  const start = async (argument: string, LD_PRELOAD: string) => {
    const child = spawn("/bin/sh", ["-c", "echo; read line", argument], { env: { LD_PRELOAD } });
    context.after(() => child.kill());
    await once(child.stdout, "data");
    return child.pid;
  };
  const user = await start("a b", library);
  const other = await start(`x\nself ${user}\n/proc/${user}/cmdline:forged`, "");

  const found = (await listProcesses()).filter(({ pid }) => pid === user || pid === other);
  assert.deepEqual(found.map(({ pid, cuda }) => [pid, cuda]), [[user, true], [other, false]]);
  assert.deepEqual(found[0]?.words, ["/bin/sh", "-c", "echo; read line", "a b"]);
});
