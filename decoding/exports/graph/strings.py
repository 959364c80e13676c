"""Python's string methods that TensorFlow lacks, for tensors of strings."""

import tensorflow as tf

# The characters that `str.isspace` accepts, as a regular expression. None lies past U+3000.
SPACE = "[" + "".join(f"\\x{{{code:x}}}" for code in range(0x3001) if chr(code).isspace()) + "]"


def starts_with(texts: tf.Tensor, prefix: tf.Tensor) -> tf.Tensor:
    """There is one prefix for all texts, or one for each."""
    size = tf.strings.length(prefix)
    return tf.strings.substr(texts, tf.zeros_like(size), size) == prefix


def without_prefix(texts: tf.Tensor, prefix: tf.Tensor) -> tf.Tensor:
    first = tf.where(starts_with(texts, prefix), tf.strings.length(prefix), 0)
    return tf.strings.substr(texts, first, tf.strings.length(texts) - first)


def capitalised(words: tf.Tensor) -> tf.Tensor:
    """For words in lower case."""
    first = tf.strings.substr(words, 0, 1, "UTF8_CHAR")
    return tf.strings.upper(first, "utf-8") + without_prefix(words, first)
