"""Converted programs, kept in the cache between runs."""

import hashlib
import os
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import gpt_keras
from gpt_keras.backends.eight_bits.conversion import convert
from gpt_keras.backends.eight_bits.signatures import Signature
from gpt_keras_common.cache import cache_dir, source_digest
from gpt_keras_common.commands import silenced
from gpt_keras_common.files import atomic_write

MAX_PROGRAMS = 8  # Each takes a byte or two for each of the model's weights.
_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def open_program(digest: str, purpose: str, signatures: Callable[[], dict[str, Signature]]) -> Interpreter:
    """The program of the model that has this digest. One that is missing or cut short is converted."""
    key = hashlib.sha256(
        repr((digest, purpose, tf.__version__, source_digest(gpt_keras))).encode()
    ).hexdigest()[:24]
    path = cache_dir() / "litert" / f"{key}.tflite"
    with suppress(ValueError):
        return _interpreter(model_path=str(path))
    warnings.warn(
        f"converting the model to 8 bits for {purpose}; the result is kept for next time", stacklevel=1
    )
    pieces = list(convert(signatures()))
    try:
        write(pieces, path)
        for old in sorted(path.parent.glob("*.tflite"), key=os.path.getmtime)[:-MAX_PROGRAMS]:
            old.unlink()
    except OSError:
        return _interpreter(model_content=b"".join(pieces))  # Without the cache, a run only starts later.
    return _interpreter(model_path=str(path))


def write(pieces: Iterable[Any], path: Path) -> None:
    with atomic_write(path) as partial, partial.open("wb") as file:
        file.writelines(pieces)


def _interpreter(**source: Any) -> Interpreter:
    threads = tf.config.threading.get_intra_op_parallelism_threads() or _CORES
    with silenced():  # LiteRT announces itself.
        interpreter = Interpreter(**source, num_threads=threads)
        interpreter.allocate_tensors()
    return interpreter
