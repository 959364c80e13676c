// Stories in the browser's localStorage.
//
// "gpt-keras/story/ID" holds { version, revision, changed, title, text, settings } as JSON. `revision` is new at
// each save, and `changed` is its time. "gpt-keras/marks/ID" holds { revision, marks }: the tints and alternatives
// for that revision. They take far more room than the text, and are given up when room runs out.

const VERSION = 1;
const STORY = "gpt-keras/story/";
const MARKS = "gpt-keras/marks/";
const OPEN = "gpt-keras/open";

export const newId = () => `${Date.now().toString(36)}-${Math.random().toString(36).slice(2)}`;

/** The latest first. Any that cannot be read, such as one from a later version, is left as it is. */
export function listStories() {
  const ids = keysUnder(STORY).map((key) => key.slice(STORY.length));
  const stories = ids.map(readStory).filter(Boolean);
  return { stories: stories.sort((one, other) => other.changed - one.changed), unread: ids.length - stories.length };
}

export function readStory(id) {
  const story = read(STORY + id);
  return story?.version === VERSION && typeof story.text === "string" ? { ...story, id } : null;
}

export function readMarks({ id, revision }) {
  const stored = read(MARKS + id);
  return stored && stored.revision === revision ? stored.marks : [];
}

/** Returns the new revision. Throws if the story does not fit, and then its last save stays. */
export function writeStory(id, { title, text, settings, marks }) {
  const revision = newId();
  const story = JSON.stringify({ version: VERSION, revision, changed: Date.now(), title, text, settings });
  if (!fits(STORY + id, story)) {
    for (const key of keysUnder(MARKS)) localStorage.removeItem(key);
    localStorage.setItem(STORY + id, story);
  }
  fits(MARKS + id, JSON.stringify({ revision, marks }));
  return revision;
}

export function deleteStory(id) {
  localStorage.removeItem(STORY + id);
  localStorage.removeItem(MARKS + id);
}

/** Each tab remembers its own story across a reload. */
export const openId = () => attempt(() => sessionStorage.getItem(OPEN));
export const setOpenId = (id) => attempt(() => sessionStorage.setItem(OPEN, id));

function read(key) {
  return attempt(() => JSON.parse(localStorage.getItem(key)));
}

function fits(key, value) {
  try {
    localStorage.setItem(key, value);
    return true;
  } catch {
    return false;
  }
}

function keysUnder(prefix) {
  return (attempt(() => Object.keys(localStorage)) ?? []).filter((key) => key.startsWith(prefix));
}

/** A browser may forbid storage altogether. The page still works then, and saving says why it cannot. */
function attempt(action) {
  try {
    return action();
  } catch {
    return null;
  }
}
