// Puts the model's passages into the story as they arrive, one at a time.

import { breaksBan, endsInRequired, stillRequired } from "./guarantees.js";
import { Insertion, placeIn, placeToRewrite } from "./insertion.js";
import { clearAlert, setProgress, setStatus, speak } from "./messages.js";
import { Passage } from "./passage.js";
import { randomSeed, requestFor } from "./request.js";
import { placeFor, selectedWords } from "./seams.js";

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

  /** The selection, if there is one. */
  placeToRewrite() {
    const words = selectedWords(this.#story.text, this.#editor.area.selectionStart, this.#editor.cursor);
    return words && placeToRewrite(this.#story.text, words);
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
    const { start, kept } = this.#placeOf(mark, this.#startOf(mark));
    return !breaksBan(this.#panel.settings, this.#story.text.slice(0, start - kept.length), kept, spelled);
  }

  /** Writes the rest of a passage anew, from another token in the place of `mark`'s. */
  regrow(mark, spelled) {
    const place = this.#placeOf(mark, this.#startOf(mark));
    const { others } = mark.token;
    const chance = others.find(([other]) => other === spelled)?.[1] ?? mark.token.chance;
    // A space keeps the model from making a longer word of one that is required.
    const space = endsInRequired(this.#panel.settings, place.kept + spelled) ? " " : "";
    this.#writeAt({ ...place, lead: { text: spelled + space, spelled, push: 0, chance, others } });
  }

  /** Puts a sentence that lost in the winner's place, and writes anew as many as came after it in its passage. */
  swapSentence(marks, text) {
    const [first] = marks;
    const place = this.#placeOf(first, first.start);
    const winner = this.#story.text.slice(first.start, marks.at(-1).end);
    const rejected = [winner, ...first.token.rejected.filter((other) => other !== text)];
    const lead = { text, spelled: text, push: 0, chance: null, others: [], sentence: Math.random(), rejected };
    const later = this.#story.state.marks.filter((mark) => marks.at(-1).end <= mark.start && mark.end <= place.end);
    const sentences = new Set(later.map((mark) => mark.token.sentence)).size;
    const isWhole = sentences === 0 && stillRequired(this.#panel.settings, place.kept + text).length === 0;
    const next = { ...place, lead, sentences: Math.max(1, sentences) };
    this.follow(new Passage(isWhole ? null : this.requestAt(next)), next);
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
    setProgress(0);

    const insertion = new Insertion(this.#story, place);
    const catchUp = () => {
      if (passage.hasEnded || passage.tokens.length === 0) return;
      insertion.catchUp(passage);
      setStatus(passage.activity);
      setProgress(passage.tokens.length / passage.request.max_tokens);
    };
    this.#catchUp = catchUp;
    const finish = () => {
      // What stopped the passage may have been an edit, after which its place is no longer known.
      const hasAnswer = passage.tokens.length > 0 || !passage.error;
      if (hasAnswer && !passage.wasStopped) insertion.catchUp(passage);
      this.#setPassage(null);
      setProgress(null);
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

  /** After a text that ends in a space, a token is spelled with that space, and takes it along when it goes. */
  #startOf(mark) {
    const { spelled, text } = mark.token;
    const alreadyTyped = spelled.endsWith(text) ? spelled.slice(0, -text.length) : "";
    return mark.start - (this.#story.text.endsWith(alreadyTyped, mark.start) ? alreadyTyped.length : 0);
  }

  /** From `start` to the end of `mark`'s passage. */
  #placeOf(mark, start) {
    const { text } = this.#story;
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
    } else if (!passage.request) {
      say("Swapped.");
    } else if (passage.text.trim()) {
      const hasLosers = passage.tokens.some((token) => token.rejected?.length > 0);
      say(`Written, on seed ${passage.request.seed}.${hasLosers ? " Click a sentence to see those that lost." : ""}`);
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
