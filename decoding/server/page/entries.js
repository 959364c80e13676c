// A story's people and places, and which of them a text calls up.

import { folded, lastEnd } from "./phrases.js";

const RECENT_CHARACTERS = 2000;

/** Where room is short, a higher `rank` goes first. `extra` holds an imported entry's other fields, for its export. */
export const BLANK_ENTRY = { names: [], facts: "", always: false, off: false, rank: 100, extra: {} };

/** The most wanted first: those that are always read, then by rank, and then the latest to be named. */
export function calledUp(entries, textBefore, textAfter) {
  const recent = folded(`${textBefore.slice(-RECENT_CHARACTERS)} ${textAfter}`);
  return entries
    .filter((entry) => !entry.off && entry.facts.trim())
    .map((entry) => ({ entry, named: lastNamed(recent, entry) }))
    .filter(({ entry, named }) => entry.always || named >= 0)
    .sort((a, b) => b.entry.always - a.entry.always || b.entry.rank - a.entry.rank || b.named - a.named)
    .map(({ entry }) => entry);
}

/** Facts such as "Twelve years old." need to say whose they are. */
export function textOf(entry) {
  const facts = entry.facts.trim();
  const needsName = entry.names.length > 0 && lastNamed(folded(facts), entry) < 0;
  return (needsName ? `${entry.names[0]}: ${facts}` : facts).toWellFormed();
}

export function titleOf({ names, facts, extra }) {
  return names.join(", ") || String(extra.comment ?? "") || facts.trim().slice(0, 40) || "Unnamed";
}

function lastNamed(foldedText, { names }) {
  return names.reduce((last, name) => Math.max(last, lastEnd(foldedText, folded(name))), -1);
}
