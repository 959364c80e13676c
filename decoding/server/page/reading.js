// The dialog that shows what the model would read if it wrote at the cursor.

import { byId, make } from "./dom.js";
import { titleOf } from "./entries.js";

const CUT_SHOWN = 160; // Characters.

/** `context` is what `contextFor` gave for this request, whose prompt is the end of `textBefore`. */
export function showReading(textBefore, request, context) {
  const { tokens, limits } = context;
  const cut = textBefore.slice(0, textBefore.length - request.prompt.length) + context.cut;
  const cutWords = cut.match(/\S+/g)?.length ?? 0;
  const descriptions = [...(request.about ?? []), ...(request.tone ?? [])].map((goal) => goal.text);
  const leftOut = context.leftOut.map(titleOf);
  const parts = [
    context.note && part(`The note and the entries: ${tokens.note} of ${limits.note} tokens`, "note", context.note),
    leftOut.length > 0 && part("Entries that were called up, but found no room", "cut", leftOut.join("\n")),
    cut &&
      part(`Cut: the first ${count(cutWords, "word")}`, "cut", (cut[CUT_SHOWN] ? "…" : "") + cut.slice(-CUT_SHOWN)),
    part(`The story before the cursor: ${count(tokens.prompt, "token")}`, "prompt", context.prompt),
    request.suffix && part("What the passage leads into", "suffix", request.suffix),
    descriptions.length > 0 && part("Read apart, to steer by", "steering", descriptions.join("\n")),
  ];
  byId("reading-about").textContent = `It can read ${count(limits.context, "token")}, its own new ones included.`;
  byId("reading-parts").replaceChildren(...parts.filter(Boolean));
  byId("reading").showModal();
}

function part(heading, kind, text) {
  return make("section", { class: kind }, make("h3", {}, heading), make("p", { dir: "auto" }, text));
}

function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}
