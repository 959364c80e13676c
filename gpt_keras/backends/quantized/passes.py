"""Decoding's passes with rounded weights: the program's stages, and between them attention over the pages.

Axis letters: R rows, N tokens of all rows, G the queries that share a head of keys, 2 keys and values.
The others are as in `gpt_keras.shapes`.
"""

import functools
import threading
from collections.abc import Callable, Sequence

import numpy as np

from gpt_keras.backends.pages import MOST_ROWS, Output, PagedMemory, PagePool
from gpt_keras.backends.quantized.paged_attention import PagedAttention
from gpt_keras.backends.quantized.program import Program, shared, shared_copy
from gpt_keras.config import Config
from gpt_keras_common.commands import silenced

_QUERIES_AT_ONCE = 128  # Of a text that is read. Each such block skips the keys that come after it.
_KEPT_SIZES = 4

# From a layer's number and the new tokens' q, k and v to what they read.
Attending = Callable[[int, np.ndarray, np.ndarray, np.ndarray], np.ndarray]


class QuantizedPasses:
    """It has the methods of `backends.passes.Passes`."""

    def __init__(self, program: Program, config: Config) -> None:
        self._program, self._config, self._lock = program, config, threading.Lock()
        self._stages_for = functools.lru_cache(_KEPT_SIZES)(functools.partial(_Stages, program, config))
        with silenced():  # LiteRT announces itself again at its first run.
            self._attend(np.zeros((2, config.memory_heads, 0, config.key_width)), *self._stages_for(1).qkv)

    def step(
        self, pool: PagePool, memories: Sequence[PagedMemory], ids_R: np.ndarray, shifts_RLD: np.ndarray
    ) -> Output:
        attention = PagedAttention(self._config, memories)

        def attend(layer: int, *qkv: np.ndarray) -> np.ndarray:
            return attention(pool.layers[layer], *qkv).reshape(len(ids_R), -1) + shifts_RLD[:, layer]

        return self._pass(memories, ids_R[:, None], attend)

    def read(self, pool: PagePool, memories: Sequence[PagedMemory], ids_RT: np.ndarray) -> Output:
        def attend(layer: int, *qkv: np.ndarray) -> np.ndarray:
            rows = zip(memories, *(np.split(x, len(memories)) for x in qkv), strict=True)
            return np.concatenate([self._attend(pool.of_layer(layer, past), *own) for past, *own in rows])

        return self._pass(memories, ids_RT, attend)

    def logits(self, hidden_RD: np.ndarray) -> np.ndarray:
        logits_RV = shared(len(hidden_RD), self._config.vocab_size)
        with self._lock:
            for first in range(0, len(hidden_RD), MOST_ROWS):
                some = slice(first, first + MOST_ROWS)
                self._program.bound("logits", hidden=shared_copy(hidden_RD[some]), logits=logits_RV[some])()
        return logits_RV

    def _pass(self, memories: Sequence[PagedMemory], ids_RT: np.ndarray, attend: Attending) -> Output:
        positions_RT = np.array([[memory.length] for memory in memories]) + np.arange(ids_RT.shape[1])
        positions_RT = np.minimum(positions_RT, self._config.context - 1)  # Padding may lie past the end.
        with self._lock:
            found = self._stages_for(ids_RT.size).run(ids_RT.ravel(), positions_RT.ravel(), attend)
        return Output(*(x.reshape(*ids_RT.shape, *x.shape[1:]) for x in found))

    def _attend(
        self, past_2HSK: np.ndarray, q_THGK: np.ndarray, k_THK: np.ndarray, v_THK: np.ndarray
    ) -> np.ndarray:
        """[T, D]: what one text's new tokens read."""
        known, (steps, heads, group, width) = past_2HSK.shape[2], q_THGK.shape
        read_THGK = np.empty_like(q_THGK)
        for first in range(0, steps, _QUERIES_AT_ONCE):
            end = min(first + _QUERIES_AT_ONCE, steps)
            places_S = shared_copy(np.arange(known + end))
            k_HSK, v_HSK = (
                np.concatenate([past_HSK, new_THK[:end].swapaxes(0, 1)], 1, shared(heads, known + end, width))
                for past_HSK, new_THK in zip(past_2HSK, (k_THK, v_THK), strict=True)
            )
            q_HTGK = shared_copy(q_THGK[first:end].swapaxes(0, 1))
            read_HTGK, q_places = shared(*q_HTGK.shape), shared_copy(places_S[known + first :].repeat(group))
            self._program.bound(
                "attend", q=q_HTGK, k=k_HSK, v=v_HSK, q_places=q_places, k_places=places_S, read=read_HTGK
            )()
            read_THGK[first:end] = read_HTGK.swapaxes(0, 1)
        return read_THGK.reshape(steps, -1)


class _Stages:
    """The program's stages, bound to arrays for so many tokens."""

    def __init__(self, program: Program, config: Config, tokens: int) -> None:
        heads, width = config.memory_heads, config.key_width
        self._ids_N, self._positions_N = shared(tokens, dtype=np.int32), shared(tokens)
        self._q_NHGK = shared(tokens, heads, config.heads // heads, width)
        self._k_NHK, self._v_NHK = shared(tokens, heads, width), shared(tokens, heads, width)
        self.qkv = self._q_NHGK, self._k_NHK, self._v_NHK
        self._read_ND = shared(tokens, config.attention_width)
        arrays = {"ids": self._ids_N, "positions": self._positions_N, "read": self._read_ND}
        arrays |= {"q": self._q_NHGK, "k": self._k_NHK, "v": self._v_NHK}
        x_ND, other_ND = shared(tokens, config.width), shared(tokens, config.width)
        self._stages = []
        for number in range(config.layers + 1):
            self._stages.append(program.bound(f"stage_{number}", x=x_ND, x_out=other_ND, **arrays))
            x_ND, other_ND = other_ND, x_ND
        self._hidden_ND = x_ND

    def run(self, ids_N: np.ndarray, positions_N: np.ndarray, attend: Attending) -> tuple[np.ndarray, ...]:
        """The final hidden states, and the new keys and values."""
        *up_to_attention, last = self._stages
        self._ids_N[:], self._positions_N[:] = ids_N, positions_N
        entries_NL2HK = np.empty((len(ids_N), len(up_to_attention), 2, *self._k_NHK.shape[1:]), np.float32)
        for layer, stage in enumerate(up_to_attention):
            stage()
            entries_NL2HK[:, layer, 0], entries_NL2HK[:, layer, 1] = self._k_NHK, self._v_NHK
            self._read_ND[:] = attend(layer, *self.qkv)
        last()
        return self._hidden_ND.copy(), entries_NL2HK
