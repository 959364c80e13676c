// Entries as SillyTavern's world info: JSON whose `entries` maps each entry's number to its fields.

import { BLANK_ENTRY } from "./entries.js";

/** What SillyTavern gives a new entry, of the fields that this page has no use for. */
const USUAL = { keysecondary: [], selective: true, selectiveLogic: 0, position: 0, depth: 4, probability: 100 };

export function toWorldInfo(entries) {
  const written = entries.map(({ names, facts, always, off, rank, extra }, uid) => {
    const own = { uid, key: names, content: facts, constant: always, disable: off, order: rank };
    return [uid, { ...USUAL, comment: names[0] ?? "", ...extra, ...own }];
  });
  return JSON.stringify({ entries: Object.fromEntries(written) }, null, 2);
}

/** Also takes the book in a character card, whose entries are a list and have other names for some fields. */
export function fromWorldInfo(text) {
  const file = parsed(text);
  const listed = (file?.data?.character_book ?? file)?.entries;
  const given = listed && typeof listed === "object" ? Object.values(listed) : null;
  if (!given?.every((entry) => typeof entry?.content === "string")) {
    throw new Error("it is not SillyTavern's world info, which is JSON with “entries”");
  }
  return given.map(({ uid, key, keys, content, constant, disable, enabled, order, insertion_order, ...extra }) => ({
    names: [key ?? keys ?? []].flat().flatMap((name) => String(name).trim() || []),
    facts: content.replace(/\r\n?/g, "\n"),
    always: Boolean(constant),
    off: Boolean(disable ?? enabled === false),
    rank: [order, insertion_order].find(Number.isFinite) ?? BLANK_ENTRY.rank,
    extra,
  }));
}

/** Whether SillyTavern would call the entry up by more than its names: by second keys, a pattern, or chance. */
export function hasOtherConditions({ names, extra }) {
  const hasPattern = names.some((name) => /^\/.+\/[a-z]*$/.test(name));
  return hasPattern || (extra.keysecondary ?? extra.secondary_keys)?.length > 0 || extra.probability < 100;
}

function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}
