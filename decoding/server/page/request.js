// From a story's settings and its text to a request for /v1/completions.

const ALTERNATIVES = 7;
const CHARACTERS_IN_A_TOKEN = 3.8; // A little under English prose's, so that the estimate errs toward fitting.
const TOKENS_FOR_DESCRIPTIONS = 48;
const GOAL_FIELDS = ["about", "tone", "bag_of_words", "discrim", "control"];

/** A goal is { field, weight } with the `text`, or the `name` and `class_label`, that its field takes. */
export const DEFAULT_SETTINGS = {
  goals: [],
  require: "",
  ban: "",
  note: "",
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

export function requestFor(settings, textBefore, seed, limits) {
  const length = settings.length ?? DEFAULT_SETTINGS.length;
  const note = settings.note.trim();
  const room = (limits.context - TOKENS_FOR_DESCRIPTIONS - length) * CHARACTERS_IN_A_TOKEN - note.length;
  const request = {
    prompt: recentPart(textBefore, Math.max(room, limits.context)).toWellFormed(),
    note: note || null,
    max_tokens: length,
    seed,
    temperature: settings.temperature,
    top_p: settings.top_p,
    repetition_penalty: settings.repetition_penalty,
    whole_sentences: settings.whole_sentences,
    require: phrasesIn(settings.require),
    ban: phrasesIn(settings.ban),
    logprobs: ALTERNATIVES,
  };
  for (const { field, ...goal } of settings.goals) {
    const isInUse = goal.weight !== 0 && (goal.name ?? goal.text).trim() !== "";
    if (isInUse) (request[field] ??= []).push(goal);
  }
  return request;
}

export function isSteered(request) {
  return GOAL_FIELDS.some((field) => field in request);
}

export function unsteered(request) {
  return Object.fromEntries(Object.entries(request).filter(([field]) => !GOAL_FIELDS.includes(field)));
}

/** Commas, semicolons and line ends separate phrases, except inside quotation marks. */
function phrasesIn(typed) {
  const found = typed.matchAll(/["“]([^"”\n]*)["”]|([^,;，、\n\t"“”]+)/g);
  return [...found].map(([, quoted, bare]) => (quoted ?? bare).trim()).filter(Boolean);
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
