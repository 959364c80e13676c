"""A call's arguments, checked inside the graph. A bad one raises `tf.errors.InvalidArgumentError`."""

from typing import Any

import tensorflow as tf

from decoding.options import MAX_PROMPT_CHARACTERS, RANGES


def checked(value: Any, holds: tf.Tensor, *message: str | tf.Tensor) -> Any:
    """`value`, which nothing can use until the check has passed. The message's parts may be numbers."""
    parts = [part if isinstance(part, str) else tf.strings.as_string(part) for part in message]
    with tf.control_dependencies([tf.debugging.Assert(tf.reduce_all(holds), [tf.strings.join(parts)])]):
        return tf.nest.map_structure(tf.identity, value)


def in_range(name: str, value: tf.Tensor) -> tf.Tensor:
    """The value of one of the library's options, held to the library's range."""
    allowed = RANGES[name]
    above = value > allowed.low if allowed.open_low else value >= allowed.low
    return checked(
        value, above & (value <= allowed.high), f"{name} must be {allowed.in_words()}, got ", value
    )


def valid_text(name: str, texts: tf.Tensor) -> tf.Tensor:
    is_valid = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8") == texts
    texts = checked(texts, is_valid, f"{name} must be valid UTF-8")
    fits = tf.strings.length(texts, "UTF8_CHAR") <= MAX_PROMPT_CHARACTERS
    return checked(texts, fits, f"{name} may have {MAX_PROMPT_CHARACTERS:,} characters at most")
