// One passage's changes to the story, which are one step to undo.
//
// Its place is { start, end, lead }: it replaces the text from `start` to `end`, and begins with the token `lead`
// if the writer picked one. Nothing is replaced until the model answers, so a request that fails loses no text.

import { spaceBetween } from "./seams.js";

export class Insertion {
  #story;
  #place;
  #seed;
  #step = Symbol();
  #id = Math.random();
  #tokensPlaced = 0;
  #tokensEnd;

  constructor(story, place, seed) {
    this.#story = story;
    this.#place = { ...place };
    this.#seed = seed;
    this.#tokensEnd = place.start;
  }

  /** Adds those of the passage's `tokens` that are not in the story yet. */
  catchUp(tokens) {
    const { lead, end } = this.#place;
    const fresh = (lead ? [lead, ...tokens] : tokens).slice(this.#tokensPlaced);
    if (fresh.length === 0) return;
    let text = "";
    const marks = [];
    for (const token of fresh) {
      marks.push({ start: text.length, end: text.length + token.text.length, passage: this.#id, token });
      text += token.text;
    }

    // From `start` to `end` is the old passage at first, and afterwards the space that was added, if any.
    const start = this.#tokensEnd;
    const space = spaceBetween(text, this.#story.text.slice(end));
    this.#tokensPlaced += fresh.length;
    this.#tokensEnd += text.length;
    this.#place.end = this.#tokensEnd + space.length;
    this.#story.replace({
      start,
      end,
      text: text + space,
      cause: "model",
      cursor: this.#tokensEnd,
      marks,
      latest: { ...this.#place, seed: this.#seed },
      step: this.#step,
    });
  }
}
