// A request as a `gpt-keras generate` command, for a POSIX shell.

import { byId } from "./dom.js";

export async function showCommand(request, offer, about) {
  const command = commandFor(request, offer);
  byId("command-about").textContent = about;
  byId("command-text").value = command;
  byId("command-copied").textContent = "";
  byId("command").showModal();
  // The focus would show its end, and the settings are at its start.
  byId("command-text").setSelectionRange(0, 0);
  byId("command-text").scrollTop = 0;
  try {
    await navigator.clipboard.writeText(command);
    byId("command-copied").textContent = "Copied.";
  } catch {
    // Browsers lend the clipboard only to pages on this machine or on HTTPS.
    byId("command-text").select();
    byId("command-copied").textContent = "It is selected, ready for you to copy.";
  }
}

function commandFor(request, { model, quantize, files }) {
  const described = (name) => (request[name] ?? []).map((goal) => flag(name, `${goal.text}:${goal.weight}`));
  const named = (name, goal, paths) => {
    const nameOrPath = Object.hasOwn(paths, goal.name) ? paths[goal.name] : goal.name;
    return flag(name, `${nameOrPath}:${goal.weight}`);
  };
  const lines = [
    ["gpt-keras generate", flag("model", model), flag("quantize", quantize)],
    [...described("about"), ...described("tone")],
    (request.bag_of_words ?? []).map((goal) => named("bag_of_words", goal, files.bags)),
    (request.discrim ?? []).flatMap((goal) => [
      named("discrim", goal, files.heads),
      flag("class_label", goal.class_label),
    ]),
    (request.control ?? []).map((goal) => named("control", goal, files.controls)),
    ["require", "ban"].flatMap((name) => request[name].map((phrase) => flag(name, asPhrase(phrase)))),
    [flag("length", request.max_tokens), request.whole_sentences && "--whole_sentences", flag("seed", request.seed)],
    ["temperature", "top_p", "repetition_penalty"].map((name) => flag(name, request[name])),
    ["search", "sentences"].map((name) => flag(name, request[name])),
    [flag("note", request.note)],
    [flag("suffix", request.suffix)],
    [flag("prompt", request.prompt)],
  ];
  return lines
    .map((words) => words.filter(Boolean).join(" "))
    .filter(Boolean)
    .join(" \\\n  ");
}

/** A value that begins with a dash would pass for another flag, unless an equals sign ties it to its own. */
function flag(name, value) {
  const text = String(value ?? "");
  if (text === "") return "";
  return `--${name}${text.startsWith("-") ? "=" : " "}${quoted(text)}`;
}

/** Inside single quotes a shell reads nothing but the closing one. A terminal would obey control characters. */
function quoted(text) {
  if (/^[\w.,:/-]+$/.test(text)) return text;
  return `'${text.replace(/(?![\n\t])\p{Cc}/gu, "").replaceAll("'", "'\\''")}'`;
}

/** The command takes "notes.txt" for a file and drops "--". A space at the end stops both, and is then ignored. */
function asPhrase(phrase) {
  return /[./\\]|^--$/.test(phrase) ? `${phrase} ` : phrase;
}
