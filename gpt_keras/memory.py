"""The key/value cache, H in the PPLM paper: a fixed-size value that is passed in and returned."""

from typing import NamedTuple

import tensorflow as tf

from gpt_keras.attention import Past
from gpt_keras.config import Config
from gpt_keras.shapes import sizes

Layers = tuple[tf.Tensor, ...]


class Memory(NamedTuple):
    """A float32 [batch, key heads, slots, head width] tensor a layer. Row b fills `lengths[b]` slots.

    A token's slot is its position, so rows of different lengths need no padding between them.
    """

    mem_k: Layers
    mem_v: Layers
    lengths: tf.Tensor

    @classmethod
    def empty(cls, config: Config, rows: int, slots: int) -> "Memory":
        zeros = (tf.zeros([rows, config.memory_heads, slots, config.key_width]),) * config.layers
        return cls(zeros, zeros, tf.zeros([rows], tf.int32))

    @property
    def tensors(self) -> tuple[Layers, Layers]:
        """The keys and the values, without the lengths."""
        return self.mem_k, self.mem_v

    def filled_slots(self) -> tf.Tensor:
        """[batch, slots]: True where a slot holds a position."""
        return tf.range(sizes(self.mem_k[0])[2]) < self.lengths[:, None]

    def pasts(self) -> list[Past]:
        """What each layer's attention reads. A forward pass needs only this and `lengths`."""
        filled_BS = self.filled_slots()
        return [Past(keys, values, filled_BS) for keys, values in zip(self.mem_k, self.mem_v, strict=True)]

    def append(self, new: "Memory") -> "Memory":
        """Write `new`, as `Transformer.forward` returns it, after each row's last position."""
        row_BHT, head_BHT, step_BHT = tf.meshgrid(*map(tf.range, sizes(new.mem_k[0])[:3]), indexing="ij")
        index_BHT3 = tf.stack([row_BHT, head_BHT, self.lengths[:, None, None] + step_BHT], -1)
        mem_k, mem_v = tf.nest.map_structure(
            lambda kept, added: tf.tensor_scatter_nd_update(kept, index_BHT3, added),
            self.tensors,
            new.tensors,
        )
        return Memory(mem_k, mem_v, self.lengths + new.lengths)

    def without_padding(self, padding_mask_BT: tf.Tensor) -> "Memory":
        """Each row's real positions, moved to its first slots. The mask is False at padding."""
        real_BT = tf.cast(padding_mask_BT, tf.int32)
        order_BT = tf.argsort(1 - real_BT, stable=True)
        mem_k, mem_v = tf.nest.map_structure(
            lambda x_BHTK: tf.gather(x_BHTK, order_BT, axis=2, batch_dims=1), self.tensors
        )
        return Memory(mem_k, mem_v, tf.reduce_sum(real_BT, 1))
