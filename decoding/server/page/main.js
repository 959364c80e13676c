// Makes the page's parts, and ties the buttons and keys to them.

import { Alternatives } from "./alternatives.js";
import { Choices } from "./choices.js";
import { showCommand } from "./command.js";
import { Connection } from "./connection.js";
import { byId, setEnabled } from "./dom.js";
import { Editor } from "./editor.js";
import { Keeper } from "./keeper.js";
import { bindKeys, keyFor } from "./keys.js";
import { Library } from "./library.js";
import { setStatus } from "./messages.js";
import { Panel } from "./panel.js";
import { Story } from "./story.js";
import { Writer } from "./writer.js";

const connection = new Connection();
const story = new Story();
const panel = new Panel();
const editor = new Editor(story);
const keeper = new Keeper({ story, panel });
const library = new Library({ story, editor, keeper, connection });
const writer = new Writer({ story, editor, panel, connection });
const choices = new Choices({ story, editor, writer, connection });
const alternatives = new Alternatives({ story, editor, regrow: withModel((...picked) => writer.regrow(...picked)) });

// By the id of the button, where there is one.
const actions = {
  write: withModel(() => writer.write()),
  three: withModel(() => choices.offerThree()),
  compare: withModel(() => choices.compare()),
  retry: withModel(() => writer.retry()),
  stop,
  alternatives: () => {
    writer.stop();
    alternatives.openAtCursor();
  },
  undo: () => story.undo(),
  redo: () => story.redo(),
  "save-file": () => library.saveFile(),
  "show-stories": () => library.show(),
  "show-help": () => byId("help").showModal(),
  "show-panel": () => showPanel(!document.body.classList.contains("panel-open")),
  "show-command": showSettingsAsCommand,
};

function stop() {
  writer.stop();
  choices.close();
  alternatives.close();
}

/** An action that asks the model for text. It ends whatever was asked before. */
function withModel(action) {
  return (...given) => {
    if (!connection.isReady) return connection.remind();
    stop();
    showPanel(false);
    action(...given);
  };
}

function showPanel(isShown) {
  document.body.classList.toggle("panel-open", isShown);
  byId("show-panel").setAttribute("aria-expanded", isShown);
  byId("show-panel").textContent = isShown ? "Story" : "Steering";
}

function showSettingsAsCommand() {
  if (!connection.offer) return connection.remind();
  const { latest } = story.state;
  const request = writer.requestAt(latest ?? writer.placeAtCursor(), latest?.seed);
  const about = latest
    ? "These settings, with the last passage's seed and the text before it."
    : "These settings, with the text before the cursor.";
  showCommand(request, connection.offer, `${about} It is for bash, zsh or a shell like them.`);
}

function showButtons() {
  byId("write-label").textContent = writer.isWriting ? "Stop" : "Write";
  byId("write-key").textContent = keyFor(writer.isWriting ? "stop" : "write");
  for (const id of ["write", "three", "compare"]) setEnabled(byId(id), connection.isReady);
  setEnabled(byId("retry"), connection.isReady && story.state.latest !== null);
  setEnabled(byId("undo"), story.canUndo);
  setEnabled(byId("redo"), story.canRedo);
}

function showConnection() {
  if (!connection.isReady) return;
  byId("model-name").textContent = connection.offer.model;
  panel.showOffer(connection.offer);
  const byKey = `Press ${keyFor("write")}, and the model writes on from the cursor.`;
  const byTouch = "Tap Write to go on from the cursor.";
  setStatus(`Ready. ${matchMedia("(pointer: coarse)").matches ? byTouch : byKey}`);
}

const clicks = { ...actions, write: () => (writer.isWriting ? stop() : actions.write()) };
for (const [id, action] of Object.entries(clicks)) {
  if (byId(id)?.matches("button")) byId(id).addEventListener("click", () => action());
}
bindKeys(actions);
editor.area.addEventListener("click", (event) => panel.settings.tinted && alternatives.openAtClick(event));
connection.addEventListener("change", showConnection);
for (const part of [connection, story, writer]) part.addEventListener("change", showButtons);

keeper.resume();
editor.focus();
connection.establish();
