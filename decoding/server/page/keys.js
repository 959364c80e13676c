// The keyboard. Tab is never taken, so it always moves on to the next control.

import { byId, make } from "./dom.js";

const IS_APPLE = /Mac|iPhone|iPad/.test(navigator.platform);

// "Ctrl" stands for Cmd too. An action that has a button has that button's id for its name.
const KEYS = {
  write: { meaning: "Write at the cursor", keys: ["Ctrl+Enter", "F2"] },
  three: {
    meaning: "Offer three continuations, or rewrite the selection; 1, 2 or 3 picks one",
    keys: ["Ctrl+Shift+Enter", "F4"],
  },
  compare: { meaning: "Compare steered and unsteered", keys: ["Alt+Shift+Enter"] },
  retry: { meaning: "Write the last passage again", keys: ["Alt+Enter"] },
  stop: { meaning: "Stop, or close", keys: ["Escape"] },
  alternatives: { meaning: "Other words and sentences for those at the cursor", keys: ["Ctrl+/", "F8"] },
  undo: { meaning: "Undo", keys: ["Ctrl+Z"] },
  redo: { meaning: "Redo", keys: ["Ctrl+Shift+Z", "Ctrl+Y"] },
  "save-file": { meaning: "Save as a text file", keys: ["Ctrl+S"] },
};

export function keyFor(action) {
  return asOnKeyboard(KEYS[action].keys[0]);
}

export function bindKeys(actions) {
  for (const [action, { meaning, keys }] of Object.entries(KEYS)) {
    const listed = keys.map(asOnKeyboard).join(" or ");
    byId("key-list").append(make("dt", {}, meaning), make("dd", {}, listed));
    if (byId(action)?.matches("button")) byId(action).title = `${meaning} (${listed})`;
  }

  document.addEventListener("keydown", (event) => {
    const action = Object.keys(KEYS).find((name) => KEYS[name].keys.includes(nameOf(event)));
    const isHistory = action === "undo" || action === "redo";
    if (!action || event.isComposing || (document.querySelector("dialog[open]") && !isHistory)) return;
    event.preventDefault();
    // Holding undo down goes back and back, but holding "write" down must not ask again and again.
    if (!event.repeat || isHistory) actions[action]();
  });
  // Undo and Redo in the browser's menus.
  document.addEventListener("beforeinput", (event) => {
    if (!event.inputType.startsWith("history")) return;
    event.preventDefault();
    actions[event.inputType === "historyUndo" ? "undo" : "redo"]();
  });
}

function nameOf(event) {
  let key = event.key?.length === 1 ? event.key.toUpperCase() : event.key;
  // On a Russian keyboard, say, undo is on the key where Z would be.
  if (/^\P{ASCII}$/u.test(key)) key = event.code.replace("Key", "");
  const hasCtrl = event.ctrlKey || event.metaKey;
  const hasShift = event.shiftKey && key !== "/"; // Many keyboards need Shift for a slash.
  return [hasCtrl && "Ctrl", event.altKey && "Alt", hasShift && "Shift", key].filter(Boolean).join("+");
}

function asOnKeyboard(name) {
  const short = name.replace("Escape", "Esc");
  return IS_APPLE ? short.replace("Ctrl", "Cmd").replace("Alt", "Option") : short;
}
