// From a story's settings and its text to a request for /v1/completions.

import { readContext } from "./api.js";
import { checkSettings, goalsInUse } from "./checks.js";
import { endingAhead } from "./ending.js";
import { calledUp, textOf } from "./entries.js";
import { stillRequired } from "./guarantees.js";
import { phrasesIn } from "./phrases.js";
import { goesOn } from "./seams.js";

const ALTERNATIVES = 7;
const MOST_ENTRIES = 100; // That the server tries to fit in.
const CHARACTERS_IN_A_TOKEN = 3.8; // A little under English prose's, so that the estimate errs toward fitting.
const TOKENS_FOR_DESCRIPTIONS = 48;
const SUFFIX_CHARACTERS = 400;
const TOKENS_TO_REWRITE = { phrase: 12, sentence: 40, required: 15 }; // The least, for each of them.
const GOAL_FIELDS = ["about", "tone", "bag_of_words", "discrim", "control"];

/** A goal is { field, weight } with the `text`, or the `name` and `class_label`, that its field takes. */
export const DEFAULT_SETTINGS = {
  goals: [],
  require: "",
  ban: "",
  note: "",
  entries: [],
  ending: "",
  care: 4,
  length: 60,
  temperature: 1,
  top_p: 0.9,
  repetition_penalty: 1,
  seed: null,
  whole_sentences: true,
  tinted: true,
};

export function randomSeed() {
  return Math.floor(Math.random() * 1_000_000);
}

/** For a passage at `place` in the text. The entries that are called up join its note, as far as they fit. */
export async function requestFor(settings, text, place, seed, limits) {
  const { request, entries } = draftFor(settings, text, place, seed, limits);
  return entries.length > 0 ? { ...request, note: (await contextFor(request, entries)).note || null } : request;
}

/** What the model reads of a drafted request, and the entries that are `leftOut`. */
export async function contextFor({ prompt, note, about, tone, max_tokens }, entries) {
  const lines = entries.slice(0, MOST_ENTRIES).map(textOf);
  const context = await readContext({ prompt, note, about, tone, max_tokens, entries: lines });
  return { ...context, leftOut: entries.filter((_, number) => !context.entries.includes(number)) };
}

/** The request with the writer's own note, and the entries that are called up. */
export function draftFor(settings, text, place, seed, limits) {
  checkSettings(settings, limits);
  const { start, end, lead, kept, old, sentences } = place;
  const textBefore = text.slice(0, start) + (lead?.text ?? "");
  const suffix = suffixAt(settings, text, end, Math.min(SUFFIX_CHARACTERS, limits.context));
  const entries = calledUp(settings.entries, textBefore, old + suffix);
  const required = stillRequired(settings, kept + (lead?.text ?? ""));
  const length = old
    ? Math.min(lengthToRewrite(place, suffix, required), limits.max_tokens)
    : (settings.length ?? DEFAULT_SETTINGS.length);
  const note = settings.note.trim().toWellFormed();
  const noteSize = Math.min(
    note.length + entries.map(textOf).join().length,
    limits.note_tokens * CHARACTERS_IN_A_TOKEN,
  );
  const room = (limits.context - TOKENS_FOR_DESCRIPTIONS - length) * CHARACTERS_IN_A_TOKEN - noteSize - suffix.length;
  const request = {
    prompt: recentPart(textBefore, Math.max(room, limits.context)).toWellFormed(),
    note: note || null,
    max_tokens: length,
    seed,
    temperature: settings.temperature,
    top_p: settings.top_p,
    repetition_penalty: settings.repetition_penalty,
    whole_sentences: settings.whole_sentences && !goesOn(suffix),
    require: required,
    ban: phrasesIn(settings.ban),
    logprobs: ALTERNATIVES,
  };
  if (suffix) request.suffix = suffix;
  if (sentences) request.sentences = sentences;
  // Leading into a text takes a choice between two sentences at least.
  if (suffix || settings.care > 1) request.search = Math.max(2, settings.care);
  for (const { field, ...goal } of goalsInUse(settings)) (request[field] ??= []).push(goal);
  return { request, entries };
}

export function unsteered(request) {
  return Object.fromEntries(Object.entries(request).filter(([field]) => !GOAL_FIELDS.includes(field)));
}

/** What a passage leads into: the text after it, up to a word's end, or at the story's end its planned ending. */
function suffixAt(settings, text, position, room) {
  const rest = text.slice(position);
  if (rest.trim())
    return (rest.length > room ? rest.slice(0, room).replace(/(?<=\S)\s+\S*$/, "") : rest).toWellFormed();
  const ending = endingAhead(settings, text);
  return ending && `${rest || " "}${ending}`.toWellFormed();
}

/** Up to twice the old text, so that a replacement can end where it wants to. */
function lengthToRewrite({ old, sentences }, suffix, required) {
  const least = goesOn(suffix) ? TOKENS_TO_REWRITE.phrase : TOKENS_TO_REWRITE.sentence * sentences;
  const twice = Math.ceil((2 * old.length) / CHARACTERS_IN_A_TOKEN);
  return Math.max(least, twice) + TOKENS_TO_REWRITE.required * required.length;
}

/**
 * The end of a text, in `room` characters at most. The server remembers what it has read by how it begins, so
 * the beginning moves seldom and in big steps, and each time to the start of a sentence if one is near.
 */
function recentPart(text, room) {
  if (text.length <= room) return text;
  const step = Math.ceil(room / 3);
  const cut = Math.ceil((text.length - room) / step) * step;
  const near = text.slice(cut, cut + step);
  const boundary = /[.!?]["”’]?\s+|\n+/.exec(near) ?? /\s+/.exec(near);
  return text.slice(boundary ? cut + boundary.index + boundary[0].length : cut);
}
