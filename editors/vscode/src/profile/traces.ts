// Opens a profile that was recorded before.
import { execFile } from "node:child_process";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import * as vscode from "vscode";
import { requireLinux } from "../command";
import { notStarted, reason } from "../errors";
import { outputOptions, type Profile, readProfile } from "./files";
import { sourceMapOptions } from "./keys";
import type { Report } from "./report";
import { withoutLinks } from "./text";

async function askForTrace(): Promise<vscode.Uri | undefined> {
  return (await vscode.window.showOpenDialog({ title: "Open GPU Profile", filters: { "Perfetto traces": ["pftrace"], "All files": ["*"] } }))?.[0];
}

function sourcesFor(file: vscode.Uri): string[] {
  const folder = (vscode.workspace.getWorkspaceFolder(file) ?? vscode.workspace.workspaceFolders?.[0])?.uri.fsPath ?? dirname(file.fsPath);
  const pairs = Object.entries(vscode.workspace.getConfiguration("cudap", file).get<Record<string, string>>("sourceMap", {}));
  return sourceMapOptions(Object.fromEntries(pairs.map(([built, local]) => [built, local.replaceAll("${workspaceFolder}", () => folder)])), folder);
}

function run(program: string, args: string[]): Promise<void> {
  return new Promise((resolve, reject) => {
    execFile(program, args, { maxBuffer: Infinity }, (error, _stdout, stderr) => {
      if (!error) return resolve();
      reject(new Error(error.syscall ? notStarted(program, error as NodeJS.ErrnoException) : stderr.trim() || error.message));
    });
  });
}

async function summarise(cudap: string, file: vscode.Uri): Promise<Profile> {
  const scratch = await mkdtemp(join(tmpdir(), "cudap-profile-"));
  const stem = join(scratch, "profile");
  try {
    await run(cudap, ["profile", "--open", file.fsPath, ...outputOptions(stem), ...sourcesFor(file)]);
    return await readProfile(stem);
  } finally {
    await rm(scratch, { recursive: true });
  }
}

/** `local` finds the cudap of this machine. */
export async function openTrace(local: () => string, report: Report, given?: vscode.Uri): Promise<void> {
  try {
    requireLinux(process.platform);
    const file = given ?? (await askForTrace());
    if (!file) return;
    const progress = { location: vscode.ProgressLocation.Window, title: "Reading the profile" };
    await report.show(await vscode.window.withProgress(progress, () => summarise(local(), file)));
  } catch (error) {
    // The explorer's menu drops an error that comes after it has closed.
    void vscode.window.showErrorMessage(withoutLinks(reason(error)));
  }
}
