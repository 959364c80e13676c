"""Shapes. A tensor's name ends in its axes, with these letters everywhere:

B batch, H heads, T new positions, S memory slots, K head width, D width, V vocabulary, L layers.
"""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf


def sizes(x: tf.Tensor) -> list[Any]:
    """The shape, in plain numbers where they are known: they cost no operations to trace and compile."""
    return [tf.shape(x)[axis] if size is None else size for axis, size in enumerate(x.shape)]


def reshape(x: tf.Tensor, shape: Sequence[Any]) -> tf.Tensor:
    """A single size that is not known yet is left for the reshape to find, which also costs no operations."""
    is_constant = sum(map(tf.is_tensor, shape)) == 1
    return tf.reshape(x, [-1 if is_constant and tf.is_tensor(size) else size for size in shape])
