// Asks which process to attach to.
import { posix } from "node:path";
import * as vscode from "vscode";
import { isSet, type Keys, readSsh, requireLinux } from "./command";
import { listProcesses } from "./processes";

/** In a list's text, VS Code takes `$(name)` for an icon. */
export const withoutIcons = (text: string): string => text.replace(/\$\([\w~-]+\)/g, "\\$&");

export async function pickProcess(keys: Keys = {}): Promise<string | undefined> {
  if (isSet(keys.connect)) throw new Error("The processes of a `cudap serve` cannot be listed. Set `processId` to a number.");
  const ssh = readSsh(keys);
  if (!ssh) requireLinux(process.platform);
  const progress = { location: vscode.ProgressLocation.Window, title: "Listing processes" };
  const processes = await vscode.window.withProgress(progress, () => listProcesses(ssh));
  const items = processes.map(({ pid, words, cuda }) => ({
    pid,
    label: withoutIcons(posix.basename(words[0] ?? "")),
    description: cuda ? `${pid} · uses CUDA` : `${pid}`,
    detail: withoutIcons(words.join(" ").slice(0, 500)),
  }));
  const placeHolder = ssh ? `The process on ${ssh.host} to attach to` : "The process to attach to";
  const picked = await vscode.window.showQuickPick(items, { placeHolder, matchOnDescription: true, matchOnDetail: true });
  return picked?.pid.toString();
}
