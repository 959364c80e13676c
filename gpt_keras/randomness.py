"""Random numbers from uint32 keys, with no hidden state: the same eagerly, compiled and in any batch."""

import tensorflow as tf

_GOLDEN_RATIO = 0x9E3779B9  # An odd number that spreads neighbouring integers over all 32 bits.


def key_from(seed_2: tf.Tensor) -> tf.Tensor:
    """The key for a seed in Keras's form, two int32."""
    pair = tf.cast(seed_2, tf.uint32)
    return fold_in(pair[0], pair[1])


def fold_in(key: tf.Tensor, number: tf.Tensor | int) -> tf.Tensor:
    """A new random key for each `number`; the two broadcast."""
    return _scramble(_scramble(key) + tf.cast(number, tf.uint32) * tf.constant(_GOLDEN_RATIO, tf.uint32))


def uniform(key: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    """Noise in (0, 1) that depends only on the key and the index."""
    top_23_bits = tf.bitwise.right_shift(fold_in(key, index), 9)  # A float32 holds these exactly.
    return (tf.cast(top_23_bits, tf.float32) + 0.5) / 2**23


def dropout(x: tf.Tensor, rate: float, key: tf.Tensor | None, site: int) -> tf.Tensor:
    """Without a key, nothing is dropped. `site` tells apart the places that share one."""
    if key is None or rate == 0:
        return x
    kept = uniform(fold_in(key, site), tf.reshape(tf.range(tf.size(x)), tf.shape(x))) >= rate
    return x * (tf.cast(kept, x.dtype) / (1 - rate))


def _scramble(x: tf.Tensor) -> tf.Tensor:
    """Hash each uint32 with MurmurHash3's finaliser."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        x = tf.bitwise.bitwise_xor(x, tf.bitwise.right_shift(x, shift)) * tf.constant(factor, tf.uint32)
    return tf.bitwise.bitwise_xor(x, tf.bitwise.right_shift(x, 16))
