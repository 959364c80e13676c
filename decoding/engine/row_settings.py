"""The settings as tensors. They are arguments of the compiled program, so changing one recompiles nothing."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from decoding.settings import Settings
from gpt_keras import randomness

_ALWAYS = 2**31 - 1


class RowSettings(NamedTuple):
    """Each field has a value for each row, so rows with different settings can share a batch."""

    key: tf.Tensor  # Decides the row's random draws.
    temperature: tf.Tensor  # 0 is greedy.
    top_k: tf.Tensor  # 0 keeps every token.
    top_p: tf.Tensor
    min_p: tf.Tensor
    repetition_penalty: tf.Tensor
    no_repeat_ngram: tf.Tensor
    strength: tf.Tensor
    grad_length: tf.Tensor  # Steering ends after this many tokens.

    @classmethod
    def of(cls, settings: Settings, key: Any = 0) -> "RowSettings":
        """One row's values, for `stack_rows`."""
        top_k, top_p = settings.filters
        return cls(
            key=tf.cast(key, tf.uint32),
            temperature=np.float32(0 if settings.greedy else settings.temperature),
            top_k=np.int32(top_k),
            top_p=np.float32(top_p),
            min_p=np.float32(settings.min_p or 0),
            repetition_penalty=np.float32(settings.repetition_penalty),
            no_repeat_ngram=np.int32(settings.no_repeat_ngram),
            strength=np.float32(1 if settings.strength is None else settings.strength),
            grad_length=np.int32(_ALWAYS if settings.grad_length is None else settings.grad_length),
        )


def stack_rows(rows: Sequence[Any]) -> Any:
    """From one structure of values for each row, one such structure of tensors with a row axis."""
    return tf.nest.map_structure(lambda *values: tf.stack(values), *rows)


def row_key(seed: tf.Tensor | int, sample: tf.Tensor | int, prompt_ids: tf.Tensor) -> tf.Tensor:
    """Randomness depends on the seed, the prompt and the sample's number, and never on the batch."""
    mixed = randomness.fold_in(tf.cast(prompt_ids, tf.uint32), tf.range(tf.size(prompt_ids)))
    prompt_hash = tf.reduce_sum(tf.cast(mixed, tf.int64)) % 2**32
    return randomness.fold_in(randomness.fold_in(tf.cast(seed, tf.uint32), prompt_hash), sample)
