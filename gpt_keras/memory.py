"""The key/value cache, H in the PPLM paper: a fixed-size value that is passed in and returned."""

from typing import NamedTuple

import tensorflow as tf

from gpt_keras import ops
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
        slots_BT = self.lengths[:, None] + tf.range(ops.sizes(new.mem_k[0])[2])
        mem_k, mem_v = tf.nest.map_structure(lambda a, b: ops.write(a, slots_BT, b), self[:2], new[:2])
        return Memory(mem_k, mem_v, self.lengths + new.lengths)
