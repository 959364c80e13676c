// Lists of phrases as a writer types them, and finding a phrase in a text as whole words.

/** The letters and marks of scripts that have no spaces between words. */
export const UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}ー。、！？]/u;

const QUOTED_OR_BARE = /["“]([^"”\n]*)["”]|((?:(?<=\d),(?=\d{3}(?!\d))|[^,;，、\n\t"“”])+)/g;

/** Commas, semicolons and line ends separate phrases, except inside quotation marks and numbers such as 1,000. */
export function phrasesIn(typed) {
  return [...typed.matchAll(QUOTED_OR_BARE)].map(([, quoted, bare]) => (quoted ?? bare).trim()).filter(Boolean);
}

export function asTypedList(phrases) {
  return phrases.map((phrase) => (phrasesIn(phrase).length > 1 ? `"${phrase}"` : phrase)).join(", ");
}

/** One spelling for all letter cases, apostrophes and spaces. */
export function folded(text) {
  return text.normalize("NFKC").toLowerCase().replace(/[‘’]/g, "'").replace(/\s+/g, " ");
}

/** Where the phrase last ends in the text, or -1. A stem may be the beginning of a longer word. */
export function lastEnd(text, phrase, isStem = false) {
  let start = phrase ? text.lastIndexOf(phrase) : -1;
  while (start >= 0) {
    const end = start + phrase.length;
    if (!isInsideWord(text, start) && (isStem || !isInsideWord(text, end))) return end;
    start = start > 0 ? text.lastIndexOf(phrase, start - 1) : -1;
  }
  return -1;
}

function isInsideWord(text, position) {
  const sides = position > 0 ? text.slice(position - 1, position + 1) : "";
  return /^[\p{L}\p{N}\p{M}]{2}$/u.test(sides) && !UNSPACED.test(sides);
}
