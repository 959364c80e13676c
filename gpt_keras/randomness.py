"""Random numbers from uint32 keys, with no hidden state: the same eagerly, compiled and in any batch."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpt_keras.arrays import functions_for
from gpt_keras.deferred import tf

_GOLDEN_RATIO = np.uint32(0x9E3779B9)  # It spreads neighbouring integers over all 32 bits.


def key_from(seed_2: tf.Tensor) -> tf.Tensor:
    """The key for a seed in Keras's form, two int32."""
    pair = tf.cast(seed_2, tf.uint32)
    return fold_in(pair[0], pair[1])


def fold_in(key: Any, number: Any) -> Any:
    """A new random key for each `number`; the two broadcast. It may be a tensor or an array."""
    with np.errstate(over="ignore"):  # The products are meant to wrap round.
        return _scramble(_scramble(key) + functions_for(key).cast(number, "uint32") * _GOLDEN_RATIO)


def uniform(key: Any, index: Any) -> Any:
    """Noise in (0, 1) that depends only on the key and the index."""
    xp = functions_for(key)
    top_23_bits = xp.right_shift(fold_in(key, index), 9)  # A float32 holds these exactly.
    return (xp.cast(top_23_bits, "float32") + 0.5) / 2**23


def dropout(x: tf.Tensor, rate: float, key: tf.Tensor | None, site: int) -> tf.Tensor:
    """Without a key, nothing is dropped. `site` tells apart the places that share one."""
    if key is None or rate == 0:
        return x
    kept = uniform(fold_in(key, site), tf.reshape(tf.range(tf.size(x)), tf.shape(x))) >= rate
    return x * (tf.cast(kept, x.dtype) / (1 - rate))


def _scramble(x: Any) -> Any:
    """Hash each uint32 with MurmurHash3's finaliser."""
    xp = functions_for(x)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        x = (x ^ xp.right_shift(x, shift)) * np.uint32(factor)
    return x ^ xp.right_shift(x, 16)
