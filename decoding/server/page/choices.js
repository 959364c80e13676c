// Continuations side by side, of which the writer may pick one: three of a kind, or steered and unsteered.

import { button, byId, make, moveWithArrows } from "./dom.js";
import { clearAlert, setStatus } from "./messages.js";
import { Passage } from "./passage.js";
import { isSteered, unsteered } from "./request.js";
import { tinted } from "./tints.js";

const SEEDS = 2 ** 32;

export class Choices {
  #tray = byId("choices");
  #writer;
  #editor;
  #connection;
  #passages = [];
  #place = null;

  constructor({ story, editor, writer, connection }) {
    this.#writer = writer;
    this.#editor = editor;
    this.#connection = connection;
    story.addEventListener("change", () => this.close()); // They continue a text that is no longer there.
    byId("close-choices").addEventListener("click", () => this.close());
    moveWithArrows(byId("cards"));
    this.#tray.addEventListener("keydown", (event) => {
      const passage = this.#passages[Number(event.key) - 1];
      if (!passage || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault(); // Or the digit would be typed into the story.
      this.#pick(passage);
    });
  }

  offerThree() {
    const place = this.#writer.placeAtCursor();
    const request = this.#writer.requestAt(place);
    const cards = [0, 1, 2].map((n) => ({ label: "", request: { ...request, seed: (request.seed + n) % SEEDS } }));
    this.#open("Three ways to go on", place, cards);
  }

  compare() {
    const place = this.#writer.placeAtCursor();
    const request = this.#writer.requestAt(place);
    if (!isSteered(request)) return setStatus("Nothing steers yet. Add a subject or a tone, and compare again.");
    this.#open(`With and without steering, both on seed ${request.seed}`, place, [
      { label: "Steered", request },
      { label: "Unsteered", request: unsteered(request) },
    ]);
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
  }

  #open(heading, place, cards) {
    this.close();
    clearAlert("request");
    this.#place = place;
    this.#passages = cards.map(({ request }) => new Passage(request));
    byId("choices-heading").textContent = heading;
    byId("cards").replaceChildren(...cards.map(({ label }, index) => this.#card(index, label)));
    this.#tray.hidden = false;
    this.#editor.reveal(place.start);
    this.#editor.point(place.start);
    byId("cards").firstChild.focus();
    setStatus("Writing… You can pick one at any time.");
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
      state.textContent = "";
    });
    passage.addEventListener("end", () => {
      if (!this.#passages.includes(passage)) return;
      if (passage.error) state.textContent = passage.text ? "This was cut short." : "Nothing was written.";
      else if (!passage.text.trim()) state.textContent = "The model ended the story here.";
      this.#noteEnd(passage);
    });
    return card;
  }

  #noteEnd(passage) {
    if (this.#passages.every((each) => each.hasEnded)) {
      if (this.#passages.every((each) => each.error && !each.text)) this.close();
      else if (this.#connection.isReady) setStatus("Pick one, or close them to keep the story as it is.");
    }
    if (passage.error) this.#connection.report(passage.error, "A continuation failed");
  }

  #pick(passage) {
    this.#passages = this.#passages.filter((other) => other !== passage);
    this.close();
    this.#writer.follow(passage, this.#place);
  }
}
