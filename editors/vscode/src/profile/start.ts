// Has VS Code start what F5 would, as a run that is to be profiled.
import * as vscode from "vscode";
import { requireLinux } from "../command";
import { guessConfiguration } from "../guess";
import { obstacle } from "./keys";

/** The adapter passes over a key that starts so. */
export const MARK = "__profile";

function marked(configuration: vscode.DebugConfiguration): vscode.DebugConfiguration {
  const why = obstacle(configuration);
  if (why) throw new Error(`"${configuration.name}" cannot be profiled: it ${why}.`);
  return { internalConsoleOptions: "openOnSessionStart", ...configuration, noDebug: true, [MARK]: true };
}

/** No interface tells which configuration is selected, so it is caught as it starts. */
async function startSelected(): Promise<void> {
  const catcher = vscode.debug.registerDebugConfigurationProvider("*", {
    resolveDebugConfiguration(_folder, configuration) {
      catcher.dispose();
      return marked(configuration);
    },
  });
  try {
    await vscode.commands.executeCommand("workbench.action.debug.start", { noDebug: true });
  } finally {
    catcher.dispose();
  }
}

export async function startProfile(): Promise<void> {
  requireLinux(process.platform);
  const folders = vscode.workspace.workspaceFolders ?? [];
  const hasConfigurations = (scope?: vscode.WorkspaceFolder) => vscode.workspace.getConfiguration("launch", scope).get<unknown[]>("configurations")?.length;
  if ([undefined, ...folders].some(hasConfigurations)) return startSelected();
  const guess = await guessConfiguration();
  if (guess) await vscode.debug.startDebugging(vscode.workspace.getWorkspaceFolder(vscode.Uri.file(guess.program)) ?? folders[0], marked(guess));
}
