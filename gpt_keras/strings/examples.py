"""Recognising data that has no targets, and making a dataset of next-token batches from it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from gpt_keras.strings.batches import ids_and_mask, in_pieces, is_pair, next_token_batch, without_padding
from gpt_keras.strings.graph_tokenizer import as_written
from gpt_keras.strings.layer import encode_rows

if TYPE_CHECKING:
    from gpt_keras.model import Transformer

_DEFAULT_BATCH_SIZE = 32  # Keras's own.
_DEFAULT_BATCH_TOKENS = 4096  # For pieces of long texts: 32 full rows of gpt2's logits would take 6.6 GB.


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
            texts = [text.removeprefix(model.tokenizer.marker_name(start)) for text in texts]
            rows = _ragged([[start, *ids] for ids in model.tokenizer.encode_batch(texts)])
        elif isinstance(data, Mapping) or (ids_too and (is_pair(data) or _is_ids(data))):
            rows = without_padding(*ids_and_mask(data))
        else:
            return None
        if not tf.reduce_any(rows.row_lengths() > 1):
            raise ValueError("there is no token to predict: the texts are empty, or there are none")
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

    def dataset(self, batch_size: int | None, shuffle: bool = False) -> tf.data.Dataset:
        """Of inputs, targets and weights. A source that is a dataset keeps its own batches and order."""
        if isinstance(self.source, tf.data.Dataset):
            return self.source.flat_map(as_written(self._batches_of_element)).prefetch(1)
        context = self.model.config.context
        pieces, texts_P = in_pieces(self.source, context)
        weights_P = None if self.weights is None else tf.gather(self.weights, texts_P)
        has_long_text = pieces.nrows() > self.source.nrows()
        default_size = _DEFAULT_BATCH_SIZE
        if has_long_text:
            default_size = min(default_size, max(1, _DEFAULT_BATCH_TOKENS // context))
        numbers = tf.data.Dataset.range(pieces.nrows())
        if shuffle:
            numbers = numbers.shuffle(pieces.nrows())
        return self._batches(pieces, numbers.batch(batch_size or default_size), weights_P).prefetch(1)

    def _batches_of_element(self, *parts: Any) -> tf.data.Dataset:
        """The first piece of each text, as one batch, and then a batch for each further piece.

        So no batch grows, and every epoch has as many as the first, however the texts are shuffled: Keras
        ends the later epochs at that count.
        """
        rows = self._rows_of_element(parts[0] if len(parts) == 1 else parts)
        pieces, texts_P = in_pieces(rows, self.model.config.context)
        is_first_P = texts_P != tf.concat([[-1], texts_P], 0)[:-1]
        first = tf.data.Dataset.from_tensors(tf.where(is_first_P)[:, 0])
        further = tf.data.Dataset.from_tensor_slices(tf.where(~is_first_P)[:, 0]).batch(1)
        return self._batches(pieces, first.concatenate(further))

    def _rows_of_element(self, element: Any) -> tf.RaggedTensor:
        if not _is_strings(element):
            return without_padding(*ids_and_mask(element))
        if element.shape.rank == 0:
            raise ValueError("the dataset gives one string at a time; batch it, as in dataset.batch(8)")
        return encode_rows(self.model.tokenizer, element)

    def _batches(
        self, pieces: tf.RaggedTensor, numbers: tf.data.Dataset, weights_P: tf.Tensor | None = None
    ) -> tf.data.Dataset:
        """A batch of `pieces` for each vector of their `numbers`."""

        def batch(numbers_B: tf.Tensor) -> tuple[tf.Tensor, ...]:
            weights_B = None if weights_P is None else tf.gather(weights_P, numbers_B)
            return self._batch(tf.gather(pieces, numbers_B), weights_B)

        return numbers.map(as_written(batch))

    def _batch(self, rows: tf.RaggedTensor, weights_B: tf.Tensor | None) -> tuple[tf.Tensor, ...]:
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
