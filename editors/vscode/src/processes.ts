// The processes that can be attached to, here or over ssh.
import { execFile } from "node:child_process";
import { type Command, overSsh, type Ssh } from "./command";
import { notStarted } from "./errors";

export interface Process {
  pid: number;
  words: string[];
  cuda: boolean;
}

// Only a process of one's own has maps that can be read. grep starts every line with the file's name, so no command
// line can pass for another's.
const SCRIPT = String.raw`
export LC_ALL=C
echo "self $$"
grep -ls . /proc/[0-9]*/maps | sed 's/^/own /'
grep -ls '/libcuda\.so' /proc/[0-9]*/maps | sed 's/^/cuda /'
grep -asH '' /proc/[0-9]*/cmdline
exit 0
`;

/** Those that use CUDA come first, and then the newest. */
export function parseProcesses(listing: string): Process[] {
  const pids = (pattern: RegExp) => new Set([...listing.matchAll(pattern)].map((match) => Number(match[1])));
  const [self, own, cuda] = [pids(/(?:^|\n)self (\d+)/g), pids(/\nown \/proc\/(\d+)/g), pids(/\ncuda \/proc\/(\d+)/g)];
  const found = new Map<number, Process>();
  for (const [, digits, line = ""] of listing.matchAll(/\n\/proc\/(\d+)\/cmdline:([^\n]*)/g)) {
    const pid = Number(digits);
    const words = [...(found.get(pid)?.words ?? []), ...line.split("\0").filter(Boolean)];
    if (own.has(pid) && !self.has(pid)) found.set(pid, { pid, words, cuda: cuda.has(pid) });
  }
  return [...found.values()].sort((a, b) => Number(b.cuda) - Number(a.cuda) || b.pid - a.pid);
}

export function listProcesses(ssh?: Ssh): Promise<Process[]> {
  const { program, args }: Command = ssh ? overSsh(ssh, "sh") : { program: "sh", args: [] };
  return new Promise((resolve, reject) => {
    const child = execFile(program, args, { maxBuffer: 64 << 20, timeout: 60_000, windowsHide: true }, (error, stdout, stderr) => {
      if (!error) resolve(parseProcesses(stdout));
      else if (error.code === "ENOENT") reject(new Error(notStarted(program, error as NodeJS.ErrnoException)));
      else reject(new Error(`The processes could not be listed. ${stderr.trim() || (error.killed ? "No answer came in a minute." : error.message)}`));
    });
    child.stdin?.on("error", () => undefined).end(SCRIPT);
  });
}
