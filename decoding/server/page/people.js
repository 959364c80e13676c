// The dialog in which the story's people and places are written, imported and exported.

import { button, byId, make } from "./dom.js";
import { BLANK_ENTRY, titleOf } from "./entries.js";
import { pickFileWith, readFile, saveFile } from "./files.js";
import { asTypedList, phrasesIn } from "./phrases.js";
import { fromWorldInfo, hasOtherConditions, toWorldInfo } from "./world-info.js";

export class People {
  #panel;
  #connection;

  constructor({ panel, keeper, connection }) {
    this.#panel = panel;
    this.#connection = connection;
    byId("add-entry").addEventListener("click", () => this.#add());
    pickFileWith("import-entries", "entries-file", (file) => this.import(file));
    byId("export-entries").addEventListener("click", () => {
      const name = `${keeper.title || "Untitled"}.json`;
      saveFile(name, toWorldInfo(this.#entries), "application/json");
      say(`${name} went to your downloads.`);
    });
    // Another tab has changed the story, so the rows stand for entries that are no longer its own.
    panel.addEventListener("load", () => byId("people").open && this.#list());
  }

  get #entries() {
    return this.#panel.settings.entries;
  }

  show() {
    say("");
    this.#list();
    byId("people").showModal();
  }

  /** Adds the file's entries, but for those that the story has already. */
  async import(file) {
    if (!byId("people").open) this.show();
    try {
      const given = fromWorldInfo((await readFile(file, this.#connection)).text);
      const identity = ({ names, facts }) => JSON.stringify([names, facts]);
      const known = new Set(this.#entries.map(identity));
      const fresh = given.filter((entry) => !known.has(identity(entry)));
      this.#panel.set("entries", [...this.#entries, ...fresh]);
      this.#list();
      const conditional = fresh.filter(hasOtherConditions).length;
      const sentences = [
        `Added ${fresh.length} of the ${given.length} in ${file.name}.`,
        fresh.length < given.length && "The rest were here already.",
        conditional && `The second keys, patterns or chances of ${conditional} are kept for export, but not followed.`,
      ];
      say(sentences.filter(Boolean).join(" "));
    } catch (error) {
      say(`${file.name} was not imported: ${error.message || "the connection was lost"}.`);
    }
  }

  #list() {
    byId("entry-list").replaceChildren(...this.#entries.map((entry) => this.#row(entry)));
  }

  #add() {
    const entry = structuredClone(BLANK_ENTRY);
    this.#panel.set("entries", [...this.#entries, entry]);
    const row = this.#row(entry, true);
    byId("entry-list").append(row);
    row.querySelector("input").focus();
  }

  #delete(entry, row) {
    if (entry.facts.trim() && !confirm(`Delete “${titleOf(entry)}”? This cannot be undone.`)) return;
    const others = this.#entries.filter((other) => other !== entry);
    this.#panel.set("entries", others);
    row.remove();
    byId("add-entry").focus();
  }

  /** Its fields are made when it is first opened, since a file may hold thousands of entries. */
  #row(entry, isOpen = false) {
    const summary = make("summary", { dir: "auto" }, ...headingOf(entry));
    const row = make("details", {}, summary);
    const change = (changes) => {
      Object.assign(entry, changes);
      summary.replaceChildren(...headingOf(entry));
      this.#panel.set("entries", this.#entries);
    };
    const fill = () =>
      row.children.length === 1 && row.append(...fieldsFor(entry, change, () => this.#delete(entry, row)));
    row.addEventListener("toggle", fill);
    row.open = isOpen;
    if (isOpen) fill();
    return row;
  }
}

function headingOf(entry) {
  const state = entry.off ? "off" : entry.always ? "always read" : entry.names.length ? "" : "needs a name";
  return [titleOf(entry), " ", make("span", { class: "hint" }, state)];
}

function fieldsFor(entry, change, remove) {
  const names = make("input", { dir: "auto", placeholder: "Anna, the captain", autocomplete: "off" });
  names.value = asTypedList(entry.names);
  names.addEventListener("input", () => change({ names: phrasesIn(names.value) }));
  const facts = make("textarea", {
    dir: "auto",
    rows: 3,
    placeholder: "Anna is the ferry's captain. She cannot swim.",
  });
  facts.value = entry.facts;
  facts.addEventListener("input", () => change({ facts: facts.value }));
  const checkbox = (name, label) => {
    const box = make("input", { type: "checkbox" });
    box.checked = entry[name];
    box.addEventListener("input", () => change({ [name]: box.checked }));
    return make("label", {}, box, ` ${label}`);
  };
  const deleter = button({ class: "quiet" }, remove, "Delete");
  return [
    make("label", {}, "Names", names),
    make("label", {}, "Facts", facts),
    make("div", { class: "line" }, checkbox("always", "Always read"), checkbox("off", "Off"), deleter),
  ];
}

function say(text) {
  byId("people-said").textContent = text;
}
