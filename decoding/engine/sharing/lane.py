"""One memory of one row, kept by the host so that a step can write to it in place."""

import math
import mmap
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import tensorflow as tf

from gpt_keras import Memory
from gpt_keras.config import Config


class Lane:
    """A row has a lane for its clean memory, and one for each memory of its steering methods.

    Axis letters: 2 is keys and values, and L layers. The others are as in `gpt_keras.shapes`.
    """

    def __init__(self, config: Config, slots: int) -> None:
        self.entries_2LHSK = _fresh_pages(2, config.layers, config.memory_heads, slots, config.key_width)
        self.arrays = self._views()  # Made anew whenever the lane changes other than by `write`.
        self.hidden_SD = _fresh_pages(slots, config.width)
        self.length = 0  # The slots that the next pass sees, and after which it writes.
        self.known: list[int] = []  # The first slots hold these tokens, as the unsteered model reads them.
        self.unread: list[int] = []  # What has to be read before the row can take a step.

    @property
    def size(self) -> int:
        """In bytes."""
        return self.entries_2LHSK.nbytes + self.hidden_SD.nbytes

    def write(self, ids: Sequence[int] | None, hidden_TD: np.ndarray, entries_2LHTK: np.ndarray) -> None:
        """Add positions. `ids` are their tokens, or None if steering has changed how they were read."""
        start, self.length = self.length, self.length + len(hidden_TD)
        self.entries_2LHSK[:, :, :, start : self.length] = entries_2LHTK
        self.hidden_SD[start : self.length] = hidden_TD
        del self.known[start:]
        if ids is not None and len(self.known) == start:
            self.known += ids

    def memory(self, length: int) -> Memory:
        """The lane as a steering method sees it. Nothing is copied."""
        return Memory(*self._tensors, tf.constant([length]))

    def is_behind(self, memory: Memory) -> bool:
        """Whether `memory` came from this lane."""
        return memory.mem_k[0] is self._tensors[0][0]

    def assign(self, memory: Memory) -> None:
        """Take the keys and values that a method has made or changed."""
        is_changed = False
        for kept_LHSK, own, given in zip(self.entries_2LHSK, self._tensors, memory.tensors, strict=True):
            for layer, tensor in enumerate(given):
                if tensor is not own[layer]:
                    kept_LHSK[layer] = np.asarray(memoryview(tensor))[0]
                    self.known, is_changed = [], True
        if is_changed:
            self.arrays = self._views()

    def _views(self) -> list[np.ndarray]:
        return [layer_HSK[None] for part_LHSK in self.entries_2LHSK for layer_HSK in part_LHSK]

    @cached_property
    def _tensors(self) -> tuple[tuple[tf.Tensor, ...], tuple[tf.Tensor, ...]]:
        keys, values = (
            tuple(tf.experimental.dlpack.from_dlpack(layer_HSK[None].__dlpack__()) for layer_HSK in part_LHSK)
            for part_LHSK in self.entries_2LHSK
        )
        return keys, values


def _fresh_pages(*shape: int) -> np.ndarray:
    """Zeros that take memory only where they are written, and give it back to the system when dropped."""
    pages = mmap.mmap(-1, 4 * math.prod(shape), access=mmap.ACCESS_COPY)
    return np.frombuffer(pages, np.float32).reshape(shape)
