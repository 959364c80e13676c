"""What every command shares: its parser, its notices, loading TensorFlow quietly, and one-line errors."""

import argparse
import functools
import gc
import io
import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from tqdm import tqdm

DEFAULT_MODEL = "gpt2"

Main = Callable[[Sequence[str] | None], None]


class Parser(argparse.ArgumentParser):
    """A parser whose errors are one line. Flags cannot be abbreviated, so a new flag breaks no script."""

    def __init__(self, prog: str, description: str | None, **options: Any) -> None:
        super().__init__(prog=prog, description=description, allow_abbrev=False, **options)
        self.add_argument("--traceback", action="store_true", help="on an error, show where it was raised")

    def add_model(self, purpose: str = "the model", default: str = DEFAULT_MODEL) -> None:
        """The `--model` flag. `-M` and `--pretrained_model` are the PPLM authors' names for it."""
        self.add_argument(
            "--model",
            "-M",
            "--pretrained_model",
            default=default,
            help=f"{purpose}: a hub name, a checkpoint folder, a .keras file or a run's folder"
            f" (default: {DEFAULT_MODEL})",
        )

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message} (see --help)\n")


def notice(text: str) -> None:
    """Print to stderr, above any progress bar."""
    tqdm.write(text, file=sys.stderr)


def one_line(problem: object) -> str:
    return " ".join(str(problem).split())


@contextmanager
def silenced() -> Iterator[None]:
    """Drop what compiled libraries write to stderr."""
    stderr = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)


@contextmanager
def hidden(*packages: str) -> Iterator[None]:
    """Meanwhile, those of the packages that have not been imported yet seem not to be installed."""
    names = [name for name in packages if name not in sys.modules]
    sys.modules.update(dict.fromkeys(names))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in names:
            del sys.modules[name]


def load_tensorflow() -> None:
    """Import TensorFlow without its start-up chatter, part of which ignores the log level."""
    if "tensorflow" in sys.modules:
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ["KERAS_BACKEND"] = "tensorflow"  # Whatever the user has chosen for other work.
    gc.disable()  # The import makes millions of lasting objects, which the collector would keep searching.
    try:
        with silenced(), hidden("matplotlib", "IPython"):  # Keras would import them, for pictures.
            import tensorflow as tf

            tf.config.list_physical_devices()
    finally:
        gc.freeze()
        gc.enable()
    for name in ("tensorflow", "absl", "huggingface_hub"):
        logging.getLogger(name).setLevel(logging.ERROR)


def command(main: Main) -> Callable[..., None]:
    """Run `main` so that bad input, Ctrl-C and a closed pipe end without a traceback, unless asked for."""

    @functools.wraps(main)
    def run(argv: Sequence[str] | None = None) -> None:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="replace")
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: notice(f"notice: {one_line(message)}")
                main(argv)
            sys.stdout.flush()
        except BrokenPipeError:
            # Python flushes stdout once more as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(141)
        except KeyboardInterrupt:
            notice("")
            sys.exit(130)
        except (ValueError, OSError, ImportError) as error:  # Any other is a bug, and deserves its traceback.
            if "--traceback" in (sys.argv[1:] if argv is None else argv):
                raise
            notice(f"error: {one_line(error)}")
            sys.exit(1)

    return run
