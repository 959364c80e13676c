"""What an interactive story's next passage is to be like, and the commands that change that."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import decoding
from decoding.options import OPTIONS
from decoding.settings import Settings
from decoding.steering import bags
from decoding.steering.goal import Goal
from decoding.terminal import flags, goal_flags
from gpt_keras.quantized_model import Model
from gpt_keras_common.commands import notice

_QUOTES = "\"'“”"
_PHRASE = re.compile(r'["“]([^"”]*)["”]|([^,"“”]+)')  # In quotes, or up to a comma.
_HEAD_AND_CLASS = re.compile(r"(.+\.keras\S*|\S+)\s*(.*)")  # A file's name may have spaces, and a class too.


class Directions:
    """The goals and options. A change that the model could not follow is refused, and changes nothing."""

    def __init__(self, model: Model, steer: Sequence[Goal], options: dict[str, Any]) -> None:
        self._model, self._steer, self._options = model, list(steer), dict(options)
        self._sentiment_goals: list[Goal] = self._goals_of(decoding.Classifier)
        with contextlib.suppress(ValueError):  # Beam search, or a stop at ".", rules whole sentences out.
            self._set(whole_sentences=True)

    @property
    def commands(self) -> dict[str, Callable[[str], None]]:
        return {
            "topic": self._topic,
            "tone": self._tone,
            "sentiment": self._sentiment,
            "head": self._head,
            "control": self._control,
            "require": lambda value: self._add_phrases("require", value),
            "ban": lambda value: self._add_phrases("ban", value),
            "strength": lambda value: self._set_number("strength", value, example="0.5"),
            "temperature": lambda value: self._set_number("temperature", value, example="0.8"),
            "length": lambda value: self._set_number("length", value, example="80"),
            "search": lambda value: self._set_number("search", value, example="8"),
            "sentences": self._sentences,
        }

    def continue_story(self, story: str) -> Iterator[str]:
        pieces = decoding.stream_text(self._model, story, steer=self._steer, **self._options)
        self._options["seed"] = (self._options["seed"] + 1) % 2**32  # So that a retry differs.
        return pieces

    def _topic(self, value: str) -> None:
        """The names of shipped bags and of files are bags, and any other words are a description."""
        named = goal_flags.weighted_names([value])
        new: list[Goal]
        if _is_off(value):
            new = []
        elif all(name.lower() in bags.shipped() or os.path.isfile(name) for name, _ in named):
            new = [decoding.Topic(name, weight) for name, weight in named]
        else:
            new = [decoding.About(*goal_flags.weighted_description(value))]
        self._replace(self._goals_of(decoding.Topic, decoding.About), new)

    def _tone(self, value: str) -> None:
        new = [] if _is_off(value) else [decoding.Tone(*goal_flags.weighted_description(value))]
        old = [goal for goal in self._goals_of(decoding.Tone) if goal not in self._sentiment_goals]
        self._replace(old, new)

    def _sentiment(self, value: str) -> None:
        """Positive and negative are tones, which every model has. Other classes need the shipped head."""
        new: list[Goal]
        if _is_off(value):
            new = []
        elif value.lower() in ("positive", "negative"):
            new = [decoding.Tone(value.lower())]
        else:
            new = [decoding.Classifier("sentiment", value)]
        self._replace(self._sentiment_goals, new)
        self._sentiment_goals = new

    def _head(self, value: str) -> None:
        new: list[Goal] = []
        if not _is_off(value):
            [(head, label)] = _HEAD_AND_CLASS.findall(value)
            if not label:
                raise ValueError("a head needs a class, as in: /head sentiment very_positive")
            name, weight = goal_flags.weighted(head)
            new = [decoding.Classifier(as_path(name), label, weight)]
        self._replace(self._goals_of(decoding.Classifier), new)

    def _control(self, value: str) -> None:
        named = [] if _is_off(value) else goal_flags.weighted_names([value])
        new = [decoding.Control(as_path(name), weight) for name, weight in named]
        self._replace(self._goals_of(decoding.Control), new)

    def _add_phrases(self, option: str, value: str) -> None:
        phrases: tuple[str, ...] = ()
        if not _is_off(value):
            typed = [(quoted or bare).strip() for quoted, bare in _PHRASE.findall(value)]
            added = [flags.phrase_or_file(phrase) for phrase in typed if phrase]
            # Settings reads the files, so that they are read now and not before each passage.
            given: dict[str, Any] = {option: [*self._options.get(option, ()), *added]}
            phrases = getattr(Settings(**self._options | given), option)
        self._set(**{option: phrases})
        listed = ", ".join(f'"{phrase}"' for phrase in phrases[-10:]) or "nothing"
        earlier = f" and {len(phrases) - 10:,} more" if len(phrases) > 10 else ""
        notice(f"{'Required in every passage' if option == 'require' else 'Banned'}: {listed}{earlier}")

    def _set_number(self, option: str, value: str, example: str) -> None:
        try:
            number = OPTIONS[option].kind(value)
        except ValueError:
            raise ValueError(f"{option} must be a number such as {example}, got {value!r}") from None
        if option == "temperature" and self._options.get("greedy"):  # Greedy decoding would ignore it.
            self._set(temperature=number, greedy=False)
        else:
            self._set(**{option: number})

    def _sentences(self, value: str) -> None:
        if value.isdecimal():
            self._set(sentences=int(value))
        elif value.lower() in ("on", "off"):
            self._set(whole_sentences=not _is_off(value), sentences=None)
        else:
            raise ValueError(f"/sentences takes a number, or on or off, got {value!r}")

    def _goals_of(self, *kinds: type[Goal]) -> list[Goal]:
        return [goal for goal in self._steer if isinstance(goal, kinds)]

    def _replace(self, old: Sequence[Goal], new: Sequence[Goal]) -> None:
        self._adopt([*(goal for goal in self._steer if goal not in old), *new], self._options)

    def _set(self, **changes: Any) -> None:
        self._adopt(self._steer, self._options | changes)

    def _adopt(self, steer: list[Goal], options: dict[str, Any]) -> None:
        # A stream writes only when it is read. Making one refuses now what would fail later.
        decoding.stream_text(self._model, steer=steer, **options)
        self._steer, self._options = steer, options


def as_path(typed: str) -> str:
    """A file's name as a shell would pass it on: without its quotes, and with ~ for the home folder."""
    return os.path.expanduser(typed.strip(_QUOTES))


def _is_off(value: str) -> bool:
    return value.lower() == "off"
