"""Lookup tables that are only constants, so that any graph can hold them without initialising them."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

MISSING = -1
_LARGEST_KEY = np.iinfo(np.int64).max


class IntTable:
    """From whole numbers to int32, by binary search."""

    def __init__(self, entries: Mapping[int, int]) -> None:
        keys = sorted(entries)
        # With a last key that none exceeds, every search ends inside the table.
        self._keys = np.array([*keys, _LARGEST_KEY], np.int64)
        self._values = np.array([*(entries[key] for key in keys), MISSING], np.int32)

    def look_up(self, keys_N: tf.Tensor, default: int = MISSING) -> tf.Tensor:
        keys_N, known = tf.cast(keys_N, tf.int64), tf.constant(self._keys)
        places_N = tf.searchsorted(known, keys_N)
        return tf.where(tf.gather(known, places_N) == keys_N, tf.gather(self._values, places_N), default)


class StringTable:
    """From strings to int32: a string's hash finds the one entry that it might equal."""

    def __init__(self, entries: Mapping[bytes, int]) -> None:
        self._keys = np.array([*entries, b""], object)
        self._values = np.array([*entries.values(), MISSING], np.int32)
        with tf.init_scope():
            hashes = _hashed(self._keys).numpy().tolist()[:-1]
        self._places = IntTable({hashed: place for place, hashed in enumerate(hashes)})

    def look_up(self, strings_N: tf.Tensor) -> tf.Tensor:
        places_N = self._places.look_up(_hashed(strings_N), default=len(self._keys) - 1)
        is_equal_N = tf.gather(self._keys, places_N) == strings_N
        return tf.where(is_equal_N, tf.gather(self._values, places_N), MISSING)


def pair_key(left: int, right: int) -> int:
    """One key for two token ids or code points."""
    return left * 2**32 + right


def pair_keys(left_N: tf.Tensor, right_N: tf.Tensor) -> tf.Tensor:
    return tf.cast(left_N, tf.int64) * 2**32 + tf.cast(right_N, tf.int64)


def _hashed(strings: tf.Tensor) -> tf.Tensor:
    return tf.strings.to_hash_bucket_fast(strings, _LARGEST_KEY)
