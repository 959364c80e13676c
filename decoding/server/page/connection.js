// Whether the server is there and ready. It keeps trying until it is, and says what it is waiting for.

import { Disconnected, Refusal, hasKey, readHealth, readOffer, useKey } from "./api.js";
import { byId } from "./dom.js";
import { clearAlert, setStatus, showAlert } from "./messages.js";

const POLL_MS = 1000;
const UNAUTHORIZED = 401;
const LOADING = 503;
const NO_ANSWER = "The server is not answering. Your text is still here, and you can go on typing.";

export class Connection extends EventTarget {
  /** What `readOffer` last gave. */
  offer = null;
  isReady = false;
  #isTrying = false;
  #needsKey = false;

  async establish() {
    if (this.#isTrying) return;
    this.#isTrying = true;
    this.#setReady(false);
    while (!(await this.#tryOnce())) await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    this.#isTrying = false;
    clearAlert("connection");
    clearAlert("early");
    this.#setReady(true);
  }

  /** Says what went wrong with a request, and connects again if the server has gone or been restarted. */
  report(error, failure) {
    if (error instanceof Disconnected) {
      showAlert("request", `${failure}: the connection was lost.`);
      this.establish();
    } else {
      showAlert("request", `${failure}: ${error.message.replace(/\.?$/, ".")}`);
      if ([UNAUTHORIZED, LOADING].includes(error.status)) this.establish();
    }
  }

  /** For a writer who asks for text too early. If the dialog for the key was closed, this brings it back. */
  remind() {
    if (this.#needsKey) byId("key").showModal();
    else showAlert("early", "The model is not ready yet. This notice goes when it is.");
  }

  async #tryOnce() {
    try {
      const health = await readHealth();
      if (health.status === "loading") {
        clearAlert("connection");
        setStatus(`The server is ${health.message}. You can type in the meantime.`);
        return false;
      }
      this.offer = await readOffer();
      return true;
    } catch (error) {
      if (error.status === UNAUTHORIZED) {
        setStatus("Waiting for the API key…");
        this.#needsKey = true;
        await askForKey();
        this.#needsKey = false;
      } else if (error instanceof Refusal) {
        showAlert("connection", `The server refused this page: ${error.message}`);
      } else {
        clearAlert("request");
        showAlert("connection", NO_ANSWER);
        setStatus("Trying to reach the server…");
      }
      return false;
    }
  }

  #setReady(isReady) {
    this.isReady = isReady;
    this.dispatchEvent(new Event("change"));
  }
}

function askForKey() {
  byId("key-about").textContent = hasKey()
    ? "That key was not accepted."
    : "It is the one that the server was started with. This tab keeps it until it is closed.";
  byId("key-text").value = "";
  byId("key").showModal();
  return new Promise((resolve) => {
    byId("key-form").onsubmit = () => {
      useKey(byId("key-text").value.trim());
      resolve();
    };
  });
}
