// Opens a core dump with no launch configuration.
import { basename } from "node:path";
import * as vscode from "vscode";
import { requireLinux } from "./command";

async function askForDump(): Promise<vscode.Uri | undefined> {
  const filters = { "GPU core dumps": ["nvcudmp", "gz", "xz", "zst"], "All files": ["*"] };
  return (await vscode.window.showOpenDialog({ title: "Open GPU Core Dump", filters }))?.[0];
}

export async function openDump(given?: vscode.Uri): Promise<void> {
  requireLinux(process.platform);
  const file = given ?? (await askForDump());
  if (!file) return;
  const started = await vscode.debug.startDebugging(vscode.workspace.getWorkspaceFolder(file) ?? vscode.workspace.workspaceFolders?.[0], {
    type: "cudap",
    request: "launch",
    name: basename(file.fsPath),
    core: file.fsPath,
    sourceMap: { ...vscode.workspace.getConfiguration("cudap", file).get<Record<string, string>>("sourceMap") },
  });
  // VS Code turns to the variables by itself only at a breakpoint.
  if (started) await vscode.commands.executeCommand("workbench.debug.action.focusVariablesView");
}
