// What F5 debugs when there is no launch configuration.
import { basename, dirname, extname } from "node:path";
import * as vscode from "vscode";
import { requireLinux } from "./command";
import { findExecutables } from "./executables";
import { withoutIcons } from "./picker";
import { nvccFor, outputOf, taskLabel } from "./tasks";

function launch(program: string): vscode.DebugConfiguration {
  return { type: "cudap", request: "launch", name: basename(program), program, cwd: dirname(program) };
}

function buildAndLaunch(file: vscode.Uri): vscode.DebugConfiguration {
  if (!nvccFor(file)) throw new Error("There is no nvcc on the PATH or in /usr/local/cuda/bin. Name it in the setting `cudap.nvccPath`.");
  return { ...launch(outputOf(file.fsPath)), preLaunchTask: taskLabel(file) };
}

async function pickExecutable(): Promise<vscode.DebugConfiguration | undefined> {
  const folders = vscode.workspace.workspaceFolders ?? [];
  const paths = (await Promise.all(folders.map(({ uri }) => findExecutables(uri.fsPath)))).flat();
  if (paths.length === 0) throw new Error("The workspace has no program to debug. Build one with `nvcc -g -G`, or press F5 in a .cu or .py file.");
  const items = paths.map((path) => ({ path, label: withoutIcons(vscode.workspace.asRelativePath(path)) }));
  const picked = await vscode.window.showQuickPick(items, { placeHolder: "The program to debug" });
  return picked && launch(picked.path);
}

export async function guessConfiguration(): Promise<vscode.DebugConfiguration | undefined> {
  requireLinux(process.platform);
  const file = vscode.window.activeTextEditor?.document.uri;
  if (file?.scheme === "file" && extname(file.path) === ".cu") return buildAndLaunch(file);
  if (file?.scheme === "file" && extname(file.path) === ".py") return launch(file.fsPath);
  return pickExecutable();
}
