"""The key/value cache, H in the PPLM paper: a fixed-size value that is passed in and returned."""

from typing import NamedTuple

import tensorflow as tf

from gpt_keras.config import Config

Layers = tuple[tf.Tensor, ...]


class Memory(NamedTuple):
    """One float32 [batch, heads, slots, head width] tensor a layer; row b fills its first `lengths[b]` slots.

    A token's slot is its position, so rows of different lengths need no padding between them.
    """

    mem_k: Layers
    mem_v: Layers
    lengths: tf.Tensor

    @classmethod
    def empty(cls, config: Config, rows: int, slots: int) -> "Memory":
        zeros = (tf.zeros([rows, config.heads, slots, config.width // config.heads]),) * config.layers
        return cls(zeros, zeros, tf.zeros([rows], tf.int32))

    def append(self, new: "Memory") -> "Memory":
        """Write `new`, as `Transformer.forward` returns it, after each row's last position."""
        rows, heads, steps = (tf.shape(new.mem_k[0])[axis] for axis in range(3))
        row, head, step = tf.meshgrid(tf.range(rows), tf.range(heads), tf.range(steps), indexing="ij")
        index_BHT3 = tf.stack([row, head, self.lengths[:, None, None] + step], -1)

        def write(old: Layers, fresh: Layers) -> Layers:
            return tuple(
                tf.tensor_scatter_nd_update(a, index_BHT3, b) for a, b in zip(old, fresh, strict=True)
            )

        return Memory(write(self.mem_k, new.mem_k), write(self.mem_v, new.mem_v), self.lengths + new.lengths)
