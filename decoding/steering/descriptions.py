"""Goals in plain words: a subject or a tone, which need no word list, head or training."""

import statistics
import string
from collections.abc import Iterable, Sequence

import numpy as np
import tensorflow as tf

from decoding.settings import Settings
from decoding.steering import tones
from decoding.steering.contrast import Contrast, ContrastInputs, Described, Preface
from decoding.steering.goal import Binding, Goal
from decoding.steering.own_words import FUNCTION_WORDS, own_forms
from decoding.steering.pushing import AVOIDING, SUBJECT, TONE, Manner
from gpt_keras import Transformer

MAX_CHARACTERS = 200
MAX_DESCRIPTIONS = 8
ABOUT_FRAME = "The following text is about {}.\n\n"
TONE_FRAME = "The following text is very {}.\n\n"
NO_SUBJECT = "something"  # What a subject is set against.
TRIMMED = '"“”. '  # From both ends of a description.
# A blank line is spelled with other tokens at the end of a text, so a letter stands in for what follows.
AFTER_FRAME = "A"
_PREFACE_TOKENS = 48  # For a description in its frame. It is fixed, so a new description compiles nothing.
_FRAME_TOKENS = 8  # Of those, the part that is kept for the frame.
_RANKING_SCALE = 5.0  # It makes candidates differ about as much in their scores as in their fluency.


class Description(Goal):
    """What `About` and `Tone` share. The model reads each pole in the frame, and then the text."""

    _frame: str
    _fluency_weight = 1.0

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

    def _manner(self) -> Manner:
        raise NotImplementedError

    def _score(self, text: str, losses: Sequence[float], final_loss: float) -> float:
        """The mean evidence of the text's tokens. The loss at a step is for the token before that step."""
        return -_RANKING_SCALE * statistics.fmean([*losses[1:], final_loss])

    def _inputs(self, model: Transformer) -> Described:
        for given in filter(None, (self.text, self.instead_of)):
            size, limit = len(model.tokenizer.encode(f" {given}")), most_tokens(model)
            if size > limit:
                raise ValueError(f"{given!r} is {size} tokens long; with this model the limit is {limit}")
        toward, away = self._poles()
        return Described(
            toward=_preface(model, self._frame.format(toward)),
            away=_preface(model, self._frame.format(away)),
            own_tokens=_tokens_of(model, own_forms(toward if self.weight >= 0 else away)),
            weight=tf.constant(self.weight),
            manner=Manner._make(tf.constant(value, tf.float32) for value in self._manner()),
        )

    @staticmethod
    def _bind_all(model: Transformer, goals: Sequence["Description"], settings: Settings) -> list[Binding]:
        if len(goals) > MAX_DESCRIPTIONS:
            raise ValueError(f"{len(goals)} descriptions are more than the limit of {MAX_DESCRIPTIONS}")
        inputs = ContrastInputs(tuple(goal._inputs(model) for goal in goals), filler_tokens(model))
        ranks = settings.best_of > 1
        if settings.strength == 0 and not ranks:
            return []
        return [Binding(Contrast(len(goals), preface_size(model), ranks), inputs, goals if ranks else ())]


class About(Description):
    """Steers toward a subject, such as "a storm at sea". A negative weight steers away from it.

    `instead_of` names a subject to move away from at the same time.
    """

    _frame = ABOUT_FRAME

    def _poles(self) -> tuple[str, str]:
        return self.text, self.instead_of or NO_SUBJECT

    def _manner(self) -> Manner:
        return SUBJECT if self.weight >= 0 else AVOIDING


class Tone(Description):
    """Steers toward a tone, such as "ominous". A negative weight steers toward its opposite.

    `instead_of` names that opposite. Common tones have one already.
    """

    _frame = TONE_FRAME

    def _poles(self) -> tuple[str, str]:
        away = tones.opposite(self.text) if self.instead_of is None else tones.spelled_out(self.instead_of)
        return tones.spelled_out(self.text), away

    def _manner(self) -> Manner:
        return TONE


def preface_size(model: Transformer) -> int:
    """The tokens that a description has with its frame, at most."""
    return min(_PREFACE_TOKENS, model.config.context // 2)


def most_tokens(model: Transformer) -> int:
    """The same without the frame."""
    return max(0, preface_size(model) - _FRAME_TOKENS)


def filler_tokens(model: Transformer) -> tf.Tensor:
    """[V]: whether a token is a function word or a mark of punctuation."""
    return _tokens_of(model, [*FUNCTION_WORDS, *string.punctuation, "'s", "\n"])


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


def _preface(model: Transformer, framed: str) -> Preface:
    """Where tokens are so short that the frame does not fit, its first words are left out."""
    size = preface_size(model)
    ids = model.tokenizer.encode(framed + AFTER_FRAME)[:-1][-size:]
    return Preface(tf.constant(np.pad(ids, (0, size - len(ids))), tf.int32), tf.constant(len(ids)))


def _tokens_of(model: Transformer, words: Iterable[str]) -> tf.Tensor:
    """[V]: whether a token is the whole of one of these words, with or without a capital or a space."""
    is_word_V = np.zeros(model.config.vocab_size, bool)
    for word in words:
        for spelling in (word, word.capitalize(), f" {word}", f" {word.capitalize()}"):
            if len(ids := model.tokenizer.encode_within(spelling)) == 1:
                is_word_V[ids] = True
    return tf.constant(is_word_V)
