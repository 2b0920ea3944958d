import * as vscode from "vscode";
import { configurationProvider } from "./configuration";
import { openDump } from "./dumps";
import { adapterFactory } from "./factory";
import { pickProcess } from "./picker";
import { Sessions } from "./sessions";
import { askForFocus, focusStatus } from "./status";
import { nvccTasks } from "./tasks";
import { GpuPanel } from "./view/panel";

export function activate(context: vscode.ExtensionContext): void {
  const sessions = new Sessions();
  const panel = new GpuPanel(context.extensionUri, sessions);
  context.subscriptions.push(
    sessions,
    panel,
    focusStatus(sessions),
    vscode.debug.registerDebugAdapterDescriptorFactory("cudap", adapterFactory(context.asAbsolutePath("bin/cudap"))),
    vscode.debug.registerDebugConfigurationProvider("cudap", configurationProvider),
    vscode.tasks.registerTaskProvider("nvcc", nvccTasks),
    // The manifest's `variables` lead `${command:cuda.pickProcess}` here, and so leave that command's name to Nsight.
    vscode.commands.registerCommand("cudap.pickProcess", pickProcess),
    vscode.commands.registerCommand("cudap.openDump", openDump),
    vscode.commands.registerCommand("cudap.showGpu", () => panel.show(true)),
    vscode.commands.registerCommand("cudap.changeFocus", () => askForFocus(sessions)),
  );
}
