// Fetches the chosen gang's explanation and history. The server plans the whole cluster for each, so ask seldom.
import { getJson } from "./store.js";

const REFRESH_MS = 5000;
const REST_RATIO = 3; // rest this many times as long as the last answer took
const PATIENCE_MS = 120_000;

export class Answers {
  #last = {}; // the latest answer, with its gang's `name`, the `row` that it was asked for, and its times
  #asking = false;
  #onAnswer;

  constructor(onAnswer) {
    this.#onAnswer = onAnswer;
  }

  /** Return what is known of the gang, if anything. Ask again if that is old, or if the gang's row has changed. */
  about(name, row) {
    const last = this.#last.name === name ? this.#last : null;
    const age = last && performance.now() - last.came;
    const due = !last || (age > REST_RATIO * last.took && (age > REFRESH_MS || last.row !== row));
    if (due && !this.#asking) this.#ask(name, row, last?.answer);
    return last?.answer;
  }

  async #ask(name, row, before) {
    const began = performance.now();
    this.#asking = true;
    const answer = await getJson(`api/gang?${new URLSearchParams({ name })}`, PATIENCE_MS).catch((error) => ({
      history: before?.history,
      error: error.message,
    }));
    this.#asking = false;
    this.#last = { name, row, answer, came: performance.now(), took: performance.now() - began };
    this.#onAnswer();
  }
}
