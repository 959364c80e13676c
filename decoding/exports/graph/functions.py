"""Functions and loops for tensors whose sizes a call decides."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf


def shared(function: Callable[..., Any], *inputs: Any) -> Callable[..., Any]:
    """`function`, traced and stored once. TensorFlow would otherwise copy it into each of its callers."""
    return tf.function(function, inputs, autograph=False, experimental_attributes={"_noinline": True})


def specs(structure: Any) -> Any:
    return tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), structure)


def shaped_like(structure: Any, like: Any) -> Any:
    """The same tensors, with what is known about the shapes of `like`."""
    return tf.nest.map_structure(lambda x, other: tf.ensure_shape(x, other.shape), structure, like)


def in_groups(function: Callable[[tf.Tensor], Any], total: tf.Tensor, size: Any, results: Any) -> Any:
    """Call `function` on the row numbers below `total`, `size` at a time, and join the rows that it returns.

    `results` holds their specs.
    """

    def add_group(done: tf.Tensor, so_far: Any) -> tuple[tf.Tensor, Any]:
        new = function(tf.range(done, tf.minimum(done + size, total)))
        joined = tf.cond(
            done > 0,
            lambda: tf.nest.map_structure(lambda *both: tf.concat(both, 0), so_far, new),
            lambda: new,
        )
        return done + size, shaped_like(joined, results)

    nothing = tf.nest.map_structure(lambda spec: tf.zeros([n or 0 for n in spec.shape], spec.dtype), results)
    shapes = (tf.TensorShape([]), tf.nest.map_structure(lambda spec: spec.shape, results))
    return tf.while_loop(
        lambda done, _: done < total, add_group, (0, nothing), shapes, parallel_iterations=1
    )[1]
