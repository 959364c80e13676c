// One continuation as it arrives from the server. It fires "token" for each token, and then "end".

import { complete } from "./api.js";

export class Passage extends EventTarget {
  /** Each is { text, spelled, push, chance, others }. `others` lists the likeliest tokens with their chances. */
  tokens = [];
  /** How many a search has chosen. Each one's tokens share a `sentence`, and its first has those that were `rejected`. */
  sentences = 0;
  hasEnded = false;
  wasStopped = false;
  error = null;
  request = null;
  #stopper = new AbortController();

  /** `request` may be a promise of one. With null, the passage ends at once. */
  constructor(request) {
    super();
    this.#receive(request);
  }

  get text() {
    return this.tokens.map((token) => token.text).join("");
  }

  /** What the model is doing, once some of the passage has come. */
  get activity() {
    return this.request.search ? `Choosing sentence ${this.sentences + 1}…` : "Writing…";
  }

  stop() {
    if (this.hasEnded) return;
    this.wasStopped = true;
    this.#stopper.abort();
    this.#end();
  }

  async #receive(request) {
    try {
      this.request = await request;
      for await (const chunk of this.request ? complete(this.request, this.#stopper.signal) : []) {
        if (this.hasEnded) return;
        if (chunk.text) this.tokens.push(tokenIn(chunk));
        if (chunk.rejected) this.#endSentence(chunk.rejected);
        if (chunk.text) this.dispatchEvent(new Event("token"));
      }
    } catch (error) {
      if (this.hasEnded) return;
      this.error = error;
    }
    this.#end();
  }

  #endSentence(rejected) {
    const own = this.tokens.filter((token) => !token.sentence);
    if (own.length === 0) return;
    const id = Math.random();
    for (const token of own) token.sentence = id;
    own[0].rejected = [...new Set(rejected.map(asTyped))].filter((other) => other.trim());
    this.sentences++;
  }

  #end() {
    if (this.hasEnded) return;
    this.hasEnded = true;
    this.dispatchEvent(new Event("end"));
  }
}

function tokenIn({ text, logprobs }) {
  const token = { text: asTyped(text), spelled: text, push: logprobs?.pushes[0] ?? 0, chance: null, others: [] };
  // After a prompt that ends in a space, the token is spelled with that space. Any other difference means that
  // the token is only part of a character, and no other token could simply take its place.
  const spelled = logprobs?.tokens[0];
  if (!spelled?.endsWith(text)) return token;

  const others = Object.entries(logprobs.top_logprobs[0])
    .filter(([other]) => !/^bytes:|^<\|.*\|>$|^$|(?!\n)\p{Cc}/u.test(other))
    .sort(([, one], [, another]) => another - one)
    .map(([other, logProb]) => [other, chanceOf(logProb)]);
  return { ...token, spelled, chance: chanceOf(logprobs.token_logprobs[0]), others };
}

/** A model can write any byte, but a text area turns a carriage return into a line end, and shows no others. */
function asTyped(text) {
  return text.replaceAll("\r", "\n").replace(/(?![\n\t])\p{Cc}/gu, "\ufffd");
}

function chanceOf(logProb) {
  return Number(Math.exp(logProb).toPrecision(3));
}
