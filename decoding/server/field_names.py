"""Which unknown fields of a request are refused.

Clients send settings that are meant for other servers' samplers, and those have to pass. A field that was
meant for us must not: a misspelt ban would let the banned word through.
"""

import difflib
import re
from collections.abc import Collection, Mapping
from typing import Any

from decoding.options import OPTIONS
from decoding.server import limits

# Our fields, and patterns for what other servers, or users, call them.
_OTHER_NAMES = {
    "ban": r"(ban|banned|bad|forbidden)_(words?|strings?|phrases?|list)|banned|forbid(den)?",
    "require": r"(required?|force)_(words?|strings?|phrases?|list)",
    "stop": r"stop(ping)?_(words?|strings?|sequences?)",
    "max_tokens": r"max_(new|output)_tokens|max_length|n(um)?_predict",
    "min_length": r"min_(new_)?tokens",
    "n": r"num_samples|num_return_sequences",
    "prompt": r"inputs?|cond_text",
    "about": r"topics?|subjects?",
    "choice": r"guided_choice",
    "regex": r"guided_regex",
    "response_format": r"guided_json|structured_outputs|schema",
}
_UNSUPPORTED = ("tools", "functions", "grammar", "guided_grammar")
# Other servers' own settings, which only look like slips.
_FOREIGN = re.compile(
    r"top_a|mode|presence_pen|frequency_pen|no_repeat_ngram_size|temperature_last"
    r"|repeat_penalty|repetition_decay|encoder_repetition_penalty|repetition_penalty_\w+"
)
_SLIP = 0.8  # How alike two names are, by difflib, if one is a slip for the other.


def check_names(body: Mapping[str, Any], known: Collection[str], is_chat: bool) -> None:
    if is_chat and body.get("prompt"):
        raise ValueError("a chat takes messages; send a prompt to /v1/completions")
    if not is_chat and body.get("messages"):
        raise ValueError("a completion takes a prompt; send messages to /v1/chat/completions")
    if len(body) > limits.FIELDS:
        raise ValueError(f"the request has {len(body):,} fields; the limit is {limits.FIELDS}")
    for name in (name for name in body if name not in known):
        if meant := _meant(name, body, known):
            raise ValueError(f"unknown field {name!r:.60}; did you mean {meant}?")
        is_library_only = name in OPTIONS and body[name] != OPTIONS[name].default
        if body[name] and (is_library_only or name in _UNSUPPORTED):
            raise ValueError(f"this server does not take {name}")


def _meant(name: str, body: Mapping[str, Any], known: Collection[str]) -> str | None:
    """The field that an unknown name stands for, if leaving it out would lose something."""
    plain = re.sub(r"(?<=[a-z])(?=[A-Z])|[- ]", "_", name).lower()
    for field, pattern in _OTHER_NAMES.items():
        if re.fullmatch(pattern, plain):  # Some clients send one value under every server's name for it.
            return field if body[name] and body[name] != body.get(field) else None
    if name in OPTIONS or _FOREIGN.fullmatch(plain):
        return None
    return next(iter(difflib.get_close_matches(plain, known, n=1, cutoff=_SLIP)), None)
