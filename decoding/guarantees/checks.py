"""What can be refused before a model is loaded. Nothing here needs TensorFlow."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from gpt_keras_common.lists import read_phrases
from gpt_keras_common.phrases import folded, whole_words

if TYPE_CHECKING:
    from decoding.settings import Settings

MAX_BANNED = 5000
MAX_REQUIRED = 32
MAX_PHRASE_CHARACTERS = 100


def phrases(name: str, given: object) -> tuple[str, ...]:
    """The distinct phrases of "ban" or "require". A string is a phrase, and a path is a file of them."""
    items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    typed: list[str] = []
    for item in items:
        if not isinstance(item, str | os.PathLike):
            raise ValueError(f"{name} must be a string or a list of strings, got {item!r:.60}")
        typed += [item] if isinstance(item, str) else read_phrases(item)
    found = tuple(dict.fromkeys(" ".join(phrase.split()) for phrase in typed))
    limit = MAX_BANNED if name == "ban" else MAX_REQUIRED
    if len(found) > limit:
        raise ValueError(f"{name} has {len(found):,} phrases; the limit is {limit:,}")
    for phrase in found:
        try:
            phrase.encode()
        except UnicodeEncodeError as error:
            raise ValueError(
                f"a phrase of {name} is not valid Unicode at character {error.start + 1}"
            ) from None
        if not 0 < len(phrase) <= MAX_PHRASE_CHARACTERS:
            raise ValueError(
                f"a phrase of {name} must have 1 to {MAX_PHRASE_CHARACTERS} characters, got {phrase!r:.60}"
            )
    return found


def check_guarantees(settings: "Settings") -> None:
    """Refuse what contradicts itself. Counting tokens needs the model: see `required.check_fit`."""
    length, required = settings.length, settings.required
    if settings.min_length > length:
        raise ValueError(f"min_length is {settings.min_length}, which is more than length, {length}")
    if settings.beams > 1 and (required or settings.whole_sentences):
        raise ValueError("beam search takes neither require nor whole_sentences; sample or decode greedily")
    if (words := sum(len(phrase.split()) for phrase in required)) > length:
        raise ValueError(f"the required phrases have {words} words, and length is {length} tokens")
    needed = [*required, *["."] * bool(settings.whole_sentences)]
    banned = whole_words(map(folded, settings.bans)) if settings.bans and needed else None
    for phrase in needed:
        what = f"the required phrase {phrase!r}" if phrase in required else "a whole sentence's full stop"
        if banned and (found := banned.search(folded(phrase))):
            raise ValueError(f"{what} holds {found[0]!r}, which is banned")
        for stop in settings.stops:
            if stop in f" {phrase}" and (phrase in required or stop == phrase):
                raise ValueError(f"{what} holds the stop string {stop!r}")
