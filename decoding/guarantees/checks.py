"""What can be refused before a model is loaded. Nothing here needs TensorFlow."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from gpt_keras_common.checks import suggestion
from gpt_keras_common.lists import read_phrases
from gpt_keras_common.phrases import PhraseSet, whole_words

if TYPE_CHECKING:
    from decoding.settings import Settings

MAX_BANNED = 5000
MAX_REQUIRED = 32
MAX_ALTERNATIVES = 16
MAX_PHRASE_CHARACTERS = 100
MAX_CHOICES = 256
MAX_CHOICE_CHARACTERS = 1000


def phrases(name: str, given: object) -> tuple[str, ...]:
    """The distinct phrases of "ban" or "require". A string is a phrase, and a path is a file of them."""
    items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    typed: list[str] = []
    for item in items:
        if not isinstance(item, str | os.PathLike):
            raise ValueError(f"{name} must be a string or a list of strings, got {item!r:.60}")
        typed += [item] if isinstance(item, str) else read_phrases(item)
    found = tuple(dict.fromkeys(phrase.strip(" ") for phrase in typed))
    limit = MAX_BANNED if name == "ban" else MAX_REQUIRED
    if len(found) > limit:
        raise ValueError(f"{name} has {len(found):,} phrases; the limit is {limit:,}")
    for phrase in found:
        for alternative in [phrase] if name == "ban" else alternatives(phrase):
            _check_phrase(name, alternative, phrase)
    return found


def alternatives(required: str) -> list[str]:
    r"""The phrases of "run|ran|running", any one of which will do. A bar in a phrase is written \|."""
    parts = re.split(r"(?<!\\)\|", required)
    if len(parts) > MAX_ALTERNATIVES:
        raise ValueError(f"{required!r:.60} has {len(parts):,} alternatives; the limit is {MAX_ALTERNATIVES}")
    return [part.replace("\\|", "|").strip(" ") for part in parts]


def needed_phrases(settings: "Settings") -> list[list[str]]:
    """The alternatives of each required phrase, unless the text is sure to get it as part of another."""
    needed = [alternatives(phrase) for phrase in settings.require]
    for choices in list(needed):
        pattern = whole_words(choices)
        if any(all(map(pattern.search, other)) for other in needed if other is not choices):
            needed.remove(choices)
    return needed


def check_guarantees(settings: "Settings") -> None:
    """Refuse what contradicts itself. Counting tokens needs the model: see `required.check_fit`."""
    length, needed = settings.length, needed_phrases(settings)
    keys = _check_structure(settings)
    if settings.min_length > length:
        raise ValueError(f"min_length is {settings.min_length}, which is more than length, {length}")
    if settings.beams > 1 and (needed or settings.whole_sentences or settings.sentences):
        raise ValueError(
            "beam search takes neither require, sentences nor whole_sentences; sample or decode greedily"
        )
    if (words := sum(min(len(phrase.split()) for phrase in choices) for choices in needed)) > length:
        raise ValueError(f"the required phrases have {words} words, and length is {length} tokens")

    written = {phrase: f"the required phrase {phrase!r}" for choices in needed for phrase in choices}
    for phrase, what in written.items():
        if stop := next((stop for stop in settings.stop if stop in f" {phrase}"), None):
            raise ValueError(f"{what} holds the stop string {stop!r}")
    if settings.suffix and length < 2:
        raise ValueError("a passage that leads into a suffix needs a length of 2 or more")
    if settings.ends_with_a_sentence:
        written["."] = "a whole sentence's full stop"
        if "." in settings.stop:
            raise ValueError(f"{written['.']} holds the stop string '.'")
    written |= {answer: f"the choice {answer!r:.60}" for answer in settings.choice}
    written |= {name: f"the schema's key {name!r:.60}" for name in keys}
    banned = PhraseSet(settings.ban if written else ())
    for phrase, what in written.items():
        if span := banned.find(phrase):
            raise ValueError(f"{what} holds {phrase[slice(*span)]!r}, which is banned")


def _check_structure(settings: "Settings") -> list[str]:
    """Check a schema, a pattern or choices, and give the keys that the schema names."""
    kinds = {"json_schema": settings.json_schema, "regex": settings.regex, "choice": settings.choice or None}
    given = [name for name, value in kinds.items() if value is not None]
    if settings.steer_fields and given != ["json_schema"]:
        raise ValueError("steer_fields names fields of a json_schema, so it needs one")
    if not given:
        return []
    if len(given) > 1:
        raise ValueError(f"give {given[0]} or {given[1]}, not both")
    for name in ("stop", "min_length", "whole_sentences", "sentences", "suffix"):
        if getattr(settings, name):
            raise ValueError(f"{given[0]} decides where the text ends, so it takes no {name}")
    if settings.choice and (settings.logit_bias or settings.logits_processor):
        raise ValueError("choice weighs whole answers, so it takes no logit_bias or logits_processor")
    if settings.require and settings.json_schema is None:
        raise ValueError(f"require acts on free text, so {given[0]} takes none; put the phrase into that")

    from decoding.guarantees import grammar  # llguidance would slow the start of every command.

    if settings.json_schema is not None:
        grammar.check_schema(settings.json_schema)
    if settings.regex is not None:
        grammar.check_pattern(settings.regex)
    _check_choices(settings.choice)
    keys = sorted(grammar.field_names(settings.json_schema))
    _check_fields(settings, keys)
    return keys


def _check_fields(settings: "Settings", names: list[str]) -> None:
    for name in settings.steer_fields:
        if name not in names:
            raise ValueError(f"the schema has no field {name!r:.60} to steer{suggestion(name, names)}")
    for choices in needed_phrases(settings):
        for phrase in choices:
            if json.dumps(phrase, ensure_ascii=False)[1:-1] != phrase:
                raise ValueError(f"the required phrase {phrase!r} has a character that JSON would escape")


def _check_choices(answers: Sequence[str]) -> None:
    if len(answers) > MAX_CHOICES:
        raise ValueError(f"choice has {len(answers):,} answers; the limit is {MAX_CHOICES}")
    for answer in answers:
        if not answer.strip() or len(answer) > MAX_CHOICE_CHARACTERS:
            raise ValueError(
                f"a choice must have 1 to {MAX_CHOICE_CHARACTERS:,} characters, got {answer!r:.60}"
            )


def _check_phrase(name: str, phrase: str, typed: str) -> None:
    try:
        typed.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"a phrase of {name} is not valid Unicode at character {error.start + 1}") from None
    if phrase != typed and not phrase.strip():
        raise ValueError(
            f"{typed!r:.60} has an empty alternative; write \\| for a bar that is part of a phrase"
        )
    if phrase.isspace():
        hint = "; to end the text there, make it a stop string" if name == "ban" else ""
        raise ValueError(f"a phrase of {name} cannot be white space alone, as {phrase!r:.60} is{hint}")
    if not 0 < len(phrase) <= MAX_PHRASE_CHARACTERS:
        raise ValueError(
            f"a phrase of {name} must have 1 to {MAX_PHRASE_CHARACTERS} characters, got {phrase!r:.60}"
        )
