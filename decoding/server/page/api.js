// The server's routes. docs/serving.md describes them.

const KEY = "gpt-keras/api-key";
const PATIENCE_MS = 5000; // A server that is frozen keeps its connections open, and never answers.

/** The server did not answer, or stopped in the middle of an answer. */
export class Disconnected extends Error {}

export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

let apiKey = "";
try {
  apiKey = sessionStorage.getItem(KEY) ?? "";
} catch {
  // The browser forbids storage, so the key lasts until a reload.
}

export const hasKey = () => apiKey !== "";

export function useKey(key) {
  apiKey = key;
  try {
    sessionStorage.setItem(KEY, key);
  } catch {
    // As above.
  }
}

export const readHealth = async () => (await overNetwork(fetch("health", { signal: impatient() }))).json();

/** The model's name, its word lists, heads and controls, and the server's limits. */
export const readOffer = async () => (await send("v1/steering", { signal: impatient() })).json();

/** What the model would read of a prompt, a note and a list of entries. */
export const readContext = async (body) => overNetwork((await post("v1/context", body)).json());

/** A file's text, whatever its encoding, and any notices about how it was read. */
export async function decodeFile(file) {
  const response = await send(`v1/text?name=${encodeURIComponent(file.name)}`, {
    method: "POST",
    headers: { "Content-Type": "application/octet-stream" },
    body: await file.arrayBuffer(),
  });
  return overNetwork(response.json());
}

/** Yields each choice's chunks of a streamed completion. */
export async function* complete(request, signal) {
  const response = await post("v1/completions", { ...request, stream: true }, signal);
  for await (const line of linesOf(response)) {
    if (!line.startsWith("data:")) continue;
    const data = line.slice("data:".length).trim();
    if (data === "[DONE]") return;
    const event = JSON.parse(data);
    if (event.error) throw new Refusal(event.error.message, 500);
    yield* event.choices;
  }
  throw new Disconnected();
}

function post(route, body, signal) {
  const headers = { "Content-Type": "application/json" };
  return send(route, { method: "POST", headers, body: JSON.stringify(body), signal });
}

function impatient() {
  return AbortSignal.timeout(PATIENCE_MS);
}

async function send(route, { headers, ...options } = {}) {
  const authorization = apiKey ? { Authorization: `Bearer ${apiKey}` } : {};
  const response = await overNetwork(fetch(route, { ...options, headers: { ...headers, ...authorization } }));
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw new Refusal(body?.error?.message ?? `the server answered ${response.status}`, response.status);
}

async function* linesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { value, done } = await overNetwork(reader.read());
    if (done) return;
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    yield* lines;
  }
}

function overNetwork(promise) {
  return promise.catch(() => Promise.reject(new Disconnected()));
}
