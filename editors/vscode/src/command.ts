// The command line that reaches cudap, here or on another machine.
import { homedir } from "node:os";

export interface Command {
  program: string;
  args: string[];
}

export type Keys = Record<string, unknown>;

export interface Ssh {
  host: string;
  args: string[];
  cudap: string;
}

export const isSet = (value: unknown): boolean => value !== undefined && value !== null;

export const expandHome = (path: string): string => (path.startsWith("~/") ? homedir() + path.slice(1) : path);

/** The fields of a key that is an object, or a string that stands for its first field. */
function fields(key: string, value: unknown, names: [string, ...string[]]): Keys {
  const object = (typeof value === "object" && !Array.isArray(value) ? value : { [names[0]]: value }) as Keys;
  const stray = Object.keys(object).find((name) => !names.includes(name));
  if (stray !== undefined) throw new Error(`\`${key}\` has no \`${stray}\`. It takes ${names.join(", ")}.`);
  return object;
}

function text(key: string, value: unknown, example: string): string {
  if (typeof value !== "string" || !value.trim()) throw new Error(`\`${key}\` must be a string such as "${example}".`);
  return value;
}

export function readSsh(keys: Keys): Ssh | undefined {
  if (!isSet(keys.ssh)) return undefined;
  const given = fields("ssh", keys.ssh, ["host", "args", "cudap"]);
  const host = text("ssh.host", given.host, "me@gpu-box").trim();
  if (host.startsWith("-") || /\s/.test(host)) {
    throw new Error(`"${host}" is no host. Options for ssh go in {"host": "gpu-box", "args": ["-p", "2222"]}.`);
  }
  const args = given.args ?? [];
  if (!Array.isArray(args) || !args.every((arg) => typeof arg === "string" || typeof arg === "number")) {
    throw new Error('`ssh.args` must be a list such as ["-p", "2222"].');
  }
  return { host, args: args.map(String), cudap: text("ssh.cudap", given.cudap ?? "cudap", "~/bin/cudap") };
}

/** As one word for a shell. */
export const quote = (word: string): string => (/^[\w./+-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

/** ssh joins its last arguments into a line for the remote shell. */
export function quoteRemote(path: string): string {
  return path.startsWith("~/") ? `~/${quoteRemote(path.slice(2))}` : quote(path);
}

export function overSsh(ssh: Ssh, ...words: string[]): Command {
  return { program: "ssh", args: ["-T", "-o", "BatchMode=yes", ...ssh.args, "--", ssh.host, ...words] };
}

function connectArgs(value: unknown): string[] {
  const { address, pin, tokenFile } = fields("connect", value, ["address", "pin", "tokenFile"]);
  return [
    ...["--connect", text("connect.address", address, "gpu-box:4711")],
    ...(isSet(pin) ? ["--pin", text("connect.pin", pin, "sha256:9f2c…")] : []),
    ...(isSet(tokenFile) ? ["--token-file", expandHome(text("connect.tokenFile", tokenFile, "~/gpu-box.token"))] : []),
  ];
}

export function requireLinux(platform: string): void {
  if (platform === "linux") return;
  throw new Error(
    'cudap runs on Linux. Install it on the machine with the GPU, and add "ssh": "HOST" to the launch configuration, ' +
      "or open that machine's folder with Remote-SSH or WSL.",
  );
}

/** `local` finds the cudap of this machine. */
export function adapterCommand(keys: Keys, platform: string, local: () => string): Command {
  const ssh = readSsh(keys);
  if (ssh && isSet(keys.connect)) throw new Error("Set `ssh` or `connect`, and not both.");
  if (ssh) return overSsh(ssh, quoteRemote(ssh.cudap), "dap");
  requireLinux(platform);
  return { program: local(), args: ["dap", ...(isSet(keys.connect) ? connectArgs(keys.connect) : [])] };
}
