"""The normalizers of a tokenizer.json, as functions from strings [N] to strings [N]."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tokenizers import normalizers

from gpt_keras.strings import characters, utf8
from gpt_keras.strings.tables import MISSING, IntTable, pair_key, pair_keys
from gpt_keras.strings.utf8 import Units

Normalizer = Callable[[tf.Tensor], tf.Tensor]
_BERT_OPTIONS = ("clean_text", "handle_chinese_chars", "strip_accents", "lowercase")


def read_normalizers(setting: dict[str, Any] | None) -> list[Normalizer]:
    match setting:
        case None:
            return []
        case {"type": "Sequence", "normalizers": parts}:
            return [normalizer for part in parts for normalizer in read_normalizers(part)]
        case {"type": "NFC"}:
            return [_nfc()]
        case {"type": "BertNormalizer"}:
            return [_bert(*(setting[option] for option in _BERT_OPTIONS))]
    raise ValueError(f"its normalizer is {setting['type']}")


class Replacements:
    """Replaces single characters, each by a string of any length."""

    def __init__(self, changes: Mapping[str, str]) -> None:
        self._numbers = IntTable({ord(character): number for number, character in enumerate(changes)})
        self._lengths = np.array([*map(len, changes.values()), 1], np.int32)
        self._starts = np.cumsum(self._lengths, dtype=np.int32) - self._lengths
        # The last entry stands for every character that stays as it is.
        self._points = np.array([*map(ord, "".join(changes.values())), MISSING], np.int32)

    def __call__(self, strings_N: tf.Tensor) -> tf.Tensor:
        return utf8.from_points(self.replace(utf8.to_points(strings_N)), tf.size(strings_N))

    def replace(self, points: Units) -> Units:
        numbers_N = self._numbers.look_up(points.values, default=len(self._lengths) - 1)
        lengths_N = tf.gather(self._lengths, numbers_N)
        sources_M = utf8.owners_of(lengths_N)
        shifts_N = tf.gather(self._starts, numbers_N) - tf.cumsum(lengths_N, exclusive=True)
        new_M = tf.gather(self._points, tf.range(tf.size(sources_M)) + tf.gather(shifts_N, sources_M))
        values_M = tf.where(new_M == MISSING, tf.gather(points.values, sources_M), new_M)
        return Units(values_M, tf.gather(points.owners, sources_M))


@functools.cache
def _bert(*options: bool | None) -> Normalizer:
    normalizer = normalizers.BertNormalizer(**dict(zip(_BERT_OPTIONS, options, strict=True)))  # type: ignore[arg-type]
    return Replacements(characters.changes(normalizer, private_planes_too=True))


class _NFC:
    """Unicode Standard Annex 15: take characters apart, sort their marks, and put them together again."""

    def __init__(self) -> None:
        self._decompositions = Replacements(characters.decompositions())
        self._classes = IntTable({ord(mark): order for mark, order in characters.combining_classes().items()})
        pairs = characters.compositions().items()
        self._wholes = IntTable({pair_key(*map(ord, pair)): ord(whole) for pair, whole in pairs})

    def __call__(self, strings_N: tf.Tensor) -> tf.Tensor:
        points = self._with_marks_sorted(self._decompositions.replace(utf8.to_points(strings_N)))
        any_length = tf.TensorShape([None])
        points, _ = tf.while_loop(
            lambda _, changed: changed,
            lambda points, _: self._compose_once(points),
            (points, tf.constant(True)),
            (Units(any_length, any_length), tf.TensorShape([])),
        )
        return utf8.from_points(points, tf.size(strings_N))

    def _with_marks_sorted(self, points: Units) -> Units:
        classes_N = self._classes.look_up(points.values, default=0)
        clusters_N = utf8.run_numbers((classes_N == 0) | points.are_first())
        order_N = tf.argsort(pair_keys(clusters_N, classes_N), stable=True)
        return points._replace(values=tf.gather(points.values, order_N))

    def _compose_once(self, points: Units) -> tuple[Units, tf.Tensor]:
        """Join each starter to the first character that can join it. Also tells whether any did."""
        count, is_first_N = tf.size(points.values), points.are_first()
        classes_N = self._classes.look_up(points.values, default=0)
        opens_N = (classes_N == 0) | is_first_N
        openers = tf.cast(tf.where(opens_N)[:, 0], tf.int32)
        starters_N = tf.gather(openers, utf8.before(utf8.run_numbers(opens_N), 0))
        is_unblocked_N = (starters_N == tf.range(count) - 1) | (utf8.before(classes_N, 0) < classes_N)
        wholes_N = self._wholes.look_up(pair_keys(tf.gather(points.values, starters_N), points.values))
        can_join_N = is_unblocked_N & ~is_first_N & (wholes_N != MISSING)

        earliest_N = utf8.least_in_group(tf.where(can_join_N, tf.range(count), count), starters_N)
        # A starter that is about to join the one before it takes nothing in this round.
        joins_N = (earliest_N == tf.range(count)) & ~tf.gather(can_join_N, starters_N)
        joined = Units(wholes_N, starters_N).where(joins_N)
        values_N = tf.tensor_scatter_nd_update(points.values, joined.owners[:, None], joined.values)
        return Units(values_N, points.owners).where(~joins_N), tf.reduce_any(joins_N)


_nfc = functools.cache(_NFC)
