"""Rows of token ids, as the parts of the exported graph hand them to each other."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf


class Rows(NamedTuple):
    ids: tf.Tensor  # [B, N], padded on the right.
    sizes: tf.Tensor  # [B]

    @classmethod
    def of(cls, ragged: tf.RaggedTensor) -> "Rows":
        return cls(ragged.to_tensor(), tf.cast(ragged.row_lengths(), tf.int32))

    def ragged(self) -> tf.RaggedTensor:
        return tf.RaggedTensor.from_tensor(self.ids, self.sizes)

    def last(self) -> tf.Tensor:
        return tf.gather(self.ids, self.sizes - 1, batch_dims=1)

    def newest_first(self, count: int) -> tf.Tensor:
        """[B, count]: each row's last ids, and -1 where it has too few."""
        ids_BN = tf.pad(self.ids, [[0, 0], [count, 0]], constant_values=-1)
        return tf.gather(ids_BN, self.sizes[:, None] + tf.range(count)[::-1], batch_dims=1)

    def after(self, token: int) -> "Rows":
        """Each row with `token` before it."""
        return Rows(tf.pad(self.ids, [[0, 0], [1, 0]], constant_values=token), self.sizes + 1)

    def since(self, first_B: tf.Tensor) -> "Rows":
        """Each row from its own place `first` on."""
        sizes_B = self.sizes - first_B
        source_BN = tf.minimum(first_B[:, None] + tf.range(tf.reduce_max(sizes_B)), tf.shape(self.ids)[1] - 1)
        return Rows(tf.gather(self.ids, source_BN, batch_dims=1), sizes_B)

    def with_width(self, width: int) -> "Rows":
        """With so many columns, which no row may exceed."""
        ids_BN = tf.pad(self.ids, [[0, 0], [0, width]])[:, :width]
        return Rows(tf.ensure_shape(ids_BN, [None, width]), self.sizes)

    def extended(self, more: "Rows") -> "Rows":
        """Each row followed by the same row of `more`."""
        sizes_B = self.sizes + more.sizes
        place_N, old_B1 = tf.range(tf.reduce_max(sizes_B)), self.sizes[:, None]
        joined_BM = tf.concat([self.ids, more.ids], 1)
        source_BN = tf.where(place_N < old_B1, place_N, place_N - old_B1 + tf.shape(self.ids)[1])
        source_BN = tf.where(place_N < sizes_B[:, None], source_BN, 0)
        return Rows(tf.gather(joined_BM, source_BN, batch_dims=1), sizes_B)

    def each(self, function: Callable[[tf.Tensor], Any], result: Any) -> Any:
        """`function` of each row's ids, stacked. `result` is the type of what it returns."""
        return tf.map_fn(lambda row: function(row.ids[: row.sizes]), self, fn_output_signature=result)


ROWS = Rows(tf.TensorSpec([None, None], tf.int32), tf.TensorSpec([None], tf.int32))


def take(structure: Any, numbers: tf.Tensor) -> Any:
    """These rows of every tensor."""
    return tf.nest.map_structure(lambda tensor: tf.gather(tensor, numbers), structure)
