// The settings beside the story. It fires "change" when the writer changes one, and "load" for another story's.

import { button, byId, make } from "./dom.js";
import { phrasesIn } from "./phrases.js";
import { DEFAULT_SETTINGS } from "./request.js";

const DESCRIPTIONS = {
  about: { noun: "subject", example: "a storm at sea" },
  tone: { noun: "tone", example: "ominous" },
};
const PHRASES_SHOWN = 40;
const ASSET_NOUNS = { bag_of_words: "word list", discrim: "head", control: "control" };

export class Panel extends EventTarget {
  settings = structuredClone(DEFAULT_SETTINGS);
  #fields = document.querySelectorAll("#panel [name]");

  constructor() {
    super();
    for (const field of this.#fields) {
      field.addEventListener("input", () => this.set(field.name, valueOf(field)));
    }
    for (const field of Object.keys(DESCRIPTIONS)) {
      byId(`add-${field}`).addEventListener("click", () => this.#add({ field, text: "" }));
    }
    byId("add-chosen-asset").addEventListener("click", () => {
      const menu = byId("add-asset");
      if (!menu.value) return menu.focus();
      this.#add(JSON.parse(menu.value));
      menu.value = "";
    });
    this.showOffer({ bags: [], heads: {}, controls: [], tones: [] });
  }

  load(settings) {
    this.settings = structuredClone({ ...DEFAULT_SETTINGS, ...settings });
    for (const field of this.#fields) {
      if (field.type === "checkbox") field.checked = this.settings[field.name];
      else field.value = this.settings[field.name] ?? "";
    }
    for (const row of document.querySelectorAll("#panel .goal")) row.remove();
    for (const goal of this.settings.goals) this.#showGoal(goal);
    this.#showEffects();
    this.dispatchEvent(new Event("load"));
  }

  set(name, value) {
    this.settings[name] = value;
    this.#changed();
  }

  showOffer({ bags, heads, controls, tones, larger_model: larger }) {
    byId("larger").hidden = !larger;
    byId("larger-name").textContent = larger?.name ?? "";
    byId("larger-command").textContent = larger?.command ?? "";

    const classes = Object.entries(heads).flatMap(([name, labels]) => labels.map((label) => [name, label]));
    const groups = {
      "Word lists": bags.map((name) => ({ field: "bag_of_words", name })),
      Heads: classes.map(([name, label]) => ({ field: "discrim", name, class_label: label })),
      Controls: controls.map((name) => ({ field: "control", name })),
    };
    byId("add-asset").replaceChildren(make("option", { value: "" }, "Choose…"));
    for (const [label, goals] of Object.entries(groups)) {
      const options = goals.map((goal) => make("option", { value: JSON.stringify(goal) }, nameOf(goal)));
      if (options.length > 0) byId("add-asset").append(make("optgroup", { label }, ...options));
    }
    byId("tones").replaceChildren(...tones.map((tone) => make("option", { value: tone })));
  }

  #add(fields) {
    const goal = { ...fields, weight: 1 };
    this.settings.goals.push(goal);
    this.#showGoal(goal).querySelector("input").focus();
    this.#changed();
  }

  #showGoal(goal) {
    const kind = goal.field in DESCRIPTIONS ? goal.field : "asset";
    const noun = DESCRIPTIONS[goal.field]?.noun ?? ASSET_NOUNS[goal.field];
    const row = make("div", { class: "goal", role: "group" });
    const label = () => row.setAttribute("aria-label", `${noun}: ${goal.text ?? nameOf(goal)}`);
    row.addEventListener("change", label);
    label();

    const remove = ({ detail: clicks }) => {
      this.settings.goals = this.settings.goals.filter((other) => other !== goal);
      row.remove();
      if (clicks === 0) byId(`add-${kind}`).focus();
      this.#changed();
    };
    const name =
      kind === "asset"
        ? make("span", { class: "name" }, `${nameOf(goal)} `, make("span", { class: "hint" }, noun))
        : this.#wordsFor(goal);
    const remover = button({ class: "quiet remove", "aria-label": `Remove this ${noun}` }, remove, "×");
    row.append(make("div", { class: "line" }, name, remover), this.#sliderFor(goal));
    byId(`${kind}-goals`).append(row);
    return row;
  }

  #wordsFor(goal) {
    const { noun, example } = DESCRIPTIONS[goal.field];
    const input = make("input", { class: "name", "aria-label": noun, placeholder: `such as ${example}` });
    if (goal.field === "tone") input.setAttribute("list", "tones");
    input.value = goal.text;
    input.addEventListener("input", () => {
      goal.text = input.value;
      this.#changed();
    });
    return input;
  }

  #sliderFor(goal) {
    const slider = make("input", { type: "range", min: -2, max: 2, step: 0.1, "aria-label": "Weight" });
    const number = make("output", { "aria-hidden": true });
    const showWeight = () => {
      const size = Math.abs(goal.weight).toFixed(1);
      const isAway = goal.weight < 0;
      number.value = goal.weight === 0 ? "off" : `${isAway ? "−" : "+"}${size}`;
      slider.setAttribute("aria-valuetext", goal.weight === 0 ? "off" : `${size} ${isAway ? "away" : "toward"}`);
    };
    slider.value = goal.weight;
    showWeight();
    slider.addEventListener("input", () => {
      goal.weight = slider.valueAsNumber;
      showWeight();
      this.#changed();
    });
    return make("div", { class: "line hint scale" }, "away", slider, "toward", number);
  }

  #showEffects() {
    document.body.classList.toggle("tinted", this.settings.tinted);
    for (const name of ["require", "ban"]) showPhrases(byId(`${name}-read`), phrasesIn(this.settings[name]));
    const { care } = this.settings;
    byId("care-width").value = care;
    byId("care").setAttribute("aria-valuetext", care > 1 ? `the best of ${care} for each sentence` : "no search");
    byId("entry-count").textContent = this.settings.entries.length || "";
  }

  #changed() {
    this.#showEffects();
    this.dispatchEvent(new Event("change"));
  }
}

function showPhrases(list, phrases) {
  list.replaceChildren(...phrases.slice(0, PHRASES_SHOWN).map((phrase) => make("li", { dir: "auto" }, phrase)));
  const more = phrases.length - PHRASES_SHOWN;
  if (more > 0) list.append(make("li", { class: "hint" }, `and ${more.toLocaleString("en")} more`));
}

function valueOf(field) {
  if (field.type === "checkbox") return field.checked;
  if (["number", "range"].includes(field.type)) return field.value === "" ? null : field.valueAsNumber;
  return field.value;
}

function nameOf({ name, class_label: label }) {
  return (label ? `${name}: ${label}` : name).replaceAll("_", " ");
}
