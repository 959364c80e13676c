// The list of stories, and stories as text files.

import { button, byId, make } from "./dom.js";
import { pickFileWith, readFile, saveFile } from "./files.js";
import { EXAMPLE } from "./keeper.js";
import { clearAlert, setStatus } from "./messages.js";
import * as storage from "./storage.js";

const BLANK = { title: "", text: "", settings: {} };
const PREVIEW_CHARACTERS = 100;
const DATES = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export class Library {
  #story;
  #editor;
  #keeper;
  #connection;

  constructor({ story, editor, keeper, connection }) {
    this.#story = story;
    this.#editor = editor;
    this.#keeper = keeper;
    this.#connection = connection;
    byId("new-story").addEventListener("click", () => this.#switchTo(BLANK));
    pickFileWith("open-file", "file", (file) => this.openFile(file));
    window.addEventListener("storage", () => byId("stories").open && this.#list());
  }

  show() {
    this.#keeper.save();
    this.#list();
    byId("stories").showModal();
  }

  saveFile() {
    saveFile(`${this.#keeper.title || "Untitled"}.txt`, this.#story.text, "text/plain");
  }

  async openFile(file) {
    clearAlert("request");
    try {
      const { text, notices } = await readFile(file, this.#connection);
      if (!this.#mayLeave()) return;
      this.#keeper.openAndSave({ ...BLANK, title: file.name.replace(/\.[^.]*$/, ""), text });
      this.#editor.focus();
      setStatus([`Opened ${file.name}`, ...notices].join(". ") + ".");
    } catch (error) {
      this.#connection.report(error, `${file.name} was not opened`);
    }
  }

  #switchTo(story) {
    byId("stories").close();
    const isOpenAlready = story.id === this.#keeper.id;
    if (!isOpenAlready && this.#mayLeave()) this.#keeper.open(storage.readStory(story.id) ?? story);
    this.#editor.focus();
  }

  #mayLeave() {
    return this.#keeper.save() || confirm("The open story's latest changes could not be kept. Leave it anyway?");
  }

  #delete(story) {
    if (!confirm(`Delete “${story.title || "Untitled"}”? This cannot be undone.`)) return;
    storage.deleteStory(story.id);
    if (story.id === this.#keeper.id) this.#keeper.open(storage.listStories().stories[0] ?? BLANK);
    this.#keeper.save(); // There may be room for it now.
    this.#list();
    byId("new-story").focus();
  }

  #list() {
    const { stories, unread } = storage.listStories();
    if (!stories.some((story) => story.id === EXAMPLE.id)) stories.push(EXAMPLE);
    byId("story-list").replaceChildren(...stories.map((story) => this.#row(story)));
    const notice = `${unread} more cannot be read by this version of the page, and will be left untouched.`;
    if (unread > 0) byId("story-list").append(make("li", { class: "hint" }, notice));
  }

  #row(story) {
    const title = story.title || "Untitled";
    const isStored = story !== EXAMPLE;
    const date = isStored ? DATES.format(story.changed) : "An example";
    const opener = button(
      { class: "quiet story", "aria-current": story.id === this.#keeper.id },
      () => this.#switchTo(story),
      make("span", { class: "name" }, title),
      make("span", { class: "hint" }, `${date} · ${story.text.slice(0, PREVIEW_CHARACTERS)}`),
    );
    const deleter = button({ class: "quiet", "aria-label": `Delete ${title}` }, () => this.#delete(story), "Delete");
    return make("li", {}, opener, isStored ? deleter : "");
  }
}
