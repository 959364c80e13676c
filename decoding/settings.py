"""Every option of generation, with its default and its range. Nothing here needs TensorFlow."""

import os
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

from gpt_keras_common.checks import Range, check_choice, suggestion
from gpt_keras_common.lists import read_phrases
from gpt_keras_common.phrases import folded, whole_words

MAX_PROMPT_CHARACTERS = 1_000_000
MAX_SAMPLES = 100_000
MAX_NGRAM = 16
MAX_LENGTH = 100_000
MAX_BANNED = 5000
MAX_REQUIRED = 32
MAX_PHRASE_CHARACTERS = 100
# The defaults of the authors' script. Giving any of these selects the published algorithm.
CLASSIC = {
    "stepsize": 0.02,
    "num_iterations": 3,
    "gamma": 1.5,
    "kl_scale": 0.01,
    "gm_scale": 0.9,
    "window_length": 0,
    "decay": False,
    "window": "oldest",
}
_LARGEST = 2**31 - 1
RANGES = {
    "length": Range(1, MAX_LENGTH, whole=True),
    "min_length": Range(0, MAX_LENGTH, whole=True),
    "num_samples": Range(1, MAX_SAMPLES, whole=True),
    "batch_size": Range(1, 256, whole=True),
    "seed": Range(0, 2**32 - 1, whole=True),
    "beams": Range(1, 64, whole=True),
    "temperature": Range(0, 100),
    "top_k": Range(0, _LARGEST, whole=True),
    "top_p": Range(0, 1, open_low=True),
    "min_p": Range(0, 1),
    "repetition_penalty": Range(0.01, 100),
    "presence_penalty": Range(-2, 2),
    "frequency_penalty": Range(-2, 2),
    "no_repeat_ngram": Range(0, MAX_NGRAM, whole=True),
    "strength": Range(0, 100),
    "best_of": Range(1, 256, whole=True),
    "grad_length": Range(0, _LARGEST, whole=True),
    "horizon_length": Range(0, 8, whole=True),
    "stepsize": Range(0, 100),
    "num_iterations": Range(0, 1000, whole=True),
    "gamma": Range(0, 10),
    "kl_scale": Range(0, 1000),
    "gm_scale": Range(0, 1),
    "window_length": Range(0, _LARGEST, whole=True),
}
_CHOICES = {"window": ("oldest", "newest"), "quantize": ("int8",)}
_SWITCHES = ("greedy", "decay", "whole_sentences", "finish_word", "chat")
_STEERING = ("strength", "best_of", "grad_length", "horizon_length", *CLASSIC)

# What other libraries call our options.
_ELSEWHERE = {
    **dict.fromkeys(["max_new_tokens", "max_tokens", "max_length"], "length"),
    **dict.fromkeys(["n", "num_return_sequences"], "num_samples"),
    "do_sample": "greedy",
    "min_new_tokens": "min_length",
}

Phrases = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


class UnknownOption(ValueError, TypeError):
    """Python calls an unknown keyword a TypeError, and our other refusals are ValueErrors."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """None means "not given". docs/generating.md, guarantees.md and steering.md describe each option."""

    length: int = 50
    num_samples: int = 1
    batch_size: int = 16
    seed: int | None = None
    stop: str | Sequence[str] = ()
    quantize: str | None = None
    finish_word: bool = False
    chat: bool = False
    note: str = ""

    require: Phrases = ()
    ban: Phrases = ()
    min_length: int = 0
    whole_sentences: bool = False

    greedy: bool = False
    beams: int = 1
    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    repetition_penalty: float = 1.0
    no_repeat_ngram: int = 0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    logit_bias: Mapping[int, float] | None = None

    strength: float | None = None
    best_of: int = 1
    grad_length: int | None = None
    horizon_length: int | None = None

    stepsize: float | None = None
    num_iterations: int | None = None
    gamma: float | None = None
    kl_scale: float | None = None
    gm_scale: float | None = None
    window_length: int | None = None
    decay: bool | None = None
    window: str | None = None

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> "Settings":
        known = [field.name for field in fields(cls)]
        for name in options:
            if name not in known:
                raise UnknownOption(f"unknown option {name!r}{suggestion(_ELSEWHERE.get(name, name), known)}")
        return cls(**options)

    def __post_init__(self) -> None:
        for field in fields(self):
            self._check_value(field.name, optional=field.default is None)
        # Lists are copied and files are read now, once, so that a later change to them changes nothing.
        object.__setattr__(
            self, "stop", self.stop if isinstance(self.stop, str) else _strings("stop", self.stop)
        )
        object.__setattr__(self, "ban", _phrases("ban", self.ban, MAX_BANNED))
        object.__setattr__(self, "require", _phrases("require", self.require, MAX_REQUIRED))
        object.__setattr__(self, "logit_bias", _biases(self.logit_bias))
        _check_text("the note", self.note)
        if "" in self.stops:
            raise ValueError("a stop string cannot be empty")
        self._check_decoder()
        self._check_guarantees()

    def _check_value(self, name: str, optional: bool) -> None:
        value = getattr(self, name)
        if value is None and optional:
            return
        if name in RANGES:
            RANGES[name].check(name, value)
        elif name in _CHOICES:
            check_choice(name, value, _CHOICES[name])
        elif name in _SWITCHES and value not in (True, False, None):
            raise ValueError(f"{name} must be True or False, got {value!r}")

    def _check_decoder(self) -> None:
        if self.classic_given and self.strength is not None:
            raise ValueError(
                f"strength replaces the published algorithm's {self.classic_given[0]}; give only one"
            )
        if self.best_of > 1 and not self.samples_at_random:
            raise ValueError("best_of needs sampling: greedy and beam search give one text only")
        if self.beams > 1 and self.num_samples > self.beams:
            raise ValueError(f"{self.beams} beams give {self.beams} samples at most, not {self.num_samples}")
        if self.beams > 1 and (self._has_filter or self.temperature != 1):
            raise ValueError("beam search does not sample, so it takes no temperature, top_k, top_p or min_p")
        if self.beams > 1 and (self.logit_bias or self.counts_tokens):
            raise ValueError("beam search takes no logit_bias, presence_penalty or frequency_penalty")

    def _check_guarantees(self) -> None:
        """Refuse what contradicts itself. Counting tokens needs the model: see `required.check_fit`."""
        if self.min_length > self.length:
            raise ValueError(f"min_length is {self.min_length}, which is more than length, {self.length}")
        if self.beams > 1 and (self.required or self.whole_sentences):
            raise ValueError(
                "beam search takes neither require nor whole_sentences; sample or decode greedily"
            )
        if (words := sum(len(phrase.split()) for phrase in self.required)) > self.length:
            raise ValueError(f"the required phrases have {words} words, and length is {self.length} tokens")
        needed = [*self.required, *["."] * bool(self.whole_sentences)]
        banned = whole_words(map(folded, self.bans)) if self.bans and needed else None
        for phrase in needed:
            what = (
                f"the required phrase {phrase!r}"
                if phrase in self.required
                else "a whole sentence's full stop"
            )
            if banned and (found := banned.search(folded(phrase))):
                raise ValueError(f"{what} holds {found[0]!r}, which is banned")
            for stop in self.stops:
                if stop in f" {phrase}" and (phrase in self.required or stop == phrase):
                    raise ValueError(f"{what} holds the stop string {stop!r}")

    @property
    def stops(self) -> tuple[str, ...]:
        return (self.stop,) if isinstance(self.stop, str) else tuple(self.stop)

    @cached_property
    def bans(self) -> tuple[str, ...]:
        return _strings("ban", self.ban)

    @cached_property
    def required(self) -> tuple[str, ...]:
        """The required phrases, without those that another one holds whole."""
        phrases = _strings("require", self.require)
        return tuple(
            phrase
            for phrase in phrases
            if not any(whole_words([phrase]).search(other) for other in phrases if other != phrase)
        )

    @property
    def samples_at_random(self) -> bool:
        return not (self.greedy or self.temperature == 0 or self.beams > 1)

    @property
    def counts_tokens(self) -> bool:
        """Whether a token is penalised for how often the new text has it."""
        return bool(self.presence_penalty or self.frequency_penalty)

    @property
    def classic_given(self) -> list[str]:
        return [name for name in CLASSIC if getattr(self, name) is not None]

    @property
    def filters(self) -> tuple[int, float]:
        """top_k and top_p. With no filter given: 10 for the authors' algorithm, else a 0.9 nucleus."""
        if not self._has_filter:
            return (10, 1.0) if self.classic_given else (0, 0.9)
        return self.top_k or 0, self.top_p or 1.0

    @property
    def _has_filter(self) -> bool:
        return any(value is not None for value in (self.top_k, self.top_p, self.min_p))

    def seeded(self) -> "Settings":
        return replace(self, seed=secrets.randbelow(2**31)) if self.seed is None else self

    def unsteered(self) -> dict[str, Any]:
        """The options of a fair baseline: the same decoder and seed, without steering or ranking."""
        options = {
            field.name: getattr(self, field.name) for field in fields(self) if field.name not in _STEERING
        }
        if self.beams == 1:
            options["top_k"], options["top_p"] = self.filters
        return options

    def knob(self, name: str) -> Any:
        return CLASSIC[name] if getattr(self, name) is None else getattr(self, name)


def check_weight(weight: float) -> float:
    Range(-100, 100).check("a weight", weight)
    return float(weight)


def check_prompts(prompts: Sequence[str], settings: Settings) -> None:
    total = len(prompts) * settings.num_samples * settings.best_of
    if total > MAX_SAMPLES:
        raise ValueError(f"{total:,} samples are more than the limit of {MAX_SAMPLES:,} a call")
    for prompt in prompts:
        _check_text("a prompt", prompt)


def _check_text(what: str, text: object) -> None:
    if not isinstance(text, str):
        raise ValueError(f"{what} must be a string, got {text!r:.60}")
    if len(text) > MAX_PROMPT_CHARACTERS:
        raise ValueError(f"{what} has {len(text):,} characters; the limit is {MAX_PROMPT_CHARACTERS:,}")
    _check_unicode(what, text)


def _biases(given: object) -> dict[int, float] | None:
    if given is None:
        return None
    if not isinstance(given, Mapping):
        raise ValueError(f"logit_bias must map token ids to numbers, got {given!r:.60}")
    for token, bias in given.items():
        Range(0, whole=True).check("a token id in logit_bias", token)
        Range(-100, 100).check("a value of logit_bias", bias)
    return dict(given)


def _check_unicode(what: str, text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"{what} is not valid Unicode at character {error.start + 1}") from None


def _strings(name: str, given: object) -> tuple[str, ...]:
    items = tuple(given) if isinstance(given, Iterable) else (given,)
    if not all(isinstance(item, str) for item in items):
        raise ValueError(f"{name} must be a string or a list of strings, got {given!r:.60}")
    return items


def _phrases(name: str, given: object, limit: int) -> tuple[str, ...]:
    """Distinct phrases, with single spaces. A string is a phrase, and a path is a file of them."""
    items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    found: list[object] = []
    for item in items:
        found += read_phrases(item) if isinstance(item, os.PathLike) else [item]
    phrases = tuple(dict.fromkeys(" ".join(phrase.split()) for phrase in _strings(name, found)))
    if len(phrases) > limit:
        raise ValueError(f"{name} has {len(phrases):,} phrases; the limit is {limit:,}")
    for phrase in phrases:
        _check_unicode(f"a phrase of {name}", phrase)
        if not 0 < len(phrase) <= MAX_PHRASE_CHARACTERS:
            raise ValueError(
                f"a phrase of {name} must have 1 to {MAX_PHRASE_CHARACTERS} characters, got {phrase!r:.60}"
            )
    return phrases
