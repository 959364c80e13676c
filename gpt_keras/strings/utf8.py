"""Strings as flat arrays of bytes or code points, and back."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

_BYTES = np.array([bytes([byte]) for byte in range(256)], object)
# The first bytes of a character whose last is missing, with each byte read as a Latin-1 character.
_UNFINISHED = (
    r"(?:[\xC2-\xF4]|\xE0[\xA0-\xBF]|[\xE1-\xEF][\x80-\xBF]"
    r"|(?:\xF0[\x90-\xBF]|[\xF1-\xF3][\x80-\xBF]|\xF4[\x80-\x8F])[\x80-\xBF]?)\z"
)


class Units(NamedTuple):
    """The bytes, code points or tokens of many strings, end to end. `owners` numbers each one's string."""

    values: tf.Tensor
    owners: tf.Tensor

    def where(self, kept: tf.Tensor) -> "Units":
        places = tf.where(kept)[:, 0]
        return Units(tf.gather(self.values, places), tf.gather(self.owners, places))

    def are_first(self) -> tf.Tensor:
        return self.owners != before(self.owners, -1)

    def are_last(self) -> tf.Tensor:
        return self.owners != after(self.owners, -1)


def before(values_N: tf.Tensor, first: int) -> tf.Tensor:
    """Each value's left neighbour."""
    return tf.concat([[first], values_N], 0)[:-1]


def after(values_N: tf.Tensor, last: int) -> tf.Tensor:
    """Each value's right neighbour."""
    return tf.concat([values_N, [last]], 0)[1:]


def run_numbers(opens_N: tf.Tensor) -> tf.Tensor:
    """The number of each item's run, from 0, given which items open one."""
    return tf.cumsum(tf.cast(opens_N, tf.int32)) - 1


def least_in_group(values_N: tf.Tensor, groups_N: tf.Tensor) -> tf.Tensor:
    """For each item, the least value in its group. Groups have numbers below N."""
    return tf.gather(tf.math.unsorted_segment_min(values_N, groups_N, tf.size(values_N)), groups_N)


def owners_of(lengths_N: tf.Tensor) -> tf.Tensor:
    """0, 1, 2 and so on, each as many times as its length says."""
    return tf.searchsorted(tf.cumsum(lengths_N), tf.range(tf.reduce_sum(lengths_N)), side="right")


def to_bytes(strings_N: tf.Tensor) -> Units:
    values = tf.io.decode_raw(tf.strings.reduce_join(strings_N), tf.uint8)
    return Units(tf.cast(values, tf.int32), owners_of(tf.strings.length(strings_N)))


def to_points(strings_N: tf.Tensor) -> Units:
    splits, points = tf.raw_ops.UnicodeDecode(input=strings_N, input_encoding="UTF-8", Tsplits=tf.int32)
    return Units(points, owners_of(splits[1:] - splits[:-1]))


def from_points(points: Units, count: tf.Tensor) -> tf.Tensor:
    """`count` strings. TensorFlow's own encoder would replace noncharacters such as U+FFFE."""
    encoded = flattened(bytes_of(points.values), points.owners)
    return tf.strings.unsorted_segment_join(tf.gather(_BYTES, encoded.values), encoded.owners, count)


def bytes_of(points_N: tf.Tensor) -> tf.Tensor:
    """[N, 4]: each code point's UTF-8 bytes, and then -1."""
    points_N1 = points_N[:, None]
    extra_N1 = tf.reduce_sum(tf.cast(points_N1 >= [0x80, 0x800, 0x10000], tf.int32), 1, keepdims=True)
    to_come_N4 = extra_N1 - tf.range(4)
    bits_N4 = tf.bitwise.right_shift(points_N1, 6 * tf.maximum(to_come_N4, 0))
    first_N1 = tf.gather([0, 0xC0, 0xE0, 0xF0], extra_N1) + bits_N4[:, :1]
    return tf.where(to_come_N4 >= 0, tf.concat([first_N1, 0x80 + bits_N4[:, 1:] % 64], 1), -1)


def flattened(values_NK: tf.Tensor, owners_N: tf.Tensor) -> Units:
    """Rows end to end, without their negative values."""
    places = tf.where(values_NK >= 0)
    return Units(tf.gather_nd(values_NK, places), tf.gather(owners_N, places[:, 0]))


def repaired(strings: tf.Tensor) -> tf.Tensor:
    """Valid UTF-8, with U+FFFD for whatever was not."""
    return tf.strings.unicode_transcode(strings, "UTF-8", "UTF-8")


def without_unfinished_end(strings_N: tf.Tensor) -> tf.Tensor:
    as_latin_N = tf.strings.unicode_transcode(strings_N, "ISO-8859-1", "UTF-8")
    kept_N = tf.strings.length(tf.strings.regex_replace(as_latin_N, _UNFINISHED, ""), unit="UTF8_CHAR")
    return tf.strings.substr(strings_N, tf.zeros_like(kept_N), kept_N)
