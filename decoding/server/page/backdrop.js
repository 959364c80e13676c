// The copy of the story that lies behind the text area. A text area can neither tint a word nor say where one is.

import { byId, make } from "./dom.js";
import { tinted } from "./tints.js";

export class Backdrop {
  #element = byId("backdrop");
  #paragraphs = [];

  /** Only paragraphs that differ are made anew, so that a long story stays quick to type in. */
  draw({ text, marks }) {
    const old = this.#paragraphs;
    const now = paragraphsOf(text, marks);
    const shorter = Math.min(old.length, now.length);
    let head = 0;
    while (head < shorter && looksAlike(old[head], now[head])) head++;
    let tail = 0;
    while (head + tail < shorter && looksAlike(old.at(-1 - tail), now.at(-1 - tail))) tail++;

    const elements = this.#element.children;
    for (let index = old.length - tail - 1; index >= head; index--) elements[index].remove();
    const fresh = document.createDocumentFragment();
    for (const paragraph of now.slice(head, now.length - tail)) fresh.append(drawn(paragraph));
    this.#element.insertBefore(fresh, elements[head] ?? null);
    this.#paragraphs = now;
  }

  /** Shades the text from `start` to `end`, and no other. */
  shade(start, end) {
    CSS.highlights.delete("rewritten");
    if (start >= end) return;
    const [{ range }, { range: last }] = [this.locate(start), this.locate(end - 1)];
    range.setEnd(last.endContainer, last.endOffset);
    CSS.highlights.set("rewritten", new Highlight(range));
  }

  /** The element that holds the character at `position`, and that character's range and place on the screen. */
  locate(position) {
    const index = this.#paragraphs.findLastIndex((paragraph) => paragraph.start <= position);
    const paragraph = this.#element.children[index];
    const nodes = document.createTreeWalker(paragraph, NodeFilter.SHOW_TEXT);
    let offset = position - this.#paragraphs[index].start;
    while (nodes.nextNode() && offset >= nodes.currentNode.length) offset -= nodes.currentNode.length;

    const range = new Range();
    range.setStart(nodes.currentNode, offset);
    range.setEnd(nodes.currentNode, offset + 1);
    return { element: nodes.currentNode.parentElement, range, box: range.getBoundingClientRect() };
  }
}

/** Each with the parts of the marks that lie in it, counted from its own start. */
function paragraphsOf(text, marks) {
  let start = 0;
  let firstMark = 0;
  return text.split("\n").map((line) => {
    const paragraph = { start, text: line, spans: [] };
    const end = start + line.length;
    while (marks[firstMark]?.end <= start) firstMark++;
    for (let index = firstMark; marks[index]?.start < end; index++) {
      const mark = marks[index];
      const from = Math.max(mark.start, start) - start;
      paragraph.spans.push({ from, to: Math.min(mark.end, end) - start, push: mark.token.push });
    }
    start = end + 1;
    return paragraph;
  });
}

function looksAlike(one, other) {
  return one.text === other.text && JSON.stringify(one.spans) === JSON.stringify(other.spans);
}

function drawn({ text, spans }) {
  const element = make("p");
  let position = 0;
  for (const { from, to, push } of spans) {
    element.append(text.slice(position, from), ...tinted(text.slice(from, to), push));
    position = to;
  }
  // The line break gives an empty paragraph its height, and a cursor at the end something to stand on.
  element.append(`${text.slice(position)}\n`);
  return element;
}
