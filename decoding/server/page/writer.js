// Puts the model's passages into the story as they arrive, one at a time.

import { Insertion } from "./insertion.js";
import { clearAlert, setStatus, speak } from "./messages.js";
import { Passage } from "./passage.js";
import { randomSeed, requestFor } from "./request.js";
import { placeFor } from "./seams.js";

export class Writer extends EventTarget {
  #story;
  #editor;
  #panel;
  #connection;
  #passage = null;

  constructor({ story, editor, panel, connection }) {
    super();
    this.#story = story;
    this.#editor = editor;
    this.#panel = panel;
    this.#connection = connection;
    // The writer's own hand comes first: typing stops the model.
    story.addEventListener("change", ({ detail }) => detail.cause === "model" || this.stop());
  }

  get isWriting() {
    return this.#passage !== null;
  }

  placeAtCursor() {
    this.#editor.settle();
    const position = placeFor(this.#story.text, this.#editor.cursor);
    return { start: position, end: position, lead: null };
  }

  requestAt({ start, lead }, seed) {
    const settings = this.#panel.settings;
    const textBefore = this.#story.text.slice(0, start) + (lead?.text ?? "");
    return requestFor(settings, textBefore, seed ?? settings.seed ?? randomSeed(), this.#connection.offer.limits);
  }

  write() {
    this.#writeAt(this.placeAtCursor());
  }

  /** Always on a new seed: the same one would write the same text. */
  retry() {
    this.stop();
    if (this.#story.state.latest) this.#writeAt(this.#story.state.latest, randomSeed());
  }

  /** Writes the rest of a passage anew, from another token in the place of `mark`'s. */
  regrow(mark, spelled) {
    this.stop();
    // After a text that ends in a space, a token is spelled with that space, and takes it along when it goes.
    const alreadyTyped = mark.token.spelled.slice(0, -mark.token.text.length);
    const isStillThere = this.#story.text.endsWith(alreadyTyped, mark.start);
    const start = mark.start - (isStillThere ? alreadyTyped.length : 0);
    const { others } = mark.token;
    const chance = others.find(([other]) => other === spelled)?.[1] ?? mark.token.chance;
    const lead = { text: spelled, spelled, push: 0, chance, others };
    this.#writeAt({ start, end: this.#story.endOfRun(mark), lead });
  }

  /** Takes what the passage has so far, and the rest as it comes. */
  follow(passage, place) {
    this.stop();
    clearAlert("request");
    this.#editor.settle();
    this.#editor.focus();
    this.#editor.moveTo(place.end);
    this.#setPassage(passage);
    setStatus("Waiting for the model…");

    const insertion = new Insertion(this.#story, place, passage.request.seed);
    const catchUp = () => {
      if (passage.hasEnded || passage.tokens.length === 0) return;
      insertion.catchUp(passage.tokens);
      setStatus("Writing…");
    };
    const finish = () => {
      // What stopped the passage may have been an edit, after which its place is no longer known.
      if (!passage.wasStopped) insertion.catchUp(passage.tokens);
      this.#setPassage(null);
      this.#report(passage);
    };
    // After a moment, so that tokens which arrive together are laid out together.
    passage.addEventListener("token", () => setTimeout(catchUp));
    passage.addEventListener("end", finish);
    if (passage.hasEnded) finish();
    else catchUp();
  }

  stop() {
    this.#passage?.stop();
  }

  #writeAt(place, seed) {
    this.follow(new Passage(this.requestAt(place, seed)), place);
  }

  #report(passage) {
    if (passage.error) {
      setStatus("Stopped.");
      this.#connection.report(passage.error, passage.text ? "The passage was cut short" : "Nothing was written");
    } else if (passage.wasStopped) {
      setStatus("Stopped.");
    } else if (passage.text.trim()) {
      setStatus(`Written, on seed ${passage.request.seed}.`);
    } else {
      setStatus("The model ended the story here. Try again, or type a few words to carry it on.");
    }
    speak(passage.text);
  }

  #setPassage(passage) {
    this.#passage = passage;
    this.dispatchEvent(new Event("change"));
  }
}
