// Keeps the state of each debug run, and knows which one the user looks at.
import * as vscode from "vscode";
import type { Message } from "./protocol";
import { RunState } from "./state";

export interface Run {
  session: vscode.DebugSession;
  state: RunState;
}

export class Sessions implements vscode.Disposable {
  private readonly runs = new Map<string, Run>();
  private readonly changed = new vscode.EventEmitter<void>();
  readonly onDidChange = this.changed.event;

  private readonly listeners = vscode.Disposable.from(
    this.changed,
    vscode.debug.registerDebugAdapterTrackerFactory("cudap", { createDebugAdapterTracker: (session) => this.track(session) }),
    vscode.debug.onDidChangeActiveDebugSession(() => this.changed.fire()),
    vscode.debug.onDidChangeActiveStackItem((item) => {
      const run = item && this.runs.get(item.session.id);
      if (run) run.state.frameId = item instanceof vscode.DebugStackFrame ? item.frameId : undefined;
      this.changed.fire();
    }),
    vscode.debug.onDidTerminateDebugSession((session) => this.forget(session)),
  );

  /** While another debugger is in front, as Python's may be, this is the latest of cudap's runs. */
  get active(): Run | undefined {
    return this.runs.get(vscode.debug.activeDebugSession?.id ?? "") ?? [...this.runs.values()].at(-1);
  }

  dispose(): void {
    this.listeners.dispose();
  }

  private track(session: vscode.DebugSession): vscode.DebugAdapterTracker {
    const state = new RunState();
    const see = (message: Message) => {
      if (message.event === "initialized") this.runs.set(session.id, { session, state });
      if (state.see(message) || message.event === "initialized") this.changed.fire();
    };
    return { onWillReceiveMessage: see, onDidSendMessage: see, onWillStopSession: () => this.forget(session) };
  }

  private forget({ id }: vscode.DebugSession): void {
    if (this.runs.delete(id)) this.changed.fire();
  }
}
