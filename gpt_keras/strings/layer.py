"""From strings to a model's input, as a function for `dataset.map` and as a Keras layer."""

import re
from numbers import Integral
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from gpt_keras.formats.tokenizer_files import find_tokenizer, folder_reader, store_tokenizer
from gpt_keras.layers import input_error, register
from gpt_keras.strings import registry
from gpt_keras.strings.graph_tokenizer import as_written, graph_tokenizer
from gpt_keras.tokenizers import Tokenizer


@register
class TokenizerLayer(keras.layers.Layer):
    """Strings [batch] to {"token_ids", "padding_mask"}, each [batch, longest] and padded on the right.

    Each row opens with the start token, closes with the end token if `add_end`, and is cut to `max_length`.
    """

    def __init__(
        self, tokenizer: Tokenizer | None, max_length: int | None = None, add_end: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        _check(tokenizer, max_length, add_end)
        self.tokenizer = tokenizer  # None only while a saved layer waits for its assets.
        self.max_length, self.add_end = max_length, add_end
        self.supports_jit = False  # XLA has no strings.
        self._convert_input_args = False
        self._allow_non_tensor_positional_args = True
        self.built = True

    def call(self, texts: Any) -> dict[str, tf.Tensor]:
        if self.tokenizer is None:
            raise input_error("this layer has no tokenizer; give one to TokenizerLayer(tokenizer)")
        return tokenize(self.tokenizer, texts, self.max_length, self.add_end)

    def compute_output_spec(self, texts: keras.KerasTensor) -> dict[str, keras.KerasTensor]:
        _check_strings(texts.dtype, texts.shape)
        shape = (*texts.shape[:1], None)
        return {
            "token_ids": keras.KerasTensor(shape, "int32"),
            "padding_mask": keras.KerasTensor(shape, "bool"),
        }

    def get_config(self) -> dict[str, Any]:
        own = {"max_length": self.max_length, "add_end": self.add_end}
        return {**super().get_config(), **own, "tokenizer_key": registry.key_of(self.tokenizer)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "TokenizerLayer":
        options = dict(config)
        return cls(registry.find(options.pop("tokenizer_key")), **options)

    def save_assets(self, folder: str) -> None:
        if self.tokenizer is not None:
            store_tokenizer(self.tokenizer, folder)

    def load_assets(self, folder: str | None) -> None:
        if folder and (tokenizer := find_tokenizer(folder_reader(folder))):
            self.tokenizer = tokenizer


@as_written
def tokenize(tokenizer: Tokenizer, texts: Any, max_length: int | None, add_end: bool) -> dict[str, Any]:
    """What `TokenizerLayer` gives. One string alone gives vectors, for `dataset.padded_batch`."""
    if isinstance(texts, keras.KerasTensor):
        return TokenizerLayer(tokenizer, max_length, add_end)(texts)
    _check(tokenizer, max_length, add_end)
    if not tf.is_tensor(texts):
        texts = tf.constant(np.asarray(texts, object).tolist(), None if np.size(texts) else tf.string)
    rows = encode_rows(tokenizer, texts, add_end)
    if max_length is not None:
        rows = rows[:, :max_length]
    batch = {"token_ids": rows.to_tensor(), "padding_mask": tf.sequence_mask(rows.row_lengths())}
    return {name: rows_BT[0] for name, rows_BT in batch.items()} if texts.shape.rank == 0 else batch


def encode_rows(tokenizer: Tokenizer, texts: tf.Tensor, add_end: bool = False) -> tf.RaggedTensor:
    """Each text's ids, after the start token. A text that has typed a marker which is added gets only one."""
    _check_strings(texts.dtype.name, texts.shape if texts.shape.rank is not None else ())
    texts = tf.reshape(texts, [-1])
    if start := tokenizer.marker_name(tokenizer.start_id):
        texts = tf.strings.regex_replace(texts, rf"\A{re.escape(start)}", "", replace_global=False)
    if add_end and (end := tokenizer.marker_name(tokenizer.end_id)):
        texts = tf.strings.regex_replace(texts, rf"{re.escape(end)}\s*\z", "", replace_global=False)
    ids = graph_tokenizer(tokenizer).encode(texts)
    column = [ids.nrows(), 1]
    ends = [tf.fill(column, tokenizer.end_id)] if add_end else []
    return tf.concat([tf.fill(column, tokenizer.start_id), ids, *ends], 1)


def _check(tokenizer: Tokenizer | None, max_length: int | None, add_end: bool) -> None:
    if not isinstance(tokenizer, Tokenizer | None):
        raise ValueError(f"tokenizer must be a model's, as in model.tokenizer, got {tokenizer!r}")
    if max_length is not None and not (isinstance(max_length, Integral) and max_length >= 1):
        raise ValueError(f"max_length must be a whole number, at least 1, or None, got {max_length!r}")
    if add_end and tokenizer is not None and tokenizer.end_id is None:
        raise ValueError("add_end needs an end token, and this tokenizer has none")


def _check_strings(dtype: str, shape: Any) -> None:
    if dtype != "string" or tuple(shape)[1:] not in ((), (1,)):
        raise input_error(f"the tokenizer takes strings of shape [batch], got {dtype} of shape {list(shape)}")
