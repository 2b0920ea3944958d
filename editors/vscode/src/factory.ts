// Starts an adapter for each debug run.
import * as vscode from "vscode";
import { Adapter } from "./adapter";
import { adapterCommand } from "./command";
import { findCudap } from "./programs";
import type { Message } from "./protocol";

export function adapterFactory(bundled: string): vscode.DebugAdapterDescriptorFactory {
  const local = () => findCudap(vscode.workspace.getConfiguration("cudap").get("path", ""), bundled);
  return {
    createDebugAdapterDescriptor(session) {
      const messages = new vscode.EventEmitter<Message>();
      const command = adapterCommand(session.configuration, process.platform, local);
      const folder = session.workspaceFolder ?? vscode.workspace.workspaceFolders?.[0];
      const adapter = new Adapter(command, folder?.uri.fsPath, (message) => messages.fire(message));
      return new vscode.DebugAdapterInlineImplementation({
        onDidSendMessage: messages.event,
        handleMessage: (message) => adapter.send(message as Message),
        dispose: () => adapter.close(),
      });
    },
  };
}
