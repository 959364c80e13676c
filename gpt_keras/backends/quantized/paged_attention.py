"""Attention of one new token a row over pages, in NumPy. Each page is read once, and where it lies.

Axis letters: R rows, M a row's pages, N pages of the pool, A the rows that read a page, P a page's slots,
G the queries that share a head of keys. The others are as in `gpt_keras.shapes`.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpt_keras.backends.pages import PAGE_SIZE, PagedMemory
from gpt_keras.config import Config


class _Run(NamedTuple):
    """Pages that lie side by side in the pool, and have equally many readers. One product serves them all."""

    pages: slice
    rows_NA: np.ndarray
    places_NA: np.ndarray  # Which of that row's pages it is.


class PagedAttention:
    """For one step: it finds out who reads which page, and then serves every layer."""

    def __init__(self, config: Config, memories: Sequence[PagedMemory]) -> None:
        self._runs = _runs(memories)
        rows, most = len(memories), max(len(memory.pages) for memory in memories)
        heads = (config.memory_heads, config.heads // config.memory_heads)
        # A row's new token has a place of its own, after its pages.
        self._scores_RHGMP = np.zeros((rows, *heads, most + 1, PAGE_SIZE), np.float32)
        self._reads_MRHGK = np.zeros((most + 1, rows, *heads, config.key_width), np.float32)
        lengths_R = np.array([memory.length for memory in memories])
        is_seen_RS = np.arange((most + 1) * PAGE_SIZE) < lengths_R[:, None]
        is_seen_RS[:, -PAGE_SIZE] = True
        self._unseen_R11S = np.where(is_seen_RS, np.float32(0), -np.inf)[:, None, None]

    def __call__(
        self, pool_N2HPK: np.ndarray, q_RHGK: np.ndarray, k_RHK: np.ndarray, v_RHK: np.ndarray
    ) -> np.ndarray:
        """[R, H, G, K]: what each query reads from its row's pages and its own token."""
        scores_RHGMP, reads_MRHGK = self._scores_RHGMP, self._reads_MRHGK
        q_RHGK = q_RHGK * q_RHGK.shape[-1] ** -0.5
        for pages, rows_NA, places_NA in self._runs:
            keys_NHKP = pool_N2HPK[pages, 0].swapaxes(-1, -2)
            scores_RHGMP[rows_NA, :, :, places_NA] = _for_each_reader(q_RHGK[rows_NA], keys_NHKP)
        scores_RHGMP[..., -1, 0] = np.vecdot(q_RHGK, k_RHK[:, :, None])

        weights_RHGS = scores_RHGMP.reshape(*q_RHGK.shape[:3], -1) + self._unseen_R11S
        weights_RHGS -= weights_RHGS.max(-1, keepdims=True)
        weights_RHGMP = np.exp(weights_RHGS, weights_RHGS).reshape(scores_RHGMP.shape)

        for pages, rows_NA, places_NA in self._runs:
            weights_NAHGP = weights_RHGMP[rows_NA, :, :, places_NA]
            reads_MRHGK[places_NA, rows_NA] = _for_each_reader(weights_NAHGP, pool_N2HPK[pages, 1])
        reads_MRHGK[-1] = weights_RHGMP[..., -1, :1] * v_RHK[:, :, None]
        return reads_MRHGK.sum(0) / weights_RHGS.sum(-1, keepdims=True)


def _for_each_reader(left_NAHGI: np.ndarray, right_NHIO: np.ndarray) -> np.ndarray:
    """[N, A, H, G, O]. A page's readers are laid end to end, so that they share one product."""
    pages, readers, heads, group, _ = left_NAHGI.shape
    product = left_NAHGI.swapaxes(1, 2).reshape(pages, heads, readers * group, -1) @ right_NHIO
    return product.reshape(pages, heads, readers, group, -1).swapaxes(1, 2)


def _runs(memories: Sequence[PagedMemory]) -> list[_Run]:
    readers = defaultdict(list)
    for row, memory in enumerate(memories):
        for place, page in enumerate(memory.pages):
            readers[page.number].append((row, place))
    runs = []
    # Within a run, a page's number less its rank stays the same.
    ranked = enumerate(sorted(readers))
    for _, run in itertools.groupby(ranked, lambda pair: (pair[1] - pair[0], len(readers[pair[1]]))):
        numbers = [number for _, number in run]
        pairs_NA2 = np.array([readers[number] for number in numbers])
        runs.append(_Run(slice(numbers[0], numbers[-1] + 1), pairs_NA2[..., 0], pairs_NA2[..., 1]))
    return runs
