// Whether the server is there and ready. It keeps asking, and says what is so. It fires "change" when that differs.

import { Disconnected, Refusal, hasKey, readHealth, readOffer, useKey } from "./api.js";
import { byId } from "./dom.js";
import { clearAlert, setStatus, showAlert } from "./messages.js";

const POLL_MS = { ready: 2000, waiting: 1000 };
const UNAUTHORIZED = 401;
const NO_ANSWER = "The server is not answering. Your text is still here, and you can go on typing.";

export class Connection extends EventTarget {
  /** What `readOffer` last gave. */
  offer = null;
  isReady = false;
  #needsKey = false;
  #waitingFor = null;
  #endPause = () => {};

  constructor() {
    super();
    // The dialog stays until a key is accepted, so that a second try is not typed into the story.
    byId("key-form").addEventListener("submit", (event) => {
      event.preventDefault();
      useKey(byId("key-text").value.trim());
      byId("key-text").value = "";
      byId("key-about").textContent = "Trying it…";
      this.#endPause();
    });
  }

  async watch() {
    for (;;) {
      await this.#ask();
      await new Promise((resolve) => {
        this.#endPause = resolve;
        setTimeout(resolve, this.isReady ? POLL_MS.ready : POLL_MS.waiting);
      });
    }
  }

  /** Says what went wrong with a request, and looks at once whether the server has gone or been restarted. */
  report(error, failure) {
    const cause = error instanceof Disconnected ? "the connection was lost" : error.message;
    showAlert("request", `${failure}: ${cause.replace(/\.?$/, ".")}`);
    this.#endPause();
  }

  /** For a writer who asks for text too early. If the dialog for the key was closed, this brings it back. */
  remind() {
    if (this.#needsKey) byId("key").showModal();
    else showAlert("early", "The model is not ready yet. This notice goes when it is.");
  }

  async #ask() {
    try {
      const health = await readHealth();
      if (health.status === "loading") this.#wait(`The server is ${health.message}. You can type in the meantime.`);
      else this.#accept(await readOffer());
    } catch (error) {
      if (error.status === UNAUTHORIZED) this.#askForKey();
      else if (error instanceof Refusal) this.#wait("Waiting for the server…", `The server said: ${error.message}.`);
      else this.#wait("Trying to reach the server…", NO_ANSWER);
    }
  }

  #accept(offer) {
    if (this.isReady && JSON.stringify(offer) === JSON.stringify(this.offer)) return;
    for (const subject of ["connection", "early", "request"]) clearAlert(subject);
    if (this.#needsKey) byId("key").close();
    this.#needsKey = false;
    this.offer = offer;
    this.isReady = true;
    this.dispatchEvent(new Event("change"));
  }

  #wait(status, alert = null) {
    if (status === this.#waitingFor && !this.isReady) return; // An alert that was dismissed stays away.
    this.#waitingFor = status;
    setStatus(status);
    if (alert) showAlert("connection", alert);
    else clearAlert("connection");
    this.isReady = false;
    this.dispatchEvent(new Event("change"));
  }

  #askForKey() {
    this.#wait("Waiting for the API key…");
    byId("key-about").textContent = hasKey()
      ? "That key was not accepted."
      : "It is the one that the server was started with. This tab keeps it until it is closed.";
    if (!this.#needsKey) byId("key").showModal();
    this.#needsKey = true;
  }
}
