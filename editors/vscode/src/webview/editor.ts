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

let last: HTMLElement | undefined;

export function moveFocus(focus: Focus): void {
  if (document.body.dataset.phase !== "running") editor.postMessage({ type: "focus", focus });
}

/** When the keyboard comes back to the view, it goes to where it was. A browser forgets that for a frame. */
export function keepKeyboard(): void {
  document.addEventListener("focusin", ({ target }) => (last = target as HTMLElement));
  window.addEventListener("blur", () => editor.postMessage({ type: "blurred" }));
  window.addEventListener("focus", () => document.activeElement === document.body && last?.focus({ preventScroll: true }));
}

/** VS Code hands the keyboard over in several steps, and at times leaves it with the frame around this one. */
export function takeKeyboard(tries = 6): void {
  last?.focus({ preventScroll: true });
  document.body.toggleAttribute("data-taking-keyboard", tries > 1);
  if (tries > 1) setTimeout(() => takeKeyboard(tries - 1), 100);
}
