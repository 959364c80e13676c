// The open story's text, what is known of the model's tokens in it, and undo. Nothing here touches the page.
//
// Each change fires "change", with its `cause` and the replacement that it made: { start, end, text }.
// A state is never changed, only replaced, so undo is a list of earlier ones. It has:
//   text
//   cursor   where the last change ended
//   marks    { start, end, passage, token } for each token that the model wrote and nobody has edited, in order
//   latest   { place, request } if the last thing done was to ask for a passage, which can then be retried. It has no
//            request until some of the passage has come

const MOST_MARKS = 1000;
const LONGEST_TOUCH_UP = 40; // Characters.
const MOST_UNDO_STEPS = 500;
const MOST_UNDO_CHARACTERS = 20_000_000;

export class Story extends EventTarget {
  state = { text: "", cursor: 0, marks: [], latest: null };
  #past = [];
  #future = [];
  #step = null;

  get text() {
    return this.state.text;
  }

  get canUndo() {
    return this.#past.length > 0;
  }

  get canRedo() {
    return this.#future.length > 0;
  }

  load(text, marks) {
    this.#past = [];
    this.#future = [];
    this.#step = null;
    this.#show({ text, cursor: text.length, marks, latest: null }, "load");
  }

  /** Changes that follow each other with the same `step` are undone together. */
  replace({ start, end, text, cause, cursor = start + text.length, marks = [], latest = null, step = Symbol() }) {
    const old = this.state;
    if (step !== this.#step) this.#remember({ ...old, cursor: end });
    this.#step = step;
    this.#future = [];

    const growth = text.length - (end - start);
    const before = old.marks.filter((mark) => mark.end <= start);
    const after = old.marks.filter((mark) => mark.start >= end).map((mark) => moved(mark, growth));
    const state = {
      text: old.text.slice(0, start) + text + old.text.slice(end),
      cursor,
      marks: nearest([...before, ...marks.map((mark) => moved(mark, start)), ...after], before.length),
      latest,
    };
    this.#show(state, cause, { start, end, text });
  }

  /** For a passage that has been asked for, so that a retry cannot reach an earlier one. */
  expect(place) {
    this.state = { ...this.state, latest: place && { place, request: null } };
  }

  undo() {
    this.#travel(this.#past, this.#future);
  }

  redo() {
    this.#travel(this.#future, this.#past);
  }

  /** The mark that the cursor is in or, failing that, just after. */
  markAt(position) {
    return this.state.marks.findLast((mark) => mark.start <= position && position <= mark.end);
  }

  /**
   * The { start, end } of the passage that `mark` is in. A word or two that the writer changed in it count as part of
   * it, but it ends where the writer has added more.
   */
  passageAround(mark) {
    const own = this.state.marks.filter((other) => other.passage === mark.passage);
    const isJoined = (one, next) => one && next && next.start - one.end <= LONGEST_TOUCH_UP;
    let first = own.indexOf(mark);
    let last = first;
    while (isJoined(own[first - 1], own[first])) first--;
    while (isJoined(own[last], own[last + 1])) last++;
    return { start: own[first].start, end: own[last].end };
  }

  /** The marks of the sentence that `mark` is in, if a search chose it. */
  sentenceAround({ token: { sentence } }) {
    return sentence ? this.state.marks.filter((mark) => mark.token.sentence === sentence) : [];
  }

  #travel(from, to) {
    if (from.length === 0) return;
    to.push(this.state);
    this.#step = null;
    this.#show(from.pop(), "history");
  }

  #remember(state) {
    this.#past.push(state);
    const affordable = Math.floor(MOST_UNDO_CHARACTERS / (state.text.length + 1));
    this.#past = this.#past.slice(-Math.max(1, Math.min(MOST_UNDO_STEPS, affordable)));
  }

  #show(state, cause, replacement = difference(this.text, state.text)) {
    this.state = state;
    this.dispatchEvent(new CustomEvent("change", { detail: { cause, ...replacement } }));
  }
}

/**
 * The one replacement that turns `old` into `now`. Typing an "l" into "hello" could be any of three, and the
 * `cursor`, which is at the end of what was typed, tells which.
 */
export function difference(old, now, cursor = 0) {
  let tail = 0;
  const longestTail = Math.min(old.length, now.length - cursor);
  while (tail < longestTail && old[old.length - 1 - tail] === now[now.length - 1 - tail]) tail++;
  let start = 0;
  const longestHead = Math.min(old.length, now.length) - tail;
  while (start < longestHead && old[start] === now[start]) start++;
  return { start, end: old.length - tail, text: now.slice(start, now.length - tail) };
}

function moved(mark, distance) {
  return { ...mark, start: mark.start + distance, end: mark.end + distance };
}

/** As many marks as are kept, from around the one at `index`. */
function nearest(marks, index) {
  const first = Math.max(0, Math.min(index - MOST_MARKS / 2, marks.length - MOST_MARKS));
  return marks.slice(first, first + MOST_MARKS);
}
