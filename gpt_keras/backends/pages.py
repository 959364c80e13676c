"""The key/value memory of decoding: pages that the host writes in place, and that texts share.

Axis letters: N pages, P a page's slots, 2 keys and values. The others are as in `gpt_keras.shapes`.
"""

import contextlib
import functools
import heapq
import math
import mmap
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpt_keras.config import Config

PAGE_SIZE = 32
MOST_ROWS = 64  # Of one step.
_FEWEST_PAGES = 256
_GROWTH = 4  # Each size of pool compiles a program of its own, so there are few sizes.


class Page:
    """It is free again once no memory holds it. A slot that has been filled never changes."""

    def __init__(self, free: list[int]) -> None:
        self.number, self.filled = heapq.heappop(free), 0
        self._release = functools.partial(heapq.heappush, free, self.number)

    def __del__(self) -> None:
        self._release()


class PagedMemory(NamedTuple):
    """One text's memory. It is a value, so to fork a text is to keep it, and nothing is copied."""

    pages: tuple[Page, ...] = ()
    length: int = 0

    def first(self, length: int) -> "PagedMemory":
        """The memory of the first so many positions."""
        length = min(length, self.length)
        return PagedMemory(self.pages[: math.ceil(length / PAGE_SIZE)], length)

    def slots(self) -> np.ndarray:
        """Where each position lies in the pool, counted in slots from its start."""
        numbers_M1 = np.array([page.number for page in self.pages], np.int64)[:, None]
        return (numbers_M1 * PAGE_SIZE + np.arange(PAGE_SIZE)).ravel()[: self.length]


class Output(NamedTuple):
    """What a pass gives, for a pool to append."""

    hidden_RTD: np.ndarray
    entries_RTL2HK: np.ndarray


class PagePool:
    """Beside each position's keys and values it keeps the final hidden state, for scores and for heads."""

    layers: np.ndarray  # [L, N, 2, H, P, K]: the keys and values.
    _hidden_NPD: np.ndarray

    def __init__(self, config: Config, tokens: int = 0) -> None:
        """It begins with room for so many `tokens` at least, which takes no memory until it is used."""
        self.config, self.size, self._ever_used = config, 0, 0
        self._free: list[int] = []
        size = _FEWEST_PAGES
        while size * PAGE_SIZE < tokens:
            size *= _GROWTH
        self._resize(size)

    def append(self, memory: PagedMemory, hidden_TD: np.ndarray, entries_TL2HK: np.ndarray) -> PagedMemory:
        pages, length, done = list(memory.pages), memory.length, 0
        while done < len(hidden_TD):
            start = (length + done) % PAGE_SIZE
            if not start:
                pages.append(self._new_page())
            elif pages[-1].filled != start:  # Another text has gone on from here.
                pages[-1] = self._copy(pages[-1])
            page, count = pages[-1], min(PAGE_SIZE - start, len(hidden_TD) - done)
            slots, new = slice(start, start + count), slice(done, done + count)
            self.layers[:, page.number, :, :, slots] = np.moveaxis(entries_TL2HK[new], 0, 3)
            self._hidden_NPD[page.number, slots] = hidden_TD[new]
            page.filled, done = start + count, done + count
        return PagedMemory(tuple(pages), length + done)

    def hidden(self, memory: PagedMemory, start: int = 0) -> np.ndarray:
        """[T, D]: the final hidden states from the position `start` on."""
        return self._hidden_NPD[np.divmod(memory.slots()[start:], PAGE_SIZE)]

    def of_layer(self, layer: int, memory: PagedMemory) -> np.ndarray:
        """[2, H, S, K]: a copy of the memory's keys and values in one layer."""
        pages_2HMPK = np.moveaxis(self.layers[layer, [page.number for page in memory.pages]], 0, 2)
        _, heads, pages, _, width = pages_2HMPK.shape
        return pages_2HMPK.reshape(2, heads, pages * PAGE_SIZE, width)[:, :, : memory.length]

    def newest_values(self, memory: PagedMemory) -> np.ndarray:
        """[L, H, K]: the values of the memory's last position."""
        page, slot = divmod(memory.length - 1, PAGE_SIZE)
        return self.layers[:, memory.pages[page].number, 1, :, slot].copy()

    def dense(self, memories: Sequence[PagedMemory]) -> np.ndarray:
        """[L, 2, B, H, S, K]: a copy with a row for each, and a spare slot past the longest."""
        config, longest = self.config, max(memory.length for memory in memories)
        shape = (len(memories), config.memory_heads, longest + 1, config.key_width)
        dense_L2BHSK = np.zeros((config.layers, 2, *shape), np.float32)
        for row, memory in enumerate(memories):
            for start, page in zip(range(0, memory.length, PAGE_SIZE), memory.pages, strict=True):
                count = min(PAGE_SIZE, memory.length - start)
                dense_L2BHSK[:, :, row, :, start : start + count] = self.layers[:, page.number, :, :, :count]
        return dense_L2BHSK

    def _new_page(self) -> Page:
        if not self._free:
            self._resize(self.size * _GROWTH)
        page = Page(self._free)
        if page.number < self._ever_used:  # An empty slot has no weight, but 0 times an old NaN is NaN.
            self.layers[:, page.number] = 0
        self._ever_used = max(self._ever_used, page.number + 1)
        return page

    def _copy(self, page: Page) -> Page:
        twin = self._new_page()
        self.layers[:, twin.number] = self.layers[:, page.number]
        self._hidden_NPD[twin.number] = self._hidden_NPD[page.number]
        return twin

    def _resize(self, size: int) -> None:
        config, old = self.config, self.size
        entries = _untouched(config.layers, size, 2, config.memory_heads, PAGE_SIZE, config.key_width)
        hidden = _untouched(size, PAGE_SIZE, config.width)
        if old:
            entries[:, :old], hidden[:old] = self.layers, self._hidden_NPD
        self.layers, self._hidden_NPD, self.size = entries, hidden, size
        self._free.extend(range(old, size))


def token_bytes(config: Config) -> int:
    """What one position takes in a pool."""
    return 4 * (2 * config.layers * config.memory_heads * config.key_width + config.width)


def _untouched(*shape: int) -> np.ndarray:
    """Zeros that take memory only where they are written, and give it back to the system when dropped."""
    pages = mmap.mmap(-1, 4 * math.prod(shape), access=mmap.ACCESS_COPY)
    with contextlib.suppress(AttributeError, OSError):  # Large pages make first writes quicker.
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.float32).reshape(shape)
