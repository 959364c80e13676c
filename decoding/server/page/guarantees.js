// The server keeps the guarantees in what it writes. These keep them in a passage that the writer has picked a part of.

import { folded, lastEnd, phrasesIn } from "./phrases.js";

const LOOK_BACK = 200; // Characters: more than a phrase may have.

/** Whether `pick` would complete a banned phrase. It follows `kept`, the passage so far, which follows `before`. */
export function breaksBan(settings, before, kept, pick) {
  const earlier = (before.slice(-LOOK_BACK) + kept).slice(-LOOK_BACK);
  const text = folded(earlier + pick);
  // A pick can also end a word that the passage had only begun: "war" was on its way to "warm".
  const earliestEnd = folded(earlier).length + (kept ? 0 : 1);
  return phrasesIn(settings.ban).some((ban) => {
    const isStem = /.\*$/.test(ban);
    return lastEnd(text, folded(isStem ? ban.slice(0, -1) : ban), isStem) >= earliestEnd;
  });
}

export function stillRequired(settings, passage) {
  return phrasesIn(settings.require).filter((phrase) => endOfRequired(passage, phrase) < 0);
}

export function endsInRequired(settings, passage) {
  return phrasesIn(settings.require).some((phrase) => endOfRequired(passage, phrase) === passage.length);
}

/** In "run|ran", either form will do. */
function endOfRequired(passage, phrase) {
  return Math.max(...phrase.split("|").map((form) => lastEnd(passage, form.trim())));
}
