"""Rotary positions (Su et al., arXiv 2104.09864).

A query or key is taken as pairs of numbers, and each pair is turned by an angle that grows with the position,
at a rate of its own. The product of a query and a key then depends only on how far apart they are.
"""

import numpy as np
import tensorflow as tf

from gpt_keras.config import Config


def rates(config: Config) -> np.ndarray:
    """The radians that each pair turns from one position to the next."""
    exponents = np.arange(0, config.key_width, 2, dtype=np.float32) / config.key_width
    plain = 1 / np.float32(config.rotary_base) ** exponents
    # Between the wavelengths that are kept and those that are stretched, the two rates are blended.
    fastest, slowest = 2 * np.pi / config.rotary_kept, 2 * np.pi / config.rotary_stretched
    kept = np.clip((plain - slowest) / (fastest - slowest), 0, 1)
    return plain + (1 - kept) * (plain / config.rotary_stretch - plain)


def rotate(config: Config, x_BHTK: tf.Tensor, positions_BT: tf.Tensor) -> tf.Tensor:
    """Each number of the first half is paired with the one at the same place in the second half."""
    angles_B1TP = tf.expand_dims(tf.expand_dims(tf.cast(positions_BT, tf.float32), 1), 3) * rates(config)
    cos, sin = tf.cast(tf.cos(angles_B1TP), x_BHTK.dtype), tf.cast(tf.sin(angles_B1TP), x_BHTK.dtype)
    first, second = tf.split(x_BHTK, 2, -1)
    return tf.concat([first * cos - second * sin, second * cos + first * sin], -1)
