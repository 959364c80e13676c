// How a token's push is shown. A push is how far steering raised the token's log-probability.

import { make } from "./dom.js";

// Each of these, in nats, earns a deeper tint. Steering nudges nearly every token by less than the first.
const THRESHOLDS = [0.5, 1.25, 2.5];

/** The nodes for a token: the space that it begins with, which stays clear, and a span. */
export function tinted(text, push) {
  const word = text.trimStart();
  const depth = THRESHOLDS.filter((threshold) => Math.abs(push) >= threshold).length;
  const attributes = depth ? { class: `${push > 0 ? "up" : "down"} tint-${depth}` } : {};
  return word ? [text.slice(0, -word.length), make("span", attributes, word)] : [make("span", {}, text)];
}

export function pushInWords(push) {
  const factor = Math.exp(Math.abs(push));
  if (factor < 1.05) return "Steering left this word as likely as it was.";
  const times = factor.toLocaleString("en", { maximumSignificantDigits: 2 });
  return `Steering made this ${times} times ${push > 0 ? "more" : "less"} likely.`;
}
