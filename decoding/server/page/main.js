// Makes the page's parts, and ties the buttons and keys to them.

import { Alternatives } from "./alternatives.js";
import { Choices } from "./choices.js";
import { showCommand } from "./command.js";
import { Connection } from "./connection.js";
import { byId, isField, setEnabled } from "./dom.js";
import { Editor } from "./editor.js";
import { keepEndingInView } from "./ending.js";
import { FieldUndo } from "./field-undo.js";
import { takeDroppedFiles } from "./files.js";
import { keepTypingInStory } from "./focus.js";
import { Keeper } from "./keeper.js";
import { bindKeys, keyFor } from "./keys.js";
import { Library } from "./library.js";
import { setStatus } from "./messages.js";
import { Panel } from "./panel.js";
import { People } from "./people.js";
import { showReading } from "./reading.js";
import { contextFor, draftFor } from "./request.js";
import { Story } from "./story.js";
import { Writer } from "./writer.js";

const connection = new Connection();
const story = new Story();
const panel = new Panel();
const editor = new Editor(story);
const fieldUndo = new FieldUndo(story);
const keeper = new Keeper({ story, panel });
const library = new Library({ story, editor, keeper, connection });
const people = new People({ panel, keeper, connection });
const writer = new Writer({ story, editor, panel, connection });
const choices = new Choices({ story, editor, panel, writer, connection });
const alternatives = new Alternatives({
  story,
  editor,
  allows: (...other) => writer.allows(...other),
  regrow: withModel((...picked) => writer.regrow(...picked)),
  swapSentence: withModel((...picked) => writer.swapSentence(...picked)),
});

// By the id of the button, where there is one.
const actions = {
  write: withModel(() => writer.write()),
  three: withModel(() => choices.offerThree()),
  compare: withModel(() => choices.compare()),
  retry,
  stop,
  alternatives: () => {
    writer.stop();
    alternatives.openAtCursor();
  },
  undo: () => travel("undo"),
  redo: () => travel("redo"),
  "save-file": () => library.saveFile(),
  "show-stories": () => library.show(),
  "show-help": () => byId("help").showModal(),
  "show-panel": () => showPanel(!document.body.classList.contains("panel-open")),
  "show-people": () => people.show(),
  "show-reading": withOffer(showWhatIsRead, "What the model reads is not known"),
  "show-command": withOffer(showSettingsAsCommand, "There is no command"),
};

function stop() {
  writer.stop();
  choices.close();
  alternatives.close();
}

function retry() {
  if (!connection.isReady) connection.remind();
  else if (choices.isOpen) choices.retry();
  else withModel(() => writer.retry())();
}

/** Undo and redo act on the field that has the focus, or else on the story if that is in reach. */
function travel(direction) {
  const focused = document.activeElement;
  if (isField(focused) && focused !== editor.area) fieldUndo[direction](focused);
  else if (!document.querySelector("dialog[open]")) story[direction]();
}

/** An action that asks the model for text. It ends whatever was asked before. */
function withModel(action) {
  return (...given) => {
    if (!connection.isReady) {
      story.expect(null);
      return connection.remind();
    }
    stop();
    showPanel(false);
    action(...given);
  };
}

/** An action that needs to know the server's model and limits. */
function withOffer(action, failure) {
  return () => (connection.offer ? action().catch((error) => connection.report(error, failure)) : connection.remind());
}

function showPanel(isShown) {
  document.body.classList.toggle("panel-open", isShown);
  byId("show-panel").setAttribute("aria-expanded", isShown);
  byId("show-panel").textContent = isShown ? "Story" : "Steering";
}

async function showWhatIsRead() {
  const place = writer.placeAtCursor();
  const textBefore = story.text.slice(0, place.start);
  const { request, entries } = draftFor(panel.settings, story.text, place, null, connection.offer.limits);
  showReading(textBefore, request, await contextFor(request, entries));
}

async function showSettingsAsCommand() {
  const last = story.state.latest?.request;
  const request = last ?? (await writer.requestAt(writer.placeAtCursor()));
  const about = last ? "It writes the last passage again." : "It has these settings, and the text before the cursor.";
  showCommand(request, connection.offer, `${about} It is for bash, zsh or a shell like them.`);
}

function showButtons() {
  byId("write-label").textContent = writer.isWriting ? "Stop" : "Write";
  byId("write-key").textContent = keyFor(writer.isWriting ? "stop" : "write");
  for (const id of ["write", "three", "compare"]) setEnabled(byId(id), connection.isReady);
  setEnabled(byId("retry"), connection.isReady && (choices.isOpen || story.state.latest !== null));
  setEnabled(byId("undo"), story.canUndo);
  setEnabled(byId("redo"), story.canRedo);
}

function showSelection() {
  const { selectionStart: start, selectionEnd: end } = editor.area;
  byId("three").classList.toggle("rewrites", story.text.slice(start, end).trim() !== "");
}

function showConnection() {
  if (!connection.isReady) return;
  byId("model-name").textContent = connection.offer.model;
  panel.showOffer(connection.offer);
  const byKey = `Press ${keyFor("write")}, and the model writes on from the cursor.`;
  const byTouch = "Tap Write to go on from the cursor.";
  if (!writer.isWriting) setStatus(`Ready. ${matchMedia("(pointer: coarse)").matches ? byTouch : byKey}`);
}

const clicks = {
  ...actions,
  write: () => (writer.isWriting ? stop() : actions.write()),
  undo: () => story.undo(),
  redo: () => story.redo(),
};
for (const [id, action] of Object.entries(clicks)) {
  if (byId(id)?.matches("button")) byId(id).addEventListener("click", () => action());
}
bindKeys(actions);
keepTypingInStory(editor);
keepEndingInView({ story, editor, panel });
document.addEventListener("selectionchange", showSelection);
takeDroppedFiles((file) => (/\.json$/i.test(file.name) ? people.import(file) : library.openFile(file)));
editor.area.addEventListener("click", (event) => panel.settings.tinted && alternatives.openAtClick(event));
// The last passage's request no longer stands for the settings.
panel.addEventListener("change", () => story.expect(story.state.latest?.place ?? null));
connection.addEventListener("change", showConnection);
for (const part of [connection, story, writer, choices]) part.addEventListener("change", showButtons);

keeper.resume();
editor.focus();
connection.watch();
