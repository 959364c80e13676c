// What the page says: a line of status, and alerts that stay until they are dismissed or no longer true.

import { button, byId, make } from "./dom.js";

const alerts = new Map();

export function setStatus(text) {
  // A screen reader would say the same words again.
  if (byId("status").textContent !== text) byId("status").textContent = text;
}

/** The share of a passage that has come. At 0 the bar only shows that work is going on, and null takes it away. */
export function setProgress(share) {
  byId("progress").hidden = share === null;
  if (share) byId("progress").value = share;
  else byId("progress").removeAttribute("value");
}

/** For screen readers alone, which do not notice text that a script adds to a text area. */
export function speak(text) {
  byId("spoken").textContent = text;
}

/** A subject, such as "storage", has one alert at most. */
export function showAlert(subject, text) {
  if (alerts.get(subject)?.firstChild.textContent === text) return;
  clearAlert(subject);
  const dismiss = button({ class: "quiet" }, () => clearAlert(subject), "Dismiss");
  alerts.set(subject, make("div", {}, make("p", {}, text), dismiss));
  byId("alerts").append(alerts.get(subject));
}

export function clearAlert(subject) {
  alerts.get(subject)?.remove();
  alerts.delete(subject);
}
