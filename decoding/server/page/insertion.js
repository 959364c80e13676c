// One passage's changes to the story, which are one step to undo. Nothing is replaced until the model answers, so a
// request that fails loses no text.

import { joined } from "./seams.js";

const SIDE_CHARACTERS = 200;
const SENTENCES = new Intl.Segmenter(undefined, { granularity: "sentence" });

/**
 * Where a passage goes: in the place of the text from `start` to `end`. `asked` is how the text before it ended when
 * it was asked for. If the writer picked its first token, that is `lead`, and it carries on the passage with the id
 * `passage`, of which the text `kept` stays. `old` is the text that a rewrite is for, and `sentences` how many to write
 * if that is known.
 */
export function placeIn(text, start, end = start) {
  return { start, end, asked: sideBefore(text, start), lead: null, passage: Math.random(), kept: "", old: "" };
}

export function placeToRewrite(text, { start, end }) {
  const old = text.slice(start, end);
  const sentences = [...SENTENCES.segment(old)].filter(({ segment }) => segment.trim()).length;
  return { ...placeIn(text, start, end), old, sentences };
}

export class Insertion {
  #story;
  #place;
  #step = Symbol();
  #sides;
  #placed = [];

  constructor(story, place) {
    this.#story = story;
    this.#place = { ...place };
    const following = story.text.slice(place.end, place.end + SIDE_CHARACTERS);
    this.#sides = { asked: place.asked, before: sideBefore(story.text, place.start), following };
  }

  /** Changes as little of the story as it takes to hold all that the passage has so far. */
  catchUp({ tokens, request }) {
    const { lead, passage } = this.#place;
    const pieces = joined(lead ? [lead, ...tokens] : tokens, this.#sides);
    const isPlaced = ({ text, token }, index) =>
      this.#placed[index]?.text === text && this.#placed[index].token === token;
    const firstFresh = pieces.findIndex((piece, index) => !isPlaced(piece, index));
    if (firstFresh < 0) return;

    let text = "";
    const marks = [];
    for (const { text: own, token } of pieces.slice(firstFresh)) {
      if (token) marks.push({ start: text.length, end: text.length + own.length, passage, token });
      text += own;
    }
    const start = this.#place.start + pieces.slice(0, firstFresh).reduce((size, piece) => size + piece.text.length, 0);
    const { end } = this.#place;
    this.#placed = pieces;
    this.#place.end = start + text.length;
    this.#story.replace({
      start,
      end,
      text,
      cause: "model",
      cursor: start + (marks.at(-1)?.end ?? 0),
      marks,
      latest: { place: { ...this.#place, asked: this.#sides.before }, request },
      step: this.#step,
    });
  }
}

function sideBefore(text, position) {
  return text.slice(Math.max(0, position - SIDE_CHARACTERS), position);
}
