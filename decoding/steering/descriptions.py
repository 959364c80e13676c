"""Goals in plain words: a subject or a tone, which need no word list, head or training.

The model reads the text after a description, which gives q, and after its opposite, which gives r. A token's
evidence is log q − log r, as in classifier-free guidance (arXiv 2306.17806). Whatever the sentence around
both does to the text cancels, so a story stays a story.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from decoding.steering import tones
from decoding.steering.goal import Goal, no_shifts
from decoding.steering.guide import Guide
from decoding.steering.own_words import own_forms
from decoding.steering.push import Tuning
from gpt_keras.quantized_model import Model

MAX_CHARACTERS = 200
MAX_DESCRIPTIONS = 8
ABOUT_FRAME = "The following text is about {}."
STORY_FRAME = "The following story is about {}."  # In its place, when a search goes on with a story.
TONE_FRAME = "The following text is very {}."
NO_SUBJECT = "something"  # What a subject is set against.
TRIMMED = '"“”. '  # From both ends of a description.
_PREFACE_TOKENS = 48  # For a description in its frame. The window is shorter by as many.
_FRAME_TOKENS = 8  # Of those, the part that is kept for the frame.

# A hard push within a short reach waits for a place where the subject fits, and takes it.
SUBJECT = Tuning(scale=8, noise=0, cap=20, lowering=0.5, reach=3.3, rise=25, enough=14, remembered=0.97)
# A tone's evidence is fainter, and is spread over more words.
TONE = Tuning(scale=14, noise=0, cap=6, lowering=0.5, reach=3.6, rise=15, enough=14, remembered=0.95)
# A chat model acts a tone out, so its evidence is loud. Pushed as hard, it would only shout.
CHAT_TONE = TONE._replace(scale=7, cap=3)
# Leaving a subject starts at once, and hardly rests.
AVOIDING = Tuning(scale=3, noise=0.3, cap=4, lowering=1, reach=5, rise=1, enough=27, remembered=0.95)
OWN_WORDS = 0.5  # The description's own words get this share of the push, or the text would only name it.


class Description(Goal):
    """What `About` and `Tone` share. The model reads each pole in the frame, and then the text."""

    _frame: str

    def __init__(self, text: str, weight: float = 1.0, *, instead_of: str | None = None) -> None:
        super().__init__(weight)
        self.text = _tidied(text, "a description")
        self.instead_of = None if instead_of is None else _tidied(instead_of, "instead_of")
        if self.instead_of is not None and self.instead_of.casefold() == self.text.casefold():
            raise ValueError(f"instead_of must differ from the description, but both are {self.text!r}")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.text!r}, {self.weight}, instead_of={self.instead_of!r})"

    def _poles(self) -> tuple[str, str]:
        """The words to steer toward, and those to steer from."""
        raise NotImplementedError

    def _tuning(self) -> Tuning:
        raise NotImplementedError

    def _guide(self, model: Model) -> Guide:
        for given in filter(None, (self.text, self.instead_of)):
            size, limit = len(model.tokenizer.encode(f" {given}")), most_tokens(model)
            if size > limit:
                raise ValueError(f"{given!r} is {size} tokens long; with this model the limit is {limit}")
        toward, away = self._poles()
        is_own_V = _tokens_of(model, own_forms(toward if self.weight >= 0 else away))
        tables = self._tables(model, self._tuning(), share_V=np.where(is_own_V, OWN_WORDS, 1.0))
        return Guide(
            tables, no_shifts(model), prefaces=(self._frame.format(toward), self._frame.format(away))
        )


class About(Description):
    """Steers toward a subject, such as "a storm at sea". A negative weight steers away from it.

    `instead_of` names a subject to move away from at the same time.
    """

    _frame = ABOUT_FRAME

    def _poles(self) -> tuple[str, str]:
        return self.text, self.instead_of or NO_SUBJECT

    def _tuning(self) -> Tuning:
        return SUBJECT if self.weight >= 0 else AVOIDING


class Tone(Description):
    """Steers toward a tone, such as "ominous". A negative weight steers toward its opposite.

    `instead_of` names that opposite. Common tones have one already.
    """

    _frame = TONE_FRAME

    def _poles(self) -> tuple[str, str]:
        away = tones.opposite(self.text) if self.instead_of is None else tones.spelled_out(self.instead_of)
        return tones.spelled_out(self.text), away

    def _tuning(self) -> Tuning:
        return TONE

    def _chat_guide(self, model: Model) -> Guide:
        guide = self._guide(model)
        return replace(guide, tables=guide.tables._replace(tuning=Tuning._make(map(np.float32, CHAT_TONE))))


def preface_size(model: Model) -> int:
    """The tokens that a description has with its frame, at most."""
    return min(_PREFACE_TOKENS, model.config.context // 2)


def most_tokens(model: Model) -> int:
    """The same without the frame."""
    return max(0, preface_size(model) - _FRAME_TOKENS)


def _tidied(text: str, what: str) -> str:
    """On one line, and without the quotes or full stop that may have been typed around it."""
    if not isinstance(text, str):
        raise TypeError(f"{what} must be a string, got {text!r}")
    words = " ".join(text.split()).strip(TRIMMED)
    if not any(map(str.isalnum, words)):
        raise ValueError(f'{what} needs words, such as "a storm at sea" or "ominous"; got {text[:30]!r}')
    if len(words) > MAX_CHARACTERS:
        raise ValueError(f"{what} has {len(words):,} characters; the limit is {MAX_CHARACTERS}")
    return words


def _tokens_of(model: Model, words: Iterable[str]) -> np.ndarray:
    """[V]: whether a token is the whole of one of these words, with or without a capital or a space."""
    is_word_V = np.zeros(model.config.vocab_size, bool)
    for word in words:
        for spelling in (word, word.capitalize(), f" {word}", f" {word.capitalize()}"):
            if len(ids := model.tokenizer.encode_within(spelling)) == 1:
                is_word_V[ids] = True
    return is_word_V
