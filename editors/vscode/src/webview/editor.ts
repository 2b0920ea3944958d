// The webview's line to the extension.
import type { Focus } from "../protocol";
import type { FromView } from "../view/messages";

/** What the view keeps while it is hidden: its fields, and which sections are open. */
export type Saved = Record<string, string | boolean>;

declare function acquireVsCodeApi(): {
  postMessage(message: FromView): void;
  getState(): Saved | undefined;
  setState(state: Saved): void;
};

export const editor = acquireVsCodeApi();

export function moveFocus(focus: Focus): void {
  if (document.body.dataset.phase !== "running") editor.postMessage({ type: "focus", focus });
}
