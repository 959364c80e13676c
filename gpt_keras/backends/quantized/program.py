"""A LiteRT program, run on NumPy's own arrays without a copy."""

import atexit
import math
import os
import sys
import weakref
from collections.abc import Callable
from pathlib import Path

import numpy as np
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.cpu_options import CpuOptions
from ai_edge_litert.options import Options
from ai_edge_litert.tensor_buffer import TensorBuffer

from gpt_keras_common.commands import silenced

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_ALIGNMENT = 64  # In bytes. LiteRT would work on a copy of any other array.


class Program:
    """XNNPACK, which does LiteRT's arithmetic, repacks the matrices. It keeps them in the file `packed`."""

    def __init__(self, source: Path | bytes, packed: Path | None = None) -> None:
        threads = int(os.environ.get("TF_NUM_INTRAOP_THREADS") or 0) or _CORES
        options = Options(cpu_options=CpuOptions(threads, xnnpack_weight_cache_path=str(packed or "")))
        try:
            with silenced():  # LiteRT announces itself.
                if isinstance(source, bytes):
                    self._model = CompiledModel.from_buffer(source, options=options)
                else:
                    self._model = CompiledModel.from_file(str(source), options=options)
        except RuntimeError as error:
            raise ValueError(f"LiteRT cannot open the quantized model: {error}") from error
        weakref.finalize(self, _close, self._model)
        self._signatures = self._model.get_signature_list()
        self._sizes: dict[int, list[int]] = {}  # Of each signature's inputs, when it last ran.

    def bound(self, signature: str, **arrays: np.ndarray) -> Callable[[], None]:
        """A function that runs the signature from and into those of the `shared` arrays that it names."""
        names, number = self._signatures[signature], self._model.get_signature_index(signature)
        sizes = [arrays[name].size for name in names["inputs"]]
        inputs, outputs = (
            [TensorBuffer.create_from_host_memory(arrays[name]) for name in names[side]]
            for side in ("inputs", "outputs")
        )

        def run() -> None:
            if self._sizes.get(number) != sizes:
                self._sizes.pop(number, None)  # In case this is interrupted.
                for index, size in enumerate(sizes):
                    self._model.resize_input_tensor(index, [size], number)
                self._sizes[number] = sizes
            self._model.run_by_index(number, inputs, outputs)

        return run


def _close(model: CompiledModel) -> None:
    with silenced():
        model.environment.close()
        model.close()


@atexit.register
def _silence_the_exit() -> None:
    """LiteRT logs as it is unloaded, and Python cannot set its level. Python's own stderr stays open."""
    if sys.stderr is sys.__stderr__:
        sys.stderr = open(os.dup(2), "w", buffering=1, errors="replace")  # noqa: SIM115
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def shared(*shape: int, dtype: type = np.float32) -> np.ndarray:
    """An empty array for `bound`. XNNPACK may read a little past its end."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.empty(size + 2 * _ALIGNMENT, np.uint8)
    start = -room.ctypes.data % _ALIGNMENT
    return room[start : start + size].view(dtype).reshape(shape)


def shared_copy(values: np.ndarray) -> np.ndarray:
    copy = shared(*values.shape)
    copy[...] = values
    return copy
