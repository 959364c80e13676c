// Where a passage goes, and the spaces on either side of it.

const words = new Intl.Segmenter(undefined, { granularity: "word" });
const LONGEST_WORD = 100;
const UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}。、！？]/u;

/** A cursor inside a word means the end of that word: nobody wants a passage between "gar" and "den". */
export function placeFor(text, cursor) {
  const start = Math.max(0, cursor - LONGEST_WORD);
  const around = words.segment(text.slice(start, cursor + LONGEST_WORD));
  const word = around.containing(cursor - start);
  const isInside = word?.isWordLike && start + word.index < cursor;
  return isInside ? start + word.index + word.segment.length : cursor;
}

/** The space that is needed so that a passage does not run into the text after it, or none. */
export function spaceBetween(passage, following) {
  const opensAWord = /^["“‘'(]?[\p{L}\p{N}\p{Extended_Pictographic}]/u.test(following.slice(0, 4));
  const endsAWord = /[^\s(“‘]$/.test(passage);
  return opensAWord && endsAWord && !UNSPACED.test(passage.at(-1) + following[0]) ? " " : "";
}
