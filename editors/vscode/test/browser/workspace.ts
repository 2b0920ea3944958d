// The files that the browser test works on.
import { execFileSync } from "node:child_process";
import { cpSync, mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { gzipSync } from "node:zlib";
import { required } from "./browser";
import { traceWithMarkup } from "./traces";

const FIXTURES = resolve("../../fixtures");

const GREET = `#include <cstdio>
#include <unistd.h>
int main(int argc, char **argv) {
    int words = argc - 1;
    const char *last = argv[words];
    printf("greeted %s\\n", last);
    while (words == 1) usleep(1000);
}
`;

const SCALE = `#include <cstdio>
__global__ void scale(float *data) { int unused; *data *= 2; }
int main() {
    int answer = 42;
    printf("%d\\n", answer);
}
`;

/** Says what it was given, and waits to be stopped. */
const WAIT = `import os, sys, time
is_traced = "TracerPid:\\t0" not in open("/proc/self/status").read()
print(sys.argv[1:], os.path.basename(os.getcwd()), os.environ["FILED"], os.environ["GIVEN"], is_traced, flush=True)
time.sleep(600)
`;

/** Runs the command on this machine, as sshd would on another. */
const SSH = `#!/bin/sh
echo "$*" >>"$HOME/ssh.log"
while [ "$1" != -- ]; do shift; done
[ "$2" = gpu-box ] || { echo "ssh: Could not resolve hostname $2: Name or service not known" >&2; exit 255; }
shift 2
echo "Welcome to gpu-box"
cd "$HOME" && exec sh -c "$*"
`;

const greet = "${workspaceFolder}/greet";
const python = "${command:python.interpreterPath}";
// A real ssh would refuse to start without this file, and so reach for no host.
const ssh = { host: "gpu-box", args: ["-F", "only-for-the-stand-in"], cudap: "~/my tools/cudap" };

/** The first nine have the shapes of public files that were written for Nsight. */
const CONFIGURATIONS = [
  { name: "Nsight", program: greet, args: "one 'two three'", cwd: "${workspaceFolder}", environment: [] },
  { name: "List", program: greet, args: ["--a=1"], environment: [{ name: "LD_LIBRARY_PATH", value: "$LD_LIBRARY_PATH:/srv" }], envFile: "/srv/.env" },
  { name: "CMake", program: greet, args: [], linux: { debuggerPath: "/opt/cuda-gdb" }, breakOnLaunch: false, onAPIError: "stop" },
  { name: "Commands", program: greet, stopAtEntry: true, initCommands: ["set cuda api_failures stop"] },
  {
    name: "Borrowed",
    program: greet,
    preLaunchTask: "compile",
    MIMode: "cuda-gdb",
    miDebuggerPath: "/opt/cuda-gdb",
    cudaGdbPath: "/opt/cuda-gdb",
    externalConsole: false,
    setupCommands: [{ text: "set cuda memcheck on" }, { description: "stop", text: "set cuda break_on_launch application", ignoreFailures: true }],
  },
  { name: "Interpreter", program: python, args: "blur.py", breakOnLaunch: true, environment: [{ name: "PYTHONPATH", value: "${env:PYTHONPATH}" }] },
  { name: "Picker", request: "attach", processId: "${command:cuda.pickProcess}", debuggerPath: "/opt/cuda-gdb", initCommands: ["directory /srv"] },
  { name: "Bare", request: "attach" },
  { name: "Number", request: "attach", program: "/srv/python", pid: 4242, port: 2345 },
  { name: "Remote", program: greet, args: ["far", "away"], ssh, pathMappings: [{ localRoot: "${workspaceFolder}", remoteRoot: "${workspaceFolder}" }] },
  { name: "Faraway process", request: "attach", ssh },
  { name: "Unreachable", program: greet, ssh: { ...ssh, host: "nowhere" } },
  { name: "Option", program: greet, ssh: "-V" },
  { name: "Misspelt", program: greet, breakOnLunch: true },
];

const PROFILED = {
  name: "Waiting",
  preLaunchTask: "copy",
  program: "copied.py",
  linux: { args: "'$HOME; a' ${workspaceFolderBasename}" },
  cwd: "${workspaceFolder}/sub folder",
  envFile: "${workspaceFolder}/sub folder/.env",
  env: { GIVEN: "given" },
};

export function write(path: string, content: string | Buffer, mode?: number): void {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, content, { mode });
}

/** The dump of `values`, with markup of the same length in place of its kernel's name and of a string. */
function dumpWithMarkup(): Buffer {
  const bytes = execFileSync("xz", ["-dc", join(FIXTURES, "cores/values.nvcudmp.xz")], { maxBuffer: 1 << 28 });
  return gzipSync(Buffer.from(bytes.toString("latin1").replaceAll("survey", "<img/>").replaceAll("argon", "<img>"), "latin1"), { level: 1 });
}

function writeConfigurations(folder: string, all: object[]): void {
  const configurations = all.map((keys) => ({ type: "cudap", request: "launch", ...keys }));
  write(join(folder, ".vscode/launch.json"), JSON.stringify({ version: "0.2.0", configurations }, null, 2));
}

export const configureProfiles = (folder: string): void => writeConfigurations(folder, [{ name: "Bare", request: "attach" }, PROFILED]);

export function makeWorkspace(home: string): string {
  const folder = join(home, "kernels");
  writeConfigurations(folder, CONFIGURATIONS);
  write(join(folder, "greet.cpp"), GREET);
  write(join(folder, "core_1_box_2.nvcudmp.gz"), dumpWithMarkup());
  for (const name of ["values", "faults"]) cpSync(join(FIXTURES, `programs/${name}.cu`), join(folder, `${name}.cu`));
  for (const name of ["values", "load"]) cpSync(join(FIXTURES, `cores/${name}.nvcudmp.xz`), join(folder, `${name}.nvcudmp.xz`));
  write(join(folder, "scale.cu"), SCALE);
  write(join(folder, "sum.py"), 'print("the sum is", 40 + 2)\n');
  execFileSync("g++", ["-g", "-o", "greet", join(folder, "greet.cpp")], { cwd: folder });

  const tasks = [{ label: "copy", type: "process", command: "cp", args: ["sub folder/wait.py", "sub folder/copied.py"], problemMatcher: [] }];
  write(join(folder, ".vscode/tasks.json"), JSON.stringify({ version: "2.0.0", tasks }));
  write(join(folder, "sub folder/wait.py"), WAIT);
  write(join(folder, "sub folder/.env"), 'export FILED="filed"\n');
  write(join(folder, "banks.pftrace"), traceWithMarkup("banks"));
  write(join(folder, "notes.pftrace"), "This is no trace.");
  cpSync(join(FIXTURES, "programs/slow.cu"), join(folder, "slow.cu"));

  write(join(home, "bin/ssh"), SSH, 0o755);
  // Extensions get the PATH of a login shell.
  write(join(home, ".profile"), 'PATH="$HOME/bin:$TEST_PATH"\n');
  mkdirSync(join(home, "my tools"));
  symlinkSync(required("CUDAP"), join(home, "my tools/cudap"));
  return folder;
}
