// Puts the model's passages into the story as they arrive, one at a time.

import { breaksBan, endsInRequired } from "./guarantees.js";
import { Insertion, placeIn } from "./insertion.js";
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
  #catchUp = () => {};

  constructor({ story, editor, panel, connection }) {
    super();
    this.#story = story;
    this.#editor = editor;
    this.#panel = panel;
    this.#connection = connection;
    // The writer's own hand comes first: typing stops the model.
    story.addEventListener("change", ({ detail }) => detail.cause === "model" || this.#passage?.stop());
  }

  get isWriting() {
    return this.#passage !== null;
  }

  placeAtCursor() {
    this.#editor.settle();
    return placeIn(this.#story.text, placeFor(this.#story.text, this.#editor.cursor));
  }

  nextSeed() {
    return this.#panel.settings.seed ?? randomSeed();
  }

  requestAt(place, seed = this.nextSeed()) {
    return requestFor(this.#panel.settings, this.#story.text, place, seed, this.#connection.offer.limits);
  }

  write() {
    this.#writeAt(this.placeAtCursor());
  }

  /** Always on a new seed: the same one would write the same text. */
  retry() {
    const { latest } = this.#story.state;
    if (latest) this.#writeAt(latest.place, randomSeed());
  }

  /** Whether the bans allow another token in the place of `mark`'s. */
  allows(mark, spelled) {
    const { start, kept } = this.#placeOf(mark);
    return !breaksBan(this.#panel.settings, this.#story.text.slice(0, start - kept.length), kept, spelled);
  }

  /** Writes the rest of a passage anew, from another token in the place of `mark`'s. */
  regrow(mark, spelled) {
    const place = this.#placeOf(mark);
    const { others } = mark.token;
    const chance = others.find(([other]) => other === spelled)?.[1] ?? mark.token.chance;
    // A space keeps the model from making a longer word of one that is required.
    const space = endsInRequired(this.#panel.settings, place.kept + spelled) ? " " : "";
    this.#writeAt({ ...place, lead: { text: spelled + space, spelled, push: 0, chance, others } });
  }

  /** Takes what the passage has so far, and the rest as it comes. */
  follow(passage, place) {
    this.stop();
    clearAlert("request");
    this.#editor.settle();
    this.#editor.focus();
    this.#editor.moveTo(place.end);
    this.#story.expect(place);
    this.#setPassage(passage);
    setStatus("Waiting for the model…");

    const insertion = new Insertion(this.#story, place);
    const catchUp = () => {
      if (passage.hasEnded || passage.tokens.length === 0) return;
      insertion.catchUp(passage);
      setStatus("Writing…");
    };
    this.#catchUp = catchUp;
    const finish = () => {
      // What stopped the passage may have been an edit, after which its place is no longer known.
      const hasAnswer = passage.tokens.length > 0 || !passage.error;
      if (hasAnswer && !passage.wasStopped) insertion.catchUp(passage);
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
    this.#catchUp();
    this.#passage?.stop();
  }

  /** From `mark` to the end of its passage. */
  #placeOf(mark) {
    const { text } = this.#story;
    const { spelled, text: written } = mark.token;
    // After a text that ends in a space, a token is spelled with that space, and takes it along when it goes.
    const alreadyTyped = spelled.endsWith(written) ? spelled.slice(0, -written.length) : "";
    const start = mark.start - (text.endsWith(alreadyTyped, mark.start) ? alreadyTyped.length : 0);
    const passage = this.#story.passageAround(mark);
    return { ...placeIn(text, start, passage.end), passage: mark.passage, kept: text.slice(passage.start, start) };
  }

  #writeAt(place, seed) {
    this.follow(new Passage(this.requestAt(place, seed)), place);
  }

  #report(passage) {
    const say = (status) => this.#connection.isReady && setStatus(status);
    if (passage.error) {
      say("Stopped.");
      this.#connection.report(passage.error, passage.text ? "The passage was cut short" : "Nothing was written");
    } else if (passage.wasStopped) {
      say("Stopped.");
    } else if (passage.text.trim()) {
      say(`Written, on seed ${passage.request.seed}.`);
    } else {
      say("The model ended the story here. Try again, or type a few words to carry it on.");
    }
    speak(passage.text);
  }

  #setPassage(passage) {
    this.#passage = passage;
    this.dispatchEvent(new Event("change"));
  }
}
