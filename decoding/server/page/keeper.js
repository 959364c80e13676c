// Keeps the open story stored as it changes, and in step with other tabs that have it open.

import { byId } from "./dom.js";
import { clearAlert, showAlert } from "./messages.js";
import * as storage from "./storage.js";
import { difference } from "./story.js";

const SAVE_DELAY_MS = 400;
const NOT_KEPT = "This browser has no room to keep the story, or forbids it. Save it as a file, or delete another.";
const DELETED = "Another tab deleted this story. It is still open here, and is kept again if you change it.";

export const EXAMPLE = {
  id: "example",
  title: "The garden",
  text:
    "My grandmother's garden ran all the way down to the cliff. On summer evenings we sat under the pear tree " +
    "and she told me stories, until the night when she stopped in the middle of one and looked up.",
  settings: {
    care: 8,
    temperature: 0.8,
    goals: [
      { field: "about", text: "a storm at sea", weight: 1 },
      { field: "tone", text: "ominous", weight: 0.6 },
    ],
  },
};

export class Keeper {
  id = null;
  #story;
  #panel;
  #title = byId("title");
  #revision = null;
  #isUnsaved = false;
  #timer = null;

  constructor({ story, panel }) {
    this.#story = story;
    this.#panel = panel;
    story.addEventListener("change", ({ detail: { cause } }) => {
      if (cause !== "load" && cause !== "other tab") this.#saveSoon();
    });
    panel.addEventListener("change", () => this.#saveSoon());
    this.#title.addEventListener("input", () => this.#saveSoon());
    document.addEventListener("visibilitychange", () => this.save());
    window.addEventListener("beforeunload", (event) => this.save() || event.preventDefault());
    window.addEventListener("storage", () => this.#followOtherTab());
  }

  get title() {
    return this.#title.value.trim();
  }

  /** This tab's story, or the latest one, or on a first visit the example. */
  resume() {
    this.open(storage.readStory(storage.openId()) ?? storage.listStories().stories[0] ?? EXAMPLE);
  }

  /** A story without an id is new. It is stored at its first change, so that blank ones do not pile up. */
  open(story) {
    this.#use(story.id ?? storage.newId(), story.revision ?? null);
    this.#isUnsaved = false;
    for (const subject of ["storage", "deleted", "tabs"]) clearAlert(subject);
    this.#showTitle(story.title);
    this.#panel.load(story.settings);
    this.#story.load(story.text, storage.readMarks(story));
  }

  /** For a new story that is worth keeping as it is. */
  openAndSave(story) {
    this.open(story);
    this.#isUnsaved = true;
    this.save();
  }

  /** Returns whether all is stored. */
  save() {
    clearTimeout(this.#timer);
    this.#timer = null;
    if (!this.#isUnsaved) return true;

    const stored = storage.readStory(this.id);
    if (stored && stored.revision !== this.#revision) this.#becomeCopy();
    const { text, marks } = this.#story.state;
    try {
      const story = { title: this.title, text, settings: this.#panel.settings, marks };
      this.#use(this.id, storage.writeStory(this.id, story));
    } catch {
      showAlert("storage", NOT_KEPT);
      return false;
    }
    this.#isUnsaved = false;
    for (const subject of ["storage", "deleted"]) clearAlert(subject);
    return true;
  }

  #saveSoon() {
    this.#isUnsaved = true;
    this.#showInTab();
    this.#timer ??= setTimeout(() => this.save(), SAVE_DELAY_MS);
  }

  #followOtherTab() {
    if (this.#isUnsaved) return; // The next save finds the clash.
    const stored = storage.readStory(this.id);
    if (!stored && this.#revision !== null) {
      this.#revision = null;
      showAlert("deleted", DELETED);
    }
    if (!stored || stored.revision === this.#revision) return;
    clearAlert("deleted");
    this.#revision = stored.revision;
    this.#showTitle(stored.title);
    this.#panel.load(stored.settings);
    if (stored.text === this.#story.text) return;
    this.#story.replace({ ...difference(this.#story.text, stored.text), cause: "other tab" });
  }

  /** Two tabs have changed one story. Neither may overwrite the other, so this one's becomes a story of its own. */
  #becomeCopy() {
    this.#use(storage.newId(), null);
    this.#showTitle(`${this.title || "Untitled"} (copy)`);
    showAlert("tabs", "Another tab changed this story at the same time. Both versions are kept, under Stories.");
  }

  #use(id, revision) {
    this.id = id;
    this.#revision = revision;
    storage.setOpenId(id);
  }

  #showTitle(title) {
    this.#title.value = title;
    this.#showInTab();
  }

  #showInTab() {
    document.title = `${this.title || "Untitled"} · gpt-keras`;
  }
}
