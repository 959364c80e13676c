"""Writing a story with the model, a passage at a time."""

import contextlib
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import decoding
from decoding.settings import Settings
from decoding.steering import bags
from decoding.steering.goal import Goal
from decoding.terminal import display, flags, goal_flags
from gpt_keras import Transformer
from gpt_keras_common.commands import notice, one_line
from gpt_keras_common.files import atomic_write, check_new

_HELP = r"""Type (\n is a new line), or just press Enter, and the model goes on. Ctrl-C stops it.
  /topic WORDS|BAG|FILE|off            /undo    take back the last passage
  /tone WORDS|off                      /retry   write it again
  /sentiment positive|negative|off     /show    the story so far
  /strength NUMBER                     /save FILE
  /quit"""


@dataclass
class _Passage:
    text: str
    typed: bool


class StorySession:
    """Holds the story and the steering, and obeys the writer's lines."""

    def __init__(
        self, model: Transformer, opening: str, steer: Sequence[Goal], options: dict[str, Any]
    ) -> None:
        self._model, self._steer, self._options = model, list(steer), dict(options)
        self._passages = [_Passage(opening, typed=True)] if opening else []
        self._saved_to: Path | None = None
        self._sentiment_goals: list[Goal] = [goal for goal in steer if isinstance(goal, decoding.Classifier)]

    def run(self) -> None:
        with contextlib.suppress(ImportError):  # Line editing, where the platform has it.
            import readline  # noqa: F401
        notice(_HELP)
        while True:
            try:
                line = input("> " if sys.stdin.isatty() else "")
                if line.strip().lower() in ("/quit", "/exit"):
                    return
                self._obey(line)
            except EOFError:
                return
            except KeyboardInterrupt:
                notice("\nStopped. /quit leaves.")
            except (ValueError, OSError) as error:
                if isinstance(error, BrokenPipeError):
                    raise
                notice(f"error: {one_line(error)}")

    @property
    def _story(self) -> str:
        return "".join(passage.text for passage in self._passages)

    def _obey(self, line: str) -> None:
        if not line.startswith("/"):
            return self._go_on(flags.unescape(line.rstrip()))
        name, _, value = line[1:].strip().partition(" ")
        name, value = name.lower(), value.strip()
        takes_value = {
            "topic": self._topic,
            "tone": self._tone,
            "sentiment": self._sentiment,
            "strength": self._strength,
            "save": self._save,
        }
        plain = {
            "undo": self._undo,
            "retry": self._retry,
            "show": lambda: display.show(display.printable(self._story)),
            "help": lambda: notice(_HELP),
        }
        if name in takes_value and value:
            return takes_value[name](value)
        if name in plain and not value:
            return plain[name]()
        raise ValueError(f"{line.strip()} is not a whole command; see /help")

    def _go_on(self, typed: str) -> None:
        if typed:
            joined = not self._story or self._story[-1].isspace() or typed[0] in " \n.,;:!?"
            self._passages.append(_Passage(typed if joined else f" {typed}", typed=True))
        pieces = decoding.stream_text(self._model, self._story, steer=self._steer, **self._options)
        self._options["seed"] = (self._options["seed"] + 1) % 2**32  # So that a retry differs.
        self._passages.append(_Passage("", typed=False))
        for piece in pieces:
            self._passages[-1].text += piece
            print(display.printable(piece), end="", flush=True)
        print(flush=True)
        if not self._passages[-1].text:
            self._passages.pop()
            notice("The model ended the story here. Type a few words to carry it on.")

    def _undo(self) -> None:
        if not self._passages:
            raise ValueError("there is nothing to undo")
        self._passages.pop()
        notice(f"The story now ends: {display.printable(one_line(self._story[-60:]))}")

    def _retry(self) -> None:
        if self._passages and not self._passages[-1].typed:
            self._passages.pop()
        self._go_on("")

    def _topic(self, value: str) -> None:
        """The names of shipped bags and of files are bags, and any other words are a description."""
        named = goal_flags.weighted_names([value])
        new: list[Goal]
        if value.lower() == "off":
            new = []
        elif all(name.lower() in bags.shipped() or os.path.isfile(name) for name, _ in named):
            new = [decoding.Topic(name, weight) for name, weight in named]
        else:
            new = [decoding.About(*goal_flags.weighted_description(value))]
        self._replace(
            [goal for goal in self._steer if isinstance(goal, decoding.Topic | decoding.About)], new
        )

    def _tone(self, value: str) -> None:
        new = [] if value.lower() == "off" else [decoding.Tone(*goal_flags.weighted_description(value))]
        tones = [goal for goal in self._steer if isinstance(goal, decoding.Tone)]
        self._replace([goal for goal in tones if goal not in self._sentiment_goals], new)

    def _sentiment(self, value: str) -> None:
        """Positive and negative are tones, which every model has. Other classes need the shipped head."""
        new: list[Goal]
        if value.lower() == "off":
            new = []
        elif value.lower() in ("positive", "negative"):
            new = [decoding.Tone(value.lower())]
        else:
            new = [decoding.Classifier("sentiment", value)]
        self._replace(self._sentiment_goals, new)
        self._sentiment_goals = new

    def _replace(self, old: Sequence[Goal], new: Sequence[Goal]) -> None:
        steer = [*(goal for goal in self._steer if goal not in old), *new]
        # A stream writes only when it is read. Making one refuses now what would fail later.
        decoding.stream_text(self._model, steer=steer, **self._options)
        self._steer = steer

    def _strength(self, value: str) -> None:
        try:
            options: dict[str, Any] = self._options | {"strength": float(value)}
        except ValueError:
            raise ValueError(f"strength must be a number such as 0.5, got {value!r}") from None
        Settings(**options)
        self._options = options

    def _save(self, value: str) -> None:
        path = Path(value.strip("\"'")).expanduser().resolve()
        if path != self._saved_to:
            check_new(path)
        with atomic_write(path) as partial:
            partial.write_text(self._story + "\n", encoding="utf-8")
        self._saved_to = path
        notice(f"Saved {path}")
