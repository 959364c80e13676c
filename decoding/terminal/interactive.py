"""Writing a story with the model, a passage at a time."""

import contextlib
import signal
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs

from decoding.steering.goal import Goal
from decoding.terminal import display, flags
from decoding.terminal.directions import Directions, as_path
from gpt_keras.quantized_model import Model
from gpt_keras_common.commands import notice, one_line
from gpt_keras_common.files import atomic_write, check_new

_HELP = r"""Type (\n is a new line), or just press Enter, and the model goes on. Ctrl-C stops it.
  /topic WORDS|BAG|FILE|off           /strength NUMBER      /undo    take back the last passage
  /tone WORDS|off                     /temperature NUMBER   /retry   write it again
  /sentiment positive|negative|off    /length TOKENS        /show    the story so far
  /head NAME|FILE CLASS, or off       /sentences N|on|off   /save FILE
  /control NAME|FILE|off              /search NUMBER        /help
  /require PHRASE, PHRASE|FILE|off                          /quit
  /ban PHRASE, PHRASE|FILE|off"""


@dataclass
class _Passage:
    text: str
    typed: bool


class StorySession:
    """Holds the story, and obeys the writer's lines."""

    def __init__(self, model: Model, opening: str, steer: Sequence[Goal], options: dict[str, Any]) -> None:
        self._directions = Directions(model, steer, options)
        self._passages = [_Passage(opening, typed=True)] if opening else []
        self._saved_to: Path | None = None
        self._saved_story = opening  # What the writer has elsewhere too.

    def run(self) -> None:
        """However it ends, a story that has not been saved is kept."""
        endings = [number for number in signal.Signals if number.name in ("SIGHUP", "SIGTERM")]
        handlers = [signal.signal(number, lambda number, _: sys.exit(128 + number)) for number in endings]
        try:
            self._converse()
        finally:
            self._keep_unsaved()
            for number, handler in zip(endings, handlers, strict=True):
                signal.signal(number, handler)

    def _converse(self) -> None:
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
        takes_value = self._directions.commands | {"save": self._save}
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
        pieces = self._directions.continue_story(self._story)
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

    def _save(self, value: str) -> None:
        path = Path(as_path(value)).resolve()
        if path != self._saved_to:
            check_new(path)
        with atomic_write(path) as partial:
            partial.write_text(self._story + "\n", encoding="utf-8")
        self._saved_to, self._saved_story = path, self._story
        notice(f"Saved {path}")

    def _keep_unsaved(self) -> None:
        """In a new file that only the writer can read, or on the screen if there can be none."""
        if self._story in ("", self._saved_story):
            return
        try:
            folder = platformdirs.user_data_path("gpt-keras", ensure_exists=True)
            descriptor, path = tempfile.mkstemp(".txt", time.strftime("story-%Y%m%d-%H%M-"), folder)
            with open(descriptor, "w", encoding="utf-8", errors="replace") as file:
                file.write(self._story + "\n")
        except OSError as error:
            notice(f"The story could not be kept in a file ({error}):\n{display.printable(self._story)}")
        else:
            notice(f"The story is kept in {path}")
