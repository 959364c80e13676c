"""Converted programs, kept in the cache between runs.

An entry has the program, XNNPACK's packed copy of its matrices, and a JSON file, which is written last.
"""

import errno
import functools
import gc
import hashlib
import json
import shutil
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import ai_edge_litert

import gpt_keras
from gpt_keras.backends.quantized.program import Program
from gpt_keras_common.cache import cached, source_digest
from gpt_keras_common.files import atomic_write, discard

_PROGRAM, _PACKED = ".tflite", ".packed"

Converted = tuple[list[Any], dict[str, Any]]  # A program in pieces, and what to keep beside it.


def open_program(source: str, bits: int, convert: Callable[[], Converted]) -> tuple[Program, dict[str, Any]]:
    """`source` tells the weights from all others. A program that is missing or cut short is converted."""
    key = repr((source, bits, ai_edge_litert.__version__, source_digest(gpt_keras)))

    @functools.cache
    def converted() -> Converted:
        warnings.warn(f"converting the model to {bits} bits; the result is kept for next time", stacklevel=1)
        return convert()

    def keep(path: Path) -> None:
        facts = converted()[1]
        _write_program(converted()[0], path)
        converted.cache_clear()
        gc.collect()  # Packing needs the memory.
        Program(path.with_suffix(_PROGRAM), path.with_suffix(_PACKED))
        with atomic_write(path) as partial:
            partial.write_text(json.dumps(facts | {"sizes": _sizes(path)}))

    name = f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.json"
    return cached("litert", name, _read, keep, lambda: (Program(b"".join(converted()[0])), converted()[1]))


def write(pieces: Iterable[Any], path: Path) -> None:
    with atomic_write(path) as partial, partial.open("wb") as file:
        file.writelines(pieces)


def _write_program(pieces: list[Any], path: Path) -> None:
    """XNNPACK would not report a full disk, so there must be room for its copy too."""
    discard(path.with_suffix(_PACKED))
    if 2 * sum(memoryview(piece).nbytes for piece in pieces) > shutil.disk_usage(path.parent).free:
        raise OSError(errno.ENOSPC, "the disk is too full")
    write(pieces, path.with_suffix(_PROGRAM))


def _read(path: Path) -> tuple[Program, dict[str, Any]]:
    facts = json.loads(path.read_bytes())
    if facts.pop("sizes") != _sizes(path):
        raise ValueError(f"{path} is damaged")
    return Program(path.with_suffix(_PROGRAM), path.with_suffix(_PACKED)), facts


def _sizes(path: Path) -> list[int]:
    return [path.with_suffix(suffix).stat().st_size for suffix in (_PROGRAM, _PACKED)]
