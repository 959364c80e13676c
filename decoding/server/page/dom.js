// Making elements. Strings always become text nodes, so nothing that a model or a user wrote is read as markup.

export const byId = (id) => document.getElementById(id);

/** Whether the element holds a value of its own, which keys then change. */
export const isField = (element) => element.matches("input, textarea, select");

export function make(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export function button(attributes, onClick, ...children) {
  const element = make("button", attributes, ...children);
  element.addEventListener("click", onClick);
  return element;
}

/** Unlike `disabled`, this does not throw the keyboard's focus off the button. */
export function setEnabled(element, isEnabled) {
  element.setAttribute("aria-disabled", String(!isEnabled));
}

/** Lets the arrow keys go round the buttons in a container. */
export function moveWithArrows(container) {
  const steps = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1 };
  container.addEventListener("keydown", (event) => {
    if (!(event.key in steps)) return;
    event.preventDefault();
    const buttons = [...container.querySelectorAll("button")];
    const next = buttons.indexOf(document.activeElement) + steps[event.key];
    buttons.at(next % buttons.length).focus();
  });
}
