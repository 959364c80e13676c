// Undo for every field but the story. A browser has one list of steps for the whole page, so its own undo runs on from
// one field into the others, and it has none for a slider.

const PAUSE_BETWEEN_STEPS_MS = 1000;

export class FieldUndo {
  /** For each field: { past, future, now, time }. */
  #histories = new WeakMap();

  constructor(story) {
    story.addEventListener("change", ({ detail }) => detail.cause === "load" && (this.#histories = new WeakMap()));
    for (const type of ["focusin", "beforeinput"]) document.addEventListener(type, ({ target }) => this.#watch(target));
    document.addEventListener("input", (event) => this.#record(event));
  }

  undo(field) {
    this.#travel(field, "past", "future");
  }

  redo(field) {
    this.#travel(field, "future", "past");
  }

  /** A field that the page has filled in starts afresh. */
  #watch(field) {
    if (!field.matches?.("input, textarea:not(#story)")) return;
    const now = field[propertyOf(field)];
    if (this.#histories.get(field)?.now !== now) this.#histories.set(field, { past: [], future: [], now, time: null });
  }

  #record({ target: field, timeStamp, inputType }) {
    const history = this.#histories.get(field);
    if (!history || history.now === field[propertyOf(field)]) return;
    const isSoon = history.time !== null && timeStamp - history.time < PAUSE_BETWEEN_STEPS_MS;
    if (!isSoon || inputType !== history.kind) history.past.push(history.now);
    Object.assign(history, { future: [], now: field[propertyOf(field)], time: timeStamp, kind: inputType });
  }

  #travel(field, from, to) {
    this.#watch(field);
    const history = this.#histories.get(field);
    if (!history?.[from].length) return;
    history[to].push(history.now);
    Object.assign(history, { now: history[from].pop(), time: null });
    field[propertyOf(field)] = history.now;
    field.dispatchEvent(new Event("input", { bubbles: true }));
  }
}

function propertyOf(field) {
  return field.type === "checkbox" ? "checked" : "value";
}
