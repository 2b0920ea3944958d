// What the user has typed and opened, and so what the view wants.
import type { Wants } from "../view/messages";
import { find } from "./dom";
import { editor } from "./editor";

const FIELDS = ["#across [name=expression]", "#across [name=over]", "#array [name=expression]", "#array [name=columns]"] as const;
const sections = [...document.querySelectorAll<HTMLDetailsElement>("main details[id]")];
const saved = editor.getState() ?? {};
let submitted: Element | null = null;

function wants(): Wants {
  const [across, over, array, columns] = FIELDS.map((field) => String(saved[field] ?? "").trim());
  const isOpen = (id: string) => find<HTMLDetailsElement>(id).open;
  return {
    stacks: isOpen("#stacks"),
    across: isOpen("#across") && across ? { expression: across, over: over === "warp" ? "warp" : "block" } : undefined,
    array: isOpen("#array") && array ? { expression: array, columns: Number(columns) || undefined } : undefined,
  };
}

function publish(): void {
  editor.setState(saved);
  editor.postMessage({ type: "wants", wants: wants() });
}

/** Scrolls to an answer if the user has just asked for it. */
export function reveal(answer: Element): void {
  if (!submitted?.contains(answer)) return;
  submitted.scrollIntoView({ block: "nearest" });
  submitted = null;
}

export function startForms(): void {
  for (const field of FIELDS) {
    const input = find<HTMLInputElement>(field);
    if (field in saved) input.value = String(saved[field]);
    input.form?.addEventListener("submit", () => (saved[field] = input.value));
  }
  for (const form of document.forms) {
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      submitted = form.parentElement;
      publish();
    });
    form.querySelector("select")?.addEventListener("change", () => form.requestSubmit());
  }
  for (const section of sections) {
    section.open = saved[section.id] !== false;
    section.addEventListener("toggle", () => {
      saved[section.id] = section.open;
      publish();
    });
  }
  editor.postMessage({ type: "ready", wants: wants() });
}
