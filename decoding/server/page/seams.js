// Where a passage goes, and how it is joined to the text on either side.

import { UNSPACED } from "./phrases.js";

const words = new Intl.Segmenter(undefined, { granularity: "word" });
const LONGEST_WORD = 100;
/** What is one piece to a writer, though not one word: "well-known", "...", "?!" and "--". */
const COMPOUND = /[\p{L}\p{N}\p{M}'’]+(?:[-‐‑][\p{L}\p{N}\p{M}'’]+)+|[.!?…]{2,}|-{2,}/gu;
const GOING_ON_MARK = /^[.!?…,;:。！？、，—]/;
const GOING_ON_WORD = /^ *\(?\p{Ll}/u;
const CLOSERS = `["'”’»)\\]」]*`;
const LAST_MARK = new RegExp(`[.!?…,;:。！？、，]+(?=${CLOSERS}\\s*$)`, "du");
const LAST_STOP = new RegExp(`(?:[.。]+(?=${CLOSERS}\\s*$)|[!?…！？]+(?=\\s*$))`, "du");

/** A cursor inside a word means the end of that word: nobody wants a passage between "gar" and "den". */
export function placeFor(text, cursor) {
  return wordAround(text, cursor).end;
}

/** A selection as whole words, without the spaces at its ends. Null if it has nothing else. */
export function selectedWords(text, start, end) {
  const selected = text.slice(start, end);
  if (!selected.trim()) return null;
  const first = wordAround(text, end - selected.trimStart().length);
  return { start: first.start, end: wordAround(text, start + selected.trimEnd().length).end };
}

/** Whether a text begins in the middle of a sentence. */
export function goesOn(following) {
  return GOING_ON_MARK.test(following) || GOING_ON_WORD.test(following);
}

/** The { start, end } of the word that a position is inside. Between words, both are the position. */
function wordAround(text, position) {
  const offset = Math.max(0, position - LONGEST_WORD);
  const near = text.slice(offset, position + LONGEST_WORD);
  const pieces = [...near.matchAll(COMPOUND)].map((found) => [found.index, found[0]]);
  const word = words.segment(near).containing(position - offset);
  if (word?.isWordLike) pieces.push([word.index, word.segment]);
  const ranges = pieces.map(([index, piece]) => ({ start: offset + index, end: offset + index + piece.length }));
  return ranges.find(({ start, end }) => start < position && position < end) ?? { start: position, end: position };
}

/**
 * A passage's tokens as they are to stand between two texts: a list of { text, token }, in which some tokens have
 * lost a mark or a space, and a space that is added has no token. `asked` is what stood before it when it was written.
 */
export function joined(tokens, { asked, before, following }) {
  const passage = tokens.map((token) => token.text).join("");
  const cuts = [...cutsAtStart(passage, asked, before), ...cutsAtEnd(passage, before, following)];
  const isKept = (position) => !cuts.some(([start, end]) => start <= position && position < end);
  let position = 0;
  const pieces = tokens
    .map((token) => ({ token, text: token.text.replace(/[^]/g, (unit) => (isKept(position++) ? unit : "")) }))
    .filter((piece) => piece.text);

  const text = pieces.map((piece) => piece.text).join("");
  if (asked !== before && needsSpace(before, text)) pieces.unshift({ text: " " });
  if (needsSpace(text, following)) pieces.push({ text: " " });
  return pieces;
}

/** The model fits a passage to the text that it read, so its start needs care only if that text has changed. */
function cutsAtStart(passage, asked, before) {
  return asked !== before && /(^|\s)$/.test(before) ? [[0, /^ */.exec(passage)[0].length]] : [];
}

/** The model ends its sentence, but the story's own may go on, with a mark or a word in lower case. */
function cutsAtEnd(passage, before, following) {
  const blank = [passage.trimEnd().length, passage.length];
  if (GOING_ON_MARK.test(following)) return [blank, ...(LAST_MARK.exec(passage)?.indices ?? [])];
  const closesAlready = /^(?:[”»)\]」]|["’](?![\p{L}\p{N}]))/u.test(following);
  if (closesAlready) return [blank, ...(passage.trimEnd().endsWith(following[0]) ? [[blank[0] - 1, blank[0]]] : [])];
  const hasCapitals = /\p{Lu}/u.test(before + passage); // GPT-1 has none.
  if (hasCapitals && GOING_ON_WORD.test(following)) return [blank, ...(LAST_STOP.exec(passage)?.indices ?? [])];
  return /^ /.test(following) ? [[passage.replace(/ +$/, "").length, passage.length]] : [];
}

export function needsSpace(left, right) {
  const opensAWord = /^["“‘'(]?[\p{L}\p{N}\p{Extended_Pictographic}]/u.test(right.slice(0, 4));
  const endsAWord = /[^\s(“‘]$/.test(left);
  return opensAWord && endsAWord && !UNSPACED.test(left.at(-1) + right[0]);
}
