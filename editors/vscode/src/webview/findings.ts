// What is wrong at this stop.
import { focusOn, place } from "../coordinates";
import type { Finding, Gpu } from "../protocol";
import { html } from "./dom";
import { moveFocus } from "./editor";

/** cudap puts the program's names between backticks. */
const withCode = (text: string) => text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? html("span", { class: "code" }, part) : part));

function card({ summary, text, thread }: Finding): HTMLElement {
  const button = thread && html("button", { class: "link" }, `Go to ${place(thread)}`);
  if (thread) button?.addEventListener("click", () => moveFocus(focusOn(thread)));
  const rest = (text.startsWith(summary) ? text.slice(summary.length) : text).replace(/^\.?\n*/, "");
  return html(
    "article",
    { class: "finding" },
    html("p", { class: "summary" }, ...withCode(summary)),
    html("div", {}, rest && html("details", {}, html("summary", {}, "Details"), html("pre", {}, rest)), button),
  );
}

let last: { key: string; cards: Node[] } | undefined;

/** The same findings keep their elements, so that open details stay open when the focus moves. */
export function drawFindings({ findings }: Gpu): Node[] {
  const key = JSON.stringify(findings);
  if (last?.key !== key) last = { key, cards: findings.map(card) };
  return last.cards;
}
