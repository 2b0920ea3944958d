// Tasks that build a file with nvcc, for debugging.
import * as vscode from "vscode";
import { findNvcc } from "./programs";

interface Definition extends vscode.TaskDefinition {
  file: string;
  output?: string;
  args?: string[];
}

export function outputOf(file: string): string {
  return file === "${file}" ? "${fileDirname}/${fileBasenameNoExtension}-debug" : `${file.replace(/\.\w+$/, "")}-debug`;
}

export function nvccFor(scope: vscode.ConfigurationScope | undefined): string | undefined {
  return findNvcc(vscode.workspace.getConfiguration("cudap", scope).get("nvccPath", ""));
}

function nvccTask(definition: Definition, folder: vscode.WorkspaceFolder | undefined, name: string): vscode.Task {
  const { file, output = outputOf(file), args = [] } = definition;
  const usual = vscode.workspace.getConfiguration("cudap", folder).get<string[]>("nvccArgs", []);
  const execution = new vscode.ProcessExecution(nvccFor(folder) ?? "nvcc", ["-g", "-G", "-o", output, file, ...usual, ...args]);
  const task = new vscode.Task(definition, folder ?? vscode.TaskScope.Workspace, name, "nvcc", execution, "$nvcc");
  task.group = vscode.TaskGroup.Build;
  task.presentationOptions = { clear: true, showReuseMessage: false };
  return task;
}

const nameOf = (file: vscode.Uri) => `build ${vscode.workspace.asRelativePath(file, false)}`;

/** What `preLaunchTask` calls the task that builds an open file. */
export const taskLabel = (file: vscode.Uri): string => `nvcc: ${nameOf(file)}`;

export const nvccTasks: vscode.TaskProvider = {
  provideTasks: () =>
    vscode.workspace.textDocuments
      .filter(({ uri }) => uri.scheme === "file" && uri.path.endsWith(".cu"))
      .map(({ uri }) => {
        const folder = vscode.workspace.getWorkspaceFolder(uri);
        const file = folder ? `\${workspaceFolder}/${vscode.workspace.asRelativePath(uri, false)}` : uri.fsPath;
        return nvccTask({ type: "nvcc", file }, folder ?? vscode.workspace.workspaceFolders?.[0], nameOf(uri));
      }),

  resolveTask({ definition, scope, name }) {
    if (typeof definition.file !== "string") return undefined;
    return nvccTask(definition as Definition, typeof scope === "object" ? scope : undefined, name);
  },
};
