"""Shapes. A tensor's name ends in its axes, with these letters everywhere:

B batch, H heads, T new positions, S memory slots, K head width, D width, V vocabulary, L layers.
"""

from typing import Any

import tensorflow as tf


def sizes(x: tf.Tensor) -> list[Any]:
    """The shape, in plain numbers where they are known: they cost no operations to trace and compile."""
    return [tf.shape(x)[axis] if size is None else size for axis, size in enumerate(x.shape)]
