// Sends typing to the story. A button that kept the focus would be pressed again by every space.

import { isField } from "./dom.js";

export function keepTypingInStory(editor) {
  // Before the button's own action, which may move the focus on. A dialog that it opens gives the focus back here.
  const leaveButton = ({ target, detail: clicks }) => {
    if (clicks === 0 || !target.closest("button") || target.closest("dialog")) return;
    document.activeElement.blur();
    editor.focus();
  };
  document.addEventListener("click", leaveButton, { capture: true });

  // After a click in a dialog, Chromium gives the story its focus back but no cursor, and drops every key.
  const restoreCursor = () => {
    if (document.activeElement !== editor.area) return;
    editor.area.blur();
    editor.focus();
  };
  for (const dialog of document.querySelectorAll("dialog")) {
    new MutationObserver(restoreCursor).observe(dialog, { attributeFilter: ["open"] });
  }

  // The browser types the key wherever the focus is once this is over.
  document.addEventListener("keydown", (event) => {
    const isCharacter = [...(event.key ?? "")].length === 1 && !event.ctrlKey && !event.metaKey;
    if (!isCharacter || event.defaultPrevented || document.querySelector("dialog[open]")) return;
    const takesCharacters = isField(event.target) && !["range", "checkbox"].includes(event.target.type);
    const isPressed = event.key === " " && event.target.matches("button:not(.card), summary, [type=checkbox]");
    if (!takesCharacters && !isPressed) editor.area.focus({ preventScroll: true });
  });
}
