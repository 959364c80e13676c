// Continuations side by side, of which the writer may pick one: three of a kind, or steered and unsteered.
// It fires "change" when they are shown or closed.

import { LARGEST_SEED, goalsInUse } from "./checks.js";
import { button, byId, make, moveWithArrows } from "./dom.js";
import { placeToRewrite } from "./insertion.js";
import { clearAlert, setStatus } from "./messages.js";
import { Passage } from "./passage.js";
import { randomSeed, unsteered } from "./request.js";
import { placeFor } from "./seams.js";
import { tinted } from "./tints.js";

export class Choices extends EventTarget {
  #tray = byId("choices");
  #story;
  #panel;
  #writer;
  #editor;
  #connection;
  #passages = [];
  #place = null;
  /** Asks for the same kind of continuations again, on another seed. */
  #again = null;

  constructor({ story, editor, panel, writer, connection }) {
    super();
    this.#story = story;
    this.#panel = panel;
    this.#writer = writer;
    this.#editor = editor;
    this.#connection = connection;
    story.addEventListener("change", ({ detail }) => this.#followEdit(detail));
    window.addEventListener("resize", () => this.isOpen && editor.point(this.#place));
    byId("close-choices").addEventListener("click", () => this.close());
    moveWithArrows(byId("cards"));
    this.#tray.addEventListener("keydown", (event) => {
      const passage = this.#passages[Number(event.key) - 1];
      if (!passage || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault(); // Or the digit would be typed into the story.
      this.#pick(passage);
    });
  }

  get isOpen() {
    return !this.#tray.hidden;
  }

  offerThree(place = this.#writer.placeToRewrite() ?? this.#writer.placeAtCursor(), seed = this.#writer.nextSeed()) {
    const first = this.#writer.requestAt(place, seed);
    const requests = [0, 1, 2].map((n) =>
      first.then((request) => ({ ...request, seed: (seed + n) % (LARGEST_SEED + 1) })),
    );
    this.#open(place.old ? "Three ways to put it" : "Three ways to go on", place, requests);
    this.#again = this.offerThree;
  }

  compare(place = this.#writer.placeAtCursor(), seed = this.#writer.nextSeed()) {
    const isSteered = goalsInUse(this.#panel.settings).length > 0;
    if (!isSteered) return setStatus("Nothing steers yet. Add a subject or a tone, and compare again.");
    const steered = this.#writer.requestAt(place, seed);
    const heading = `With and without steering, both on seed ${seed}`;
    this.#open(heading, place, [steered, steered.then(unsteered)], ["Steered", "Unsteered"]);
    this.#again = this.compare;
  }

  retry() {
    // The text may have changed since. A place with nothing in it is one to go on from.
    this.#again(placeToRewrite(this.#story.text, this.#place), randomSeed());
  }

  close() {
    if (this.#tray.hidden) return;
    const passages = this.#passages;
    this.#passages = [];
    for (const passage of passages) passage.stop();
    if (this.#tray.contains(document.activeElement)) this.#editor.focus();
    this.#tray.hidden = true;
    this.#editor.point(null);
    if (this.#connection.isReady) setStatus("Ready.");
    this.dispatchEvent(new Event("change"));
  }

  /** Their place moves with the text around it, and goes after whatever is typed at it. A selection does not grow. */
  #followEdit({ cause, start, end, text }) {
    if (cause === "load") this.close();
    if (!this.isOpen) return;
    const moved = (position) => (position < start ? position : Math.max(position, end) + text.length - (end - start));
    const isAfter = this.#place.start < this.#place.end && start >= this.#place.end;
    if (!isAfter) this.#place = { ...this.#place, start: moved(this.#place.start), end: moved(this.#place.end) };
    this.#editor.point(this.#place);
  }

  #open(heading, place, requests, labels = []) {
    this.close();
    clearAlert("request");
    this.#story.expect(null);
    this.#place = place;
    this.#passages = requests.map((request) => new Passage(request));
    byId("choices-heading").textContent = heading;
    byId("cards").replaceChildren(...requests.map((_, index) => this.#card(index, labels[index])));
    this.#tray.hidden = false;
    this.#editor.moveTo(place.end); // Or a stray key would replace the selection.
    this.#editor.reveal(place.start);
    this.#editor.point(place);
    byId("cards").firstChild.focus();
    setStatus("Writing… You can pick one at any time.");
    this.dispatchEvent(new Event("change"));
  }

  #card(index, label) {
    const passage = this.#passages[index];
    const text = make("span", { class: "passage", dir: "auto" });
    const state = make("span", { class: "hint" }, "Waiting for the model…");
    const heading = make("span", { class: "hint" }, [index + 1, label].filter(Boolean).join(" · "));
    const card = button({ class: "card" }, () => this.#pick(passage), heading, text, state);

    passage.addEventListener("token", () => {
      const token = passage.tokens.at(-1);
      // Blank lines at the start would only use up the card's room.
      const shown = text.textContent ? token.text : token.text.trimStart();
      text.append(...tinted(shown, token.push));
      state.textContent = passage.request.search ? passage.activity : "";
    });
    passage.addEventListener("end", () => {
      if (!this.#passages.includes(passage)) return;
      if (passage.error) state.textContent = passage.text ? "This was cut short." : "Nothing was written.";
      else if (!passage.text.trim()) state.textContent = "The model ended the story here.";
      else state.textContent = "";
      this.#noteEnd(passage);
    });
    return card;
  }

  #noteEnd(passage) {
    if (this.#passages.every((each) => each.hasEnded)) {
      if (this.#passages.every((each) => each.error && !each.text)) this.close();
      else if (this.#connection.isReady) setStatus("Pick one, or close them to keep the story as it is.");
    }
    if (passage.error)
      this.#connection.report(passage.error, passage.text ? "One was cut short" : "Nothing was written");
  }

  #pick(passage) {
    this.#passages = this.#passages.filter((other) => other !== passage);
    this.close();
    const end = placeFor(this.#story.text, this.#place.end); // Typing may have left it inside a word.
    const start = this.#place.start === this.#place.end ? end : this.#place.start;
    this.#writer.follow(passage, { ...this.#place, start, end });
  }
}
