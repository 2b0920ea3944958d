// Keeps one answer up to date.
import { reason } from "../errors";
import type { Outcome } from "./messages";

export interface Question<T> {
  /** Questions with the same key have the same answer. */
  key: string;
  ask: () => PromiseLike<T>;
}

/**
 * cudap answers in order, so a view that asked at every step would hold up the next. This asks when the question has
 * stood for a moment, never has two under way, and drops an answer whose question has changed.
 */
export class Latest<T> {
  private question: Question<T> | undefined;
  private timer: NodeJS.Timeout | undefined;
  private underWay = Promise.resolve();

  constructor(
    private readonly delayMs: number,
    private readonly show: (outcome: Outcome<T>) => void,
  ) {}

  /** With no question, `otherwise` is shown. */
  set(question: Question<T> | undefined, otherwise: "blank" | "waiting" = "blank"): void {
    if (question && question.key === this.question?.key) return;
    this.question = question;
    clearTimeout(this.timer);
    this.show({ is: question ? "waiting" : otherwise });
    if (question) this.timer = setTimeout(() => (this.underWay = this.underWay.then(() => this.answer(question))), this.delayMs);
  }

  private async answer(question: Question<T>): Promise<void> {
    if (question !== this.question) return;
    let outcome: Outcome<T>;
    try {
      outcome = { is: "answer", answer: await question.ask() };
    } catch (error) {
      outcome = { is: "error", error: reason(error) };
    }
    if (question === this.question) this.show(outcome);
  }
}
