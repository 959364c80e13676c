// What is wrong with a story's settings, in the page's words.

import { phrasesIn } from "./phrases.js";

export const LARGEST_SEED = 2 ** 32 - 1;

/** Throws at the first fault, before the server is asked. */
export function checkSettings(settings, limits) {
  const numbers = {
    length: { label: "the length", least: 1, most: limits.max_tokens, isWhole: true },
    temperature: { label: "the temperature", least: 0, most: 100 },
    top_p: { label: "top-p", least: 0.001, most: 1 },
    repetition_penalty: { label: "the repetition penalty", least: 0.01, most: 100 },
    seed: { label: "the seed", least: 0, most: LARGEST_SEED, isWhole: true },
  };
  for (const [name, { label, least, most, isWhole }] of Object.entries(numbers)) {
    const value = settings[name];
    if (value === null || (least <= value && value <= most && (!isWhole || Number.isInteger(value)))) continue;
    throw new Error(
      `${label}, under Decoder, must be a ${isWhole ? "whole " : ""}number from ${least} to ${big(most)}`,
    );
  }

  for (const [name, label] of Object.entries({ require: "required phrase", ban: "banned phrase" })) {
    checkList(phrasesIn(settings[name]), label, limits[name], limits.phrase_characters);
  }
  const goals = goalsInUse(settings);
  const descriptions = goals.filter((goal) => "text" in goal).map((goal) => goal.text.trim());
  checkList(descriptions, "subject or tone", limits.descriptions, limits.description_characters, "subjects and tones");
  for (const [field, label] of Object.entries({ bag_of_words: "word list", discrim: "head", control: "control" })) {
    const names = goals.filter((goal) => goal.field === field).map((goal) => goal.name);
    checkList(names, label, limits.assets, Infinity);
  }
}

export function goalsInUse({ goals }) {
  return goals.filter((goal) => goal.weight !== 0 && (goal.name ?? goal.text).trim() !== "");
}

function checkList(texts, label, most, mostCharacters, plural = `${label}s`) {
  if (texts.length > most) throw new Error(`there are ${big(texts.length)} ${plural}, and ${big(most)} is the most`);
  const long = texts.find((text) => [...text].length > mostCharacters);
  if (long) throw new Error(`a ${label} can have ${mostCharacters} characters, and “${long.slice(0, 30)}…” has more`);
}

function big(number) {
  return number.toLocaleString("en");
}
