// The states of a lane, by their letters.
import { grouped, html } from "./dom";

/** The most notable comes first. Each has a sign, so that none is told by colour alone. */
export const STATES = [
  { letter: "f", name: "faulted", sign: "×" },
  { letter: "b", name: "breakpoint", sign: "●" },
  { letter: "d", name: "divergent", sign: "/" },
  { letter: "w", name: "waiting", sign: "=" },
  { letter: "a", name: "active", sign: "" },
  { letter: ".", name: "exited", sign: "·" },
] as const;

export type State = (typeof STATES)[number];

export const mostNotable = (lanes: string): State => STATES.find(({ letter }) => lanes.includes(letter)) ?? STATES[5];

export const cell = ({ name, sign }: State): HTMLElement => html("span", { class: `cell ${name}` }, sign);

export function tally(lanes: string): [State, number][] {
  const counts = new Uint32Array(128);
  for (let index = 0; index < lanes.length; index++) {
    const code = lanes.charCodeAt(index);
    counts[code] = (counts[code] ?? 0) + 1;
  }
  return STATES.map((state) => [state, counts[state.letter.charCodeAt(0)] ?? 0]);
}

export function legend(lanes: string): HTMLElement {
  const entry = ([state, count]: [State, number]) => html("li", {}, cell(state), state.name, count > 0 && html("b", {}, grouped(count)));
  return html("ul", { class: "legend", "aria-label": "Lanes by state" }, ...tally(lanes).map(entry));
}
