// Keeps the text area and the story the same. It is a plain text area, so pasting, input methods, spelling and
// screen readers work as they do anywhere. Only undo is our own: a browser's forgets what a script has written.

import { Backdrop } from "./backdrop.js";
import { byId } from "./dom.js";
import { difference } from "./story.js";

const PAUSE_BETWEEN_STEPS_MS = 1000;
const MARGIN_PX = 48;

export class Editor {
  area = byId("story");
  backdrop = new Backdrop();
  #scroller = byId("scroller");
  #story;
  #lastTyping = {};
  #isComposing = false;
  #isModelTyping = false;

  constructor(story) {
    this.#story = story;
    story.addEventListener("change", (event) => this.#show(event.detail));
    this.area.addEventListener("input", (event) => this.#takeTyping(event));
    this.area.addEventListener("compositionstart", () => (this.#isComposing = true));
    this.area.addEventListener("compositionend", () => (this.#isComposing = false));
    // A browser scrolls the text area to a new line before the backdrop has made room for it.
    this.area.addEventListener("scroll", () => (this.area.scrollTop = 0));
  }

  get cursor() {
    return this.area.selectionEnd;
  }

  /** A phone would cover the story with its keyboard, so there the writer decides when to type. */
  focus() {
    if (!matchMedia("(pointer: coarse)").matches) this.area.focus({ preventScroll: true });
  }

  moveTo(position) {
    this.area.setSelectionRange(position, position);
    this.reveal(position);
  }

  reveal(position) {
    const { box } = this.backdrop.locate(position);
    const view = this.#scroller.getBoundingClientRect();
    this.#scroller.scrollTop += Math.max(0, box.bottom + MARGIN_PX - view.bottom);
    this.#scroller.scrollTop -= Math.max(0, view.top + MARGIN_PX - box.top);
  }

  /** Stands in for the cursor or selection, which a browser hides while the focus is elsewhere. Null takes it away. */
  point(place) {
    const pointer = byId("pointer");
    this.backdrop.shade(place?.start ?? 0, place?.end ?? 0);
    pointer.hidden = place === null || place.start < place.end;
    if (pointer.hidden) return;
    const { box } = this.backdrop.locate(place.start);
    const sheet = this.area.getBoundingClientRect();
    pointer.style.translate = `${box.left - sheet.left}px ${box.top - sheet.top}px`;
  }

  /** Ends a word that an input method is still composing. Changing the text under it would garble that word. */
  settle() {
    if (!this.#isComposing) return;
    this.area.blur();
    this.area.focus({ preventScroll: true });
  }

  #takeTyping(event) {
    if (this.#isModelTyping) return;
    const change = difference(this.#story.text, this.area.value, this.cursor);
    if (change.start === change.end && !change.text) return;
    const last = this.#lastTyping;
    const isSameKind = event.inputType === last.kind && event.inputType !== "insertFromPaste";
    const isAdjacent = change.start <= last.cursor && last.cursor <= change.end;
    const isSoon = event.timeStamp - last.time < PAUSE_BETWEEN_STEPS_MS;
    const goesOn = isSameKind && (event.isComposing || (isAdjacent && isSoon));
    const step = goesOn ? last.step : Symbol();
    this.#lastTyping = { step, kind: event.inputType, cursor: this.cursor, time: event.timeStamp };
    this.#story.replace({ ...change, step, cause: "typing" });
  }

  #show({ cause, start, end, text }) {
    const { cursor } = this.#story.state;
    // The cursor rides along with the model's text, and so does the view, unless the writer has moved them away.
    const cursorRides = cause === "model" && start <= this.area.selectionStart && this.cursor <= end;
    const viewRides = cursorRides && this.#isInView(this.cursor);
    this.backdrop.draw(this.#story.state);
    if (cause === "typing") return this.reveal(this.cursor);

    const wasTyped = viewRides && this.#typeIn(text, start, end);
    if (!wasTyped) this.area.setRangeText(text, start, end, "preserve");
    if (cause === "load" || cause === "history" || viewRides) this.moveTo(cursor);
    else if (cursorRides) this.area.setSelectionRange(cursor, cursor);
  }

  /** Typing lays out one paragraph again, where any other way lays out the whole story. It needs the focus. */
  #typeIn(text, start, end) {
    if (document.activeElement !== this.area || this.#isComposing) return false;
    this.area.setSelectionRange(start, end);
    this.#isModelTyping = true;
    const hasWorked = document.execCommand("insertText", false, text);
    this.#isModelTyping = false;
    return hasWorked;
  }

  #isInView(position) {
    const { box } = this.backdrop.locate(position);
    const view = this.#scroller.getBoundingClientRect();
    return box.bottom > view.top && box.top < view.bottom;
  }
}
