// Reading the files that a writer picks or drops, and saving others.

import { decodeFile } from "./api.js";
import { byId, make } from "./dom.js";
import { setStatus } from "./messages.js";

const MOST_BYTES = 20_000_000;

/** Gives { text, notices }. Unicode is read here, unchanged but for its line ends. The server guesses the rest. */
export async function readFile(file, connection) {
  if (file.size > MOST_BYTES) throw new Error(`it has over ${MOST_BYTES.toLocaleString("en")} bytes`);
  const text = asUnicode(new Uint8Array(await file.arrayBuffer()));
  if (text !== null) return { text: text.replace(/\r\n?/g, "\n"), notices: [] };
  if (!connection.isReady) throw new Error("it is not UTF-8, and the server is not ready to read it");
  if (file.size > connection.offer.limits.body_bytes) throw new Error("a file this large must be text in UTF-8");
  return decodeFile(file);
}

export function saveFile(name, text, type) {
  const url = URL.createObjectURL(new Blob([text], { type: `${type};charset=utf-8` }));
  make("a", { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
  setStatus(`${name} went to your downloads.`);
}

/** A button that asks for a file, through a hidden input. */
export function pickFileWith(buttonId, inputId, use) {
  byId(buttonId).addEventListener("click", () => byId(inputId).click());
  byId(inputId).addEventListener("change", ({ target }) => {
    if (target.files.length > 0) use(target.files[0]);
    target.value = ""; // So that the same file can be chosen again.
  });
}

/** Left to itself, a browser would leave the page to show a file that is dropped on it. */
export function takeDroppedFiles(use) {
  const hasFile = (event) => event.dataTransfer.types.includes("Files");
  document.addEventListener("dragover", (event) => hasFile(event) && event.preventDefault());
  document.addEventListener("drop", (event) => {
    if (!hasFile(event)) return;
    event.preventDefault();
    use(event.dataTransfer.files[0]);
  });
}

function asUnicode(bytes) {
  const encoding = { "255,254": "utf-16le", "254,255": "utf-16be" }[bytes.slice(0, 2).join()] ?? "utf-8";
  try {
    const text = new TextDecoder(encoding, { fatal: true }).decode(bytes);
    return text.includes("\0") || text.startsWith("{\\rtf") ? null : text;
  } catch {
    return null;
  }
}
