"""Converted programs, kept in the cache between runs."""

import functools
import hashlib
import os
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import gpt_keras
from gpt_keras.backends.eight_bits.conversion import convert
from gpt_keras.backends.eight_bits.signatures import Signature
from gpt_keras_common.cache import cached, source_digest
from gpt_keras_common.commands import silenced
from gpt_keras_common.files import atomic_write

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def open_program(digest: str, signatures: Callable[[], dict[str, Signature]]) -> Interpreter:
    """The program of the model that has this digest. One that is missing or cut short is converted."""
    key = hashlib.sha256(repr((digest, tf.__version__, source_digest(gpt_keras))).encode()).hexdigest()[:24]

    @functools.cache
    def pieces() -> list[Any]:
        message = "converting the model to 8 bits; the result is kept for next time"
        warnings.warn(message, stacklevel=1)
        return list(convert(signatures()))

    return cached(
        "litert",
        f"{key}.tflite",
        read=lambda path: _interpreter(model_path=str(path)),
        write=lambda path: write(pieces(), path),
        instead=lambda: _interpreter(model_content=b"".join(pieces())),
    )


def write(pieces: Iterable[Any], path: Path) -> None:
    with atomic_write(path) as partial, partial.open("wb") as file:
        file.writelines(pieces)


def _interpreter(**source: Any) -> Interpreter:
    threads = tf.config.threading.get_intra_op_parallelism_threads() or _CORES
    with silenced():  # LiteRT announces itself.
        interpreter = Interpreter(**source, num_threads=threads)
        interpreter.allocate_tensors()
    return interpreter
