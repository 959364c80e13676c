// The list of what else the model might have written in one token's place, and in its sentence's.

import { button, byId, make, moveWithArrows } from "./dom.js";
import { setStatus } from "./messages.js";
import { pushInWords } from "./tints.js";

const GAP_PX = 6;

export class Alternatives {
  #popup = byId("alternatives");
  #story;
  #editor;
  #allows;
  #regrow;
  #swapSentence;
  #underlined = null;

  constructor({ story, editor, allows, regrow, swapSentence }) {
    this.#story = story;
    this.#editor = editor;
    this.#allows = allows;
    this.#regrow = regrow;
    this.#swapSentence = swapSentence;
    moveWithArrows(this.#popup);
    story.addEventListener("change", () => this.close());
    window.addEventListener("resize", () => this.close());
    for (const type of ["pointerdown", "focusin"]) {
      document.addEventListener(type, (event) => this.#popup.contains(event.target) || this.close());
    }
    editor.area.addEventListener("keydown", (event) => /^(Arrow|Home|End|Page)/.test(event.key) && this.close());
  }

  /** The focus stays in the story, since the click may only have been to type there. */
  openAtClick({ clientX: x, clientY: y }) {
    const { selectionStart, selectionEnd: cursor } = this.#editor.area;
    if (selectionStart !== cursor) return;
    const isUnderPointer = (mark) =>
      [...this.#editor.backdrop.locate(mark.end - 1).element.getClientRects()].some(
        (box) => box.left <= x && x <= box.right && box.top <= y && y <= box.bottom,
      );
    const touching = this.#story.state.marks.filter((mark) => mark.start <= cursor && cursor <= mark.end);
    const mark = touching.find((each) => each.token.text.trim() && isUnderPointer(each));
    if (this.#hasAny(mark)) this.#open(mark);
  }

  openAtCursor() {
    const mark = this.#story.markAt(this.#editor.cursor);
    if (!this.#hasAny(mark)) return setStatus("Put the cursor in a word that the model wrote.");
    this.#open(mark);
    this.#popup.querySelector("button").focus();
  }

  close() {
    if (this.#popup.hidden) return;
    const hadFocus = this.#popup.contains(document.activeElement);
    this.#popup.hidden = true;
    this.#underlined.classList.remove("chosen");
    if (hadFocus) this.#editor.focus();
  }

  #hasAny(mark) {
    return mark !== undefined && (mark.token.others.length > 0 || this.#sentenceRows(mark).length > 0);
  }

  #sentenceRows(mark) {
    const marks = this.#story.sentenceAround(mark);
    const losers = (marks[0]?.token.rejected ?? []).filter((text) => this.#allows(marks[0], text));
    return losers.map((text) => {
      const pick = () => {
        this.close();
        this.#swapSentence(marks, text);
      };
      return button({ class: "quiet", dir: "auto" }, pick, text.trim());
    });
  }

  #open(mark) {
    this.close();
    const { spelled, chance, push, others } = mark.token;
    const listed = [[spelled, chance], ...others.filter(([other]) => other !== spelled && this.#allows(mark, other))];
    listed.sort(([, one], [, another]) => another - one);
    byId("alternatives-push").textContent = pushInWords(push);
    byId("alternatives-list").replaceChildren(
      ...(others.length ? listed : []).map((other) => this.#row(mark, ...other)),
    );
    byId("other-words").hidden = others.length === 0;
    byId("lost-list").replaceChildren(...this.#sentenceRows(mark));
    byId("lost").hidden = !byId("lost-list").firstChild;
    this.#popup.hidden = false;

    const { element, box } = this.#editor.backdrop.locate(mark.end - 1);
    this.#underlined = element;
    element.classList.add("chosen");
    this.#placeBeside(box);
  }

  #row(mark, spelled, chance) {
    const pick = () => {
      this.close();
      this.#regrow(mark, spelled);
    };
    return button(
      { class: "quiet", "aria-current": spelled === mark.token.spelled },
      pick,
      make("span", { class: "word" }, inSight(spelled, mark.token.spelled)),
      make("span", { class: "hint" }, percent(chance)),
    );
  }

  /** Below the token or, where there is room only there, above it. */
  #placeBeside(token) {
    const sheet = byId("sheet").getBoundingClientRect();
    const view = byId("scroller").getBoundingClientRect();
    const { offsetWidth: width, offsetHeight: height } = this.#popup;
    const above = token.top - GAP_PX - height;
    const below = token.bottom + GAP_PX;
    const top = below + height > view.bottom && above >= view.top ? above : below;
    const left = Math.max(0, Math.min(token.left - sheet.left - width / 3, sheet.width - width));
    this.#popup.style.top = `${top - sheet.top}px`;
    this.#popup.style.left = `${left}px`;
    this.#popup.scrollIntoView({ block: "nearest" });
  }
}

/** White space gets a name. Where a new word stands now, an ending for the word before it gets an ellipsis. */
function inSight(spelled, current) {
  if (!spelled.trim()) return spelled.includes("\n") ? "(new line)" : "(space)";
  return /^[\p{L}\p{N}]/u.test(spelled) && current.startsWith(" ") ? `…${spelled}` : spelled.trim();
}

function percent(chance) {
  if (chance < 0.001) return "under 0.1%";
  return `${(100 * chance).toFixed(chance < 0.1 ? 1 : 0)}%`;
}
