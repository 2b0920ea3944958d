import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { homedir } from "node:os";
import { test } from "node:test";
import { adapterCommand, type Keys, quoteRemote } from "../../src/command";

const line = (keys: Keys, platform = "linux") => {
  const { program, args } = adapterCommand(keys, platform, () => "/here/cudap");
  return [program, ...args].join(" ");
};

test("the adapter is local, or ssh on any system, or a connection", () => {
  assert.equal(line({ ssh: null }), "/here/cudap dap");
  assert.equal(line({ ssh: "me@box" }, "win32"), "ssh -T -o BatchMode=yes -- me@box cudap dap");
  assert.equal(line({ ssh: { host: "box", args: ["-p", 22], cudap: "/opt/cudap" } }), "ssh -T -o BatchMode=yes -p 22 -- box /opt/cudap dap");
  assert.equal(line({ connect: "box:1" }), "/here/cudap dap --connect box:1");
  assert.equal(
    line({ connect: { address: "box:1", pin: "sha256:ab", tokenFile: "~/token" } }),
    `/here/cudap dap --connect box:1 --pin sha256:ab --token-file ${homedir()}/token`,
  );
});

test("a remote key that cannot be used is refused, and never means this machine", () => {
  for (const ssh of ["", false, 7, [], {}, "-V", " -V", "a b", { host: "-V" }, { host: "a", args: "-p 1" }, { host: "a", port: 1 }]) {
    assert.throws(() => line({ ssh }), /ssh/, JSON.stringify(ssh));
  }
  for (const connect of ["", true, {}, { address: "a:1", token: "x" }]) assert.throws(() => line({ connect }), /connect/);
  assert.throws(() => line({ ssh: "a", connect: "b:1" }), /not both/);
});

test("macOS and Windows are told what to set", () => {
  assert.throws(() => line({}, "darwin"), /"ssh": "HOST"/);
  assert.throws(() => line({ connect: "box:1" }, "win32"), /"ssh": "HOST"/);
});

test("a shell reads a quoted path as it was, but for a leading ~/", () => {
  const read = (path: string) => execFileSync("sh", ["-c", `printf %s ${quoteRemote(path)}`], { env: { HOME: "/home/me" }, encoding: "utf8" });
  for (const path of ["/a b/c", "it's", "$(echo no);`echo no`", "a=b", "*", "~root/x", "a\nb"]) assert.equal(read(path), path);
  assert.equal(read("~/my $tools/cudap"), "/home/me/my $tools/cudap");
});
