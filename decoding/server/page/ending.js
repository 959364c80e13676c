// The last line that a story is written toward. It stays in view under the story until the story ends with it.

import { byId } from "./dom.js";
import { needsSpace } from "./seams.js";

export function endingAhead(settings, text) {
  const ending = settings.ending.trim();
  return text.trimEnd().endsWith(ending) ? "" : ending;
}

export function keepEndingInView({ story, editor, panel }) {
  const show = () => {
    const ending = endingAhead(panel.settings, story.text);
    byId("ending").hidden = !ending;
    if (byId("ending-text").textContent !== ending) byId("ending-text").textContent = ending;
  };
  for (const part of [story, panel]) part.addEventListener("change", show);
  panel.addEventListener("load", show);

  byId("add-ending").addEventListener("click", () => {
    const [end, ending] = [story.text.length, endingAhead(panel.settings, story.text)];
    const space = needsSpace(story.text.slice(-1), ending) ? " " : "";
    story.replace({ start: end, end, text: space + ending, cause: "ending" });
    editor.focus();
    editor.moveTo(story.text.length);
  });
}
