"""The model's memories in a saved graph, which has no host to keep pages: dense, with a row for each reading.

Axis letters: R rows of the memory, N those that are read together. The others are as in `gpt_keras.shapes`.
"""

from typing import NamedTuple

import tensorflow as tf

from decoding.exports.graph.functions import shaped_like
from decoding.exports.graph.rows import Rows, take
from gpt_keras import Memory, Transformer
from gpt_keras.backends import passes
from gpt_keras.shapes import sizes

_FEWEST_SLOTS = 64
_TOKENS_IN_A_PASS = 512  # So that attention's scores stay small, however long a prompt is.


class Memories(NamedTuple):
    """XLA compiles a block for each shape, so the rows and slots are rounded up to a few sizes."""

    memory: Memory
    hidden_sum_RD: tf.Tensor  # Of the positions that each row holds. A head judges a text by their mean.

    @classmethod
    def empty(cls, model: Transformer, rows: tf.Tensor, tokens: tf.Tensor) -> "Memories":
        config = model.config
        doubled = [_FEWEST_SLOTS << n for n in range(config.context.bit_length())]
        slots = tf.minimum(_rounded_up(tokens, doubled), config.context)
        rows = _rounded_up(rows, list(passes.ROW_COUNTS))
        # Each is written in place. Equal `tf.zeros` would be merged into one tensor.
        shape = [rows, config.memory_heads, slots, config.key_width]
        zeros = tuple(
            tf.raw_ops.Empty(shape=shape, dtype=tf.float32, init=True) for _ in range(2 * config.layers)
        )
        memory = Memory(zeros[: config.layers], zeros[config.layers :], tf.zeros([rows], tf.int32))
        return cls(memory, tf.zeros([rows, config.width]))

    def emptied(self, is_emptied_R: tf.Tensor) -> "Memories":
        is_emptied_R = padded(is_emptied_R)
        memory = self.memory._replace(lengths=tf.where(is_emptied_R, 0, self.memory.lengths))
        return Memories(memory, tf.where(is_emptied_R[:, None], 0.0, self.hidden_sum_RD))

    def with_step(self, hidden_R1D: tf.Tensor, new: Memory, is_kept_R: tf.Tensor) -> "Memories":
        """A row that does not keep the new position writes its next one in the same slot."""
        kept_R = tf.cast(padded(is_kept_R), tf.int32)
        return self._with(tf.range(tf.size(kept_R)), hidden_R1D, new._replace(lengths=kept_R))

    def with_read(self, model: Transformer, texts: Rows) -> "Memories":
        """With all but the newest token of each row's text. What they lack is read in pieces."""
        texts = tf.nest.map_structure(padded, texts)

        def unread(memories: Memories) -> tf.Tensor:
            return texts.sizes - 1 - memories.memory.lengths

        def read_some(memories: Memories) -> list[Memories]:
            unread_R = tf.minimum(unread(memories), _TOKENS_IN_A_PASS)
            numbers_N = tf.cast(tf.where(unread_R > 0)[:, 0], tf.int32)
            numbers_N = numbers_N[: _TOKENS_IN_A_PASS // tf.reduce_max(unread_R)]
            ids_NT, sizes_N = take((texts.since(memories.memory.lengths).ids, unread_R), numbers_N)
            piece = Rows(ids_NT[:, : tf.reduce_max(sizes_N)], sizes_N)
            return [shaped_like(memories._with_piece(model, numbers_N, piece), self)]

        return tf.while_loop(lambda memories: tf.reduce_any(unread(memories) > 0), read_some, [self])[0]

    def _with_piece(self, model: Transformer, numbers_N: tf.Tensor, piece: Rows) -> "Memories":
        lengths_N = tf.gather(self.memory.lengths, numbers_N)
        filled = tf.nest.map_structure(lambda x: x[:, :, : tf.reduce_max(lengths_N) + 1], self.memory.tensors)
        mem_k, mem_v = take(filled, numbers_N)
        hidden_NTD, new = passes.forward(model, piece.ids, Memory(mem_k, mem_v, lengths_N), xla_on=False)
        return self._with(numbers_N, hidden_NTD, new._replace(lengths=piece.sizes))

    def _with(self, numbers_N: tf.Tensor, hidden_NTD: tf.Tensor, new: Memory) -> "Memories":
        """These rows go on with the new positions. Padding lands past a length, where nothing attends."""
        memory, steps = self.memory, tf.shape(hidden_NTD)[1]
        _, heads, slots, width = sizes(memory.mem_k[0])
        slot_N1T = tf.minimum(
            tf.gather(memory.lengths, numbers_N)[:, None, None] + tf.range(steps), slots - 1
        )
        place_NHT = (numbers_N[:, None, None] * heads + tf.range(heads)[:, None]) * slots + slot_N1T
        places = tf.reshape(place_NHT, [-1])

        def write(kept_RHSK: tf.Tensor, added_NHTK: tf.Tensor) -> tf.Tensor:
            # Outside XLA, the scatter of `Memory.append` would copy the whole memory for each token.
            kept, added = (tf.reshape(x, [-1, width]) for x in (kept_RHSK, added_NHTK))
            return tf.reshape(tf.raw_ops.InplaceUpdate(x=kept, i=places, v=added), sizes(kept_RHSK))

        mem_k, mem_v = tf.nest.map_structure(write, memory.tensors, new.tensors)
        sum_ND = tf.reduce_sum(tf.where(tf.sequence_mask(new.lengths, steps)[..., None], hidden_NTD, 0.0), 1)
        return Memories(
            Memory(mem_k, mem_v, tf.tensor_scatter_nd_add(memory.lengths, numbers_N[:, None], new.lengths)),
            tf.tensor_scatter_nd_add(self.hidden_sum_RD, numbers_N[:, None], sum_ND),
        )


def padded(x: tf.Tensor) -> tf.Tensor:
    """With rows of zeros, up to one of the numbers that the library's passes take."""
    rows = tf.shape(x)[0]
    missing = _rounded_up(rows, list(passes.ROW_COUNTS)) - rows
    return tf.ensure_shape(tf.pad(x, [[0, missing], *[[0, 0]] * (x.shape.rank - 1)]), [None, *x.shape[1:]])


def _rounded_up(number: tf.Tensor, choices: list[int]) -> tf.Tensor:
    """A number past the largest choice stays as it is."""
    return tf.maximum(tf.reduce_min(tf.where(number <= choices, choices, choices[-1])), number)
