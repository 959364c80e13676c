// The list of stories, and stories as text files.

import { decodeFile } from "./api.js";
import { button, byId, make } from "./dom.js";
import { clearAlert, setStatus, showAlert } from "./messages.js";
import * as storage from "./storage.js";

const BLANK = { title: "", text: "", settings: {} };
const PREVIEW_CHARACTERS = 100;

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
    byId("open-file").addEventListener("click", () => byId("file").click());
    byId("file").addEventListener("change", ({ target }) => {
      if (target.files.length > 0) this.#openFile(target.files[0]);
      target.value = ""; // So that the same file can be chosen again.
    });
    // Left to itself, a browser would leave the page to show a file that is dropped on it.
    const hasFile = (event) => event.dataTransfer.types.includes("Files");
    document.addEventListener("dragover", (event) => hasFile(event) && event.preventDefault());
    document.addEventListener("drop", (event) => {
      if (!hasFile(event)) return;
      event.preventDefault();
      this.#openFile(event.dataTransfer.files[0]);
    });
  }

  show() {
    this.#keeper.save();
    this.#list();
    byId("stories").showModal();
  }

  saveFile() {
    const name = `${this.#keeper.title || "Untitled"}.txt`;
    const url = URL.createObjectURL(new Blob([this.#story.text], { type: "text/plain;charset=utf-8" }));
    make("a", { href: url, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(url), 60_000);
    setStatus(`${name} went to your downloads.`);
  }

  async #openFile(file) {
    clearAlert("request");
    const failure = `${file.name} was not opened`;
    if (!this.#connection.isReady) return showAlert("request", `${failure}: the server is not ready to read it.`);
    const limit = this.#connection.offer.limits.body_bytes;
    if (file.size > limit) return showAlert("request", `${failure}: it has over ${limit.toLocaleString("en")} bytes.`);
    try {
      const { text, notices } = await decodeFile(file);
      if (!this.#mayLeave()) return;
      this.#keeper.openAndSave({ ...BLANK, title: file.name.replace(/\.[^.]*$/, ""), text });
      this.#editor.focus();
      setStatus([`Opened ${file.name}`, ...notices].join(". ") + ".");
    } catch (error) {
      this.#connection.report(error, failure);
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
    byId("story-list").replaceChildren(...stories.map((story) => this.#row(story)));
    const notice = `${unread} more cannot be read by this version of the page, and will be left untouched.`;
    if (unread > 0) byId("story-list").append(make("li", { class: "hint" }, notice));
  }

  #row(story) {
    const title = story.title || "Untitled";
    const date = new Date(story.changed).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
    const opener = button(
      { class: "quiet story", "aria-current": story.id === this.#keeper.id },
      () => this.#switchTo(story),
      make("span", { class: "name" }, title),
      make("span", { class: "hint" }, `${date} · ${story.text.slice(0, PREVIEW_CHARACTERS)}`),
    );
    const deleter = button({ class: "quiet", "aria-label": `Delete ${title}` }, () => this.#delete(story), "Delete");
    return make("li", {}, opener, deleter);
  }
}
