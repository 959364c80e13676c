"""Recognising data that has no targets, and making a dataset of next-token batches from it."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from gpt_keras.strings.batches import ids_and_mask, is_pair, next_token_batch, without_padding
from gpt_keras.strings.graph_tokenizer import as_written
from gpt_keras.strings.layer import encode_rows

if TYPE_CHECKING:
    from gpt_keras.model import Transformer


@dataclass(frozen=True)
class Examples:
    """Texts for `model`. Their `source` is a dataset of batches, or ragged rows of ids in memory."""

    model: "Transformer"
    source: tf.data.Dataset | tf.RaggedTensor
    weights: np.ndarray | None = None  # One for each row in memory.

    @classmethod
    def find(cls, model: "Transformer", data: Any, ids_too: bool) -> "Examples | None":
        """The examples, if `data` is strings or a dict or, with `ids_too`, ids alone or with a mask."""
        if isinstance(data, tf.data.Dataset):
            return cls(model, data) if _has_no_targets(data.element_spec, ids_too) else None
        if (texts := _as_texts(data)) is not None:
            start = model.tokenizer.start_id
            rows = _ragged([[start, *ids] for ids in model.tokenizer.encode_batch(texts)])
        elif isinstance(data, Mapping) or (ids_too and (is_pair(data) or _is_ids(data))):
            rows = without_padding(*ids_and_mask(data))
        else:
            return None
        lengths, most = rows.row_lengths().numpy(), model.config.context + 1
        if not (lengths > 1).any():
            raise ValueError("there is no token to predict: the texts are empty, or there are none")
        if too_long := (lengths > most).sum():
            message = f"{too_long:,} of {len(lengths):,} texts are cut to the context of {most - 1:,} tokens"
            warnings.warn(f"{message}; split them to use all of their text", stacklevel=2)
        return cls(model, rows)

    def weighted(self, weights: Any) -> "Examples":
        if weights is None:
            return self
        count = self._count("sample_weight")
        if np.shape(weights) != (count,):
            raise ValueError(
                f"sample_weight needs one number for each of {count:,} texts, got {np.shape(weights)}"
            )
        return replace(self, weights=np.asarray(weights, np.float32))

    def split(self, share: float) -> tuple["Examples", "Examples"]:
        """Those to train on, and the last `share` of them to validate on."""
        count = self._count("validation_split")
        cut = int(count * (1 - share))
        if not 0 < cut < count:
            raise ValueError(
                f"a validation_split of {share} leaves one side with none of the {count:,} texts"
            )
        return self._part(slice(cut)), self._part(slice(cut, None))

    def dataset(self, batch_size: int, shuffle: bool = False) -> tf.data.Dataset:
        """Of inputs, targets and weights. A source that is a dataset keeps its own batches and order."""
        if isinstance(self.source, tf.data.Dataset):
            return self.source.map(as_written(self._from_element)).prefetch(1)
        numbers = tf.data.Dataset.range(self.source.nrows())
        if shuffle:
            numbers = numbers.shuffle(self.source.nrows())
        return numbers.batch(batch_size).map(as_written(self._from_numbers)).prefetch(1)

    def _from_element(self, *parts: Any) -> tuple[tf.Tensor, ...]:
        element: Any = parts[0] if len(parts) == 1 else parts
        if not _is_strings(element):
            return self._batch(without_padding(*ids_and_mask(element)))
        if element.shape.rank == 0:
            raise ValueError("the dataset gives one string at a time; batch it, as in dataset.batch(8)")
        return self._batch(encode_rows(self.model.tokenizer, element))

    def _from_numbers(self, numbers_B: tf.Tensor) -> tuple[tf.Tensor, ...]:
        weights_B = None if self.weights is None else tf.gather(self.weights, numbers_B)
        return self._batch(tf.gather(self.source, numbers_B), weights_B)

    def _batch(self, rows: tf.RaggedTensor, weights_B: tf.Tensor | None = None) -> tuple[tf.Tensor, ...]:
        model = self.model
        inputs_BT, targets_BT, weights_BT = next_token_batch(
            rows, model.config.context, bool(model.jit_compile)
        )
        if weights_B is not None:
            weights_BT *= weights_B[:, None]
        # Keras fails on a first batch that its replicas cannot share equally. The spare rows weigh nothing.
        spare = -rows.nrows() % model.distribute_strategy.num_replicas_in_sync
        return tuple(tf.pad(part, [[0, spare], [0, 0]]) for part in (inputs_BT, targets_BT, weights_BT))

    def _count(self, option: str) -> int:
        if isinstance(self.source, tf.data.Dataset):
            raise ValueError(f"{option} is for lists and arrays, not for a dataset")
        return int(self.source.nrows())

    def _part(self, rows: slice) -> "Examples":
        return Examples(self.model, self.source[rows], None if self.weights is None else self.weights[rows])


def _has_no_targets(spec: Any, ids_too: bool) -> bool:
    if isinstance(spec, tuple) and len(spec) == 1:
        spec = spec[0]
    if isinstance(spec, tuple):
        if _is_strings(spec[0]):
            raise ValueError("the dataset pairs its strings with something else; keep only the strings")
        return ids_too and is_pair(spec)
    return isinstance(spec, Mapping) or _is_strings(spec) or ids_too


def _is_strings(value: Any) -> bool:
    return getattr(value, "dtype", None) is tf.string


def _is_ids(data: Any) -> bool:
    return isinstance(data, np.ndarray | tf.Tensor | tf.RaggedTensor)


def _as_texts(data: Any) -> list[str] | None:
    """The strings of a list, tuple, array, tensor or pandas column; None if it does not hold strings."""
    if isinstance(data, str | bytes):
        raise ValueError("the texts must be in a list, got one string alone")
    if _is_strings(data) or getattr(getattr(data, "dtype", None), "kind", None) in ("U", "S", "O", "T"):
        array = np.asarray(data, object)
        data = list(
            array[:, 0] if array.shape[1:] == (1,) else array.reshape(-1) if array.ndim == 0 else array
        )
    if not isinstance(data, list | tuple) or (
        data and not any(isinstance(item, str | bytes) for item in data)
    ):
        return None
    for number, item in enumerate(data):
        if not isinstance(item, str | bytes):
            raise ValueError(f"every text must be a string, but number {number} is {item!r}")
    return [item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in data]


def _ragged(rows: list[list[int]]) -> tf.RaggedTensor:
    values = np.array([token for row in rows for token in row], np.int32)
    return tf.RaggedTensor.from_row_lengths(values, np.array([len(row) for row in rows], np.int64))
