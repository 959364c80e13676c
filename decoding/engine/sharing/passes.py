"""The model's passes over lanes: plain graphs, each traced once for any number of rows and any length.

Axis letters: R lanes, 2 keys and values, L layers. The others are as in `gpt_keras.shapes`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from decoding.engine.sharing.lane import Lane
from gpt_keras import Memory, Transformer
from gpt_keras.backends.xla import EXACT


class Passes:
    """One thread may use it at a time."""

    def __init__(self, model: Transformer) -> None:
        self._model, config = model, model.config
        self._lanes: list[Lane] = []  # Those of the pass that is running.
        self.no_shifts_1LD = np.zeros([1, config.layers, config.attention_width], np.float32)

        ids, lengths = tf.TensorSpec([None, None], tf.int32), tf.TensorSpec([None], tf.int32)
        shifts = tf.TensorSpec([None, config.layers, config.attention_width])
        hidden = tf.TensorSpec([None, config.width])
        layers = (tf.TensorSpec([None, config.memory_heads, None, config.key_width]),) * config.layers
        self._forward = EXACT.program(self._trace_forward, (ids, lengths, shifts))
        self.logits = EXACT.program(model.logits, (hidden,))
        self.value_gradient = EXACT.program(
            self._trace_gradient, (ids, Memory(layers, layers, lengths), shifts, hidden)
        )

    def forward(
        self, lanes: Sequence[Lane], ids_RT: np.ndarray, shifts_RLD: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The hidden states [R, T, D] and entries [R, 2, L, H, T, K] of tokens that follow each lane's."""
        shifts_RLD = self.no_shifts_1LD if shifts_RLD is None else shifts_RLD
        hidden_RTD, entries_2LRHTK = self._run(lanes, ids_RT, shifts_RLD)
        return hidden_RTD, np.moveaxis(entries_2LRHTK, 2, 0)

    def _run(
        self, lanes: Sequence[Lane], ids_RT: np.ndarray, shifts_RLD: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        lengths_R = np.array([lane.length for lane in lanes], np.int32)
        self._lanes[:] = lanes
        try:
            hidden_RTD, entries_2LRHTK = self._forward(ids_RT, lengths_R, shifts_RLD)
        finally:
            self._lanes.clear()
        return hidden_RTD.numpy(), np.asarray(memoryview(entries_2LRHTK))

    def read_some(self, lanes: Sequence[Lane], most_tokens: int) -> int:
        """Read about `most_tokens` of what these lanes have unread, in one pass, and return how many."""
        pieces = [lane.unread[: max(1, most_tokens // len(lanes))] for lane in lanes]
        ids_RT = np.zeros([len(lanes), max(map(len, pieces))], np.int32)
        for ids_T, piece in zip(ids_RT, pieces, strict=True):
            ids_T[: len(piece)] = piece
        read = zip(lanes, pieces, *self.forward(lanes, ids_RT), strict=True)
        for lane, piece, hidden_TD, entries_2LHTK in read:
            lane.write(piece, hidden_TD[: len(piece)], entries_2LHTK[:, :, :, : len(piece)])
            del lane.unread[: len(piece)]
        return ids_RT.size

    def _trace_forward(self, ids_RT: tf.Tensor, lengths_R: tf.Tensor, shifts_RLD: tf.Tensor) -> Any:
        memory: Any = _MemoryOfLanes(self._lanes, lengths_R, self._model.config.layers)
        hidden_RTD, entries = EXACT.forward(self._model, ids_RT, [memory], shifts_RLD)
        return hidden_RTD, tf.stack([tf.stack(entries.mem_k), tf.stack(entries.mem_v)])

    def _trace_gradient(
        self, ids_B1: tf.Tensor, memory: Memory, shifts_BLD: tf.Tensor, pull_BD: tf.Tensor
    ) -> Any:
        """A gradient at the newest token's hidden state, carried back to the memory's values."""
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(memory.mem_v)
            hidden_B1D, _ = EXACT.forward(self._model, ids_B1, [memory], shifts_BLD)
        return tape.gradient(hidden_B1D, memory.mem_v, pull_BD[:, None])


@dataclass(eq=False)
class _MemoryOfLanes:
    """Stands for a `Memory` in the forward pass."""

    lanes: list[Lane]
    lengths: tf.Tensor
    layers: int

    def pasts(self) -> list["_PastOfLanes"]:
        return [_PastOfLanes(self.lanes, layer) for layer in range(self.layers)]


class _PastOfLanes:
    """Stands for a `Past`. NumPy reads each lane where it lies, and only as far as it is filled.

    In one tensor, every row would have to be as long as the longest, and be copied as rows come and go.
    """

    def __init__(self, lanes: list[Lane], layer: int) -> None:
        self._lanes, self._layer = lanes, layer

    def scores(self, q_RHTK: tf.Tensor) -> tf.Tensor:
        scores_RHTS = tf.numpy_function(self._scores, [q_RHTK], tf.float32)
        return tf.ensure_shape(scores_RHTS, [None] * 4)

    def values(self, weights_RHTS: tf.Tensor) -> tf.Tensor:
        values_RHTK = tf.numpy_function(self._values, [weights_RHTS], tf.float32)
        return tf.ensure_shape(values_RHTK, [None] * 4)

    def _scores(self, q_RHTK: np.ndarray) -> np.ndarray:
        longest = max(lane.length for lane in self._lanes)
        scores_RHTS = np.full([*q_RHTK.shape[:3], longest], -np.inf, np.float32)
        for row, lane in enumerate(self._lanes):
            keys_HSK = lane.entries_2LHSK[0, self._layer, :, : lane.length]
            scores_RHTS[row, :, :, : lane.length] = q_RHTK[row] @ keys_HSK.swapaxes(1, 2)
        return scores_RHTS

    def _values(self, weights_RHTS: np.ndarray) -> np.ndarray:
        values_RHTK = [
            weights_HTS[:, :, : lane.length] @ lane.entries_2LHSK[1, self._layer, :, : lane.length]
            for weights_HTS, lane in zip(weights_RHTS, self._lanes, strict=True)
        ]
        return np.stack(values_RHTK)
