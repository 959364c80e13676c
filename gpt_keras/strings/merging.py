"""Byte-pair encoding (Sennrich et al., 2016) of all the words of a batch at once."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from gpt_keras.strings import utf8
from gpt_keras.strings.splitting import Words
from gpt_keras.strings.tables import MISSING, IntTable, StringTable, pair_key, pair_keys
from gpt_keras.strings.utf8 import Units
from gpt_keras.tokenizers import BYTE_OF

_NEVER = np.iinfo(np.int32).max  # The rank of a pair that has no merge.
_BYTE_NAMES = [f"<0x{byte:02X}>" for byte in range(256)]


class BytePairs:
    """The "model" of a tokenizer.json. `ranks` orders its merges, and may tie; by default, as listed."""

    def __init__(self, model: dict[str, Any], by_byte: bool, ranks: Sequence[int] | None = None) -> None:
        _check(model, by_byte)
        self._alphabet = _Alphabet(model, by_byte)
        vocabulary, names = model["vocab"], model["merges"]
        ids = [(vocabulary[left], vocabulary[right], vocabulary[left + right]) for left, right in names]
        lefts, rights, results = np.array(ids, np.int64).reshape(-1, 3).T
        if np.isin(self._alphabet.stand_ins, [lefts, rights]).any():
            raise ValueError("it merges its unknown token or a byte token with others")
        merge_ranks = np.array(range(len(ids)) if ranks is None else ranks, np.int32)

        self._merges = IntTable({pair_key(left, right): i for i, (left, right, _) in enumerate(ids)})
        # Each array's last entry is for the pairs that have no merge.
        self._ranks = np.append(merge_ranks, _NEVER).astype(np.int32)
        self._results = np.append(results, MISSING).astype(np.int32)
        self._in_bulk = np.append(_can_merge_in_bulk(lefts, rights, results, merge_ranks), False)
        self._junctions = IntTable(dict.fromkeys(_junctions(model), 1))
        self._whole_words = StringTable(_ids_by_bytes(vocabulary)) if model["ignore_merges"] else None

    def __call__(self, words: Words) -> Units:
        """The words' tokens, in order, and the row of each."""
        if self._whole_words:
            words = words.with_known(self._whole_words)
        symbols = self._alphabet.spell(words)
        # Words fall into parts that no merge can join. Even a text that is one long word takes few rounds.
        junctions_N = pair_keys(utf8.before(symbols.values, MISSING), symbols.values)
        opens_N = symbols.are_first() | (self._junctions.look_up(junctions_N) == MISSING)
        tokens = self._merge_fully(Units(symbols.values, utf8.run_numbers(opens_N)))
        rows_by_part = tf.gather(words.rows, symbols.where(opens_N).owners)
        return Units(tokens.values, tf.gather(rows_by_part, tokens.owners))

    def _merge_fully(self, parts: Units) -> Units:
        """A part that is finished is put aside, so that one slow part does not hold up the rest."""
        any_length = Units(tf.TensorShape([None]), tf.TensorShape([None]))
        _, finished = tf.while_loop(
            lambda parts, _: tf.size(parts.values) > 0,
            self._merge_once,
            (parts, Units(tf.zeros([0], tf.int32), tf.zeros([0], tf.int32))),
            (any_length, any_length),
        )
        order_N = tf.argsort(finished.owners, stable=True)
        return Units(tf.gather(finished.values, order_N), tf.gather(finished.owners, order_N))

    def _merge_once(self, parts: Units, finished: Units) -> tuple[Units, Units]:
        """Merge the pair of lowest rank in each part. The parts that have none join those `finished`."""
        count, no_merge = tf.size(parts.values), len(self._ranks) - 1
        numbers_N, places_N = utf8.run_numbers(parts.are_first()), tf.range(count)
        pairs_N = pair_keys(parts.values, utf8.after(parts.values, MISSING))
        merges_N = tf.where(parts.are_last(), no_merge, self._merges.look_up(pairs_N, default=no_merge))
        ranks_N = tf.gather(self._ranks, merges_N)
        lowest_N = utf8.least_in_group(ranks_N, numbers_N)
        is_finished_N = lowest_N == _NEVER
        is_best_N = (ranks_N == lowest_N) & ~is_finished_N

        best_places_N = tf.where(is_best_N, places_N, count)
        is_leftmost_N = places_N == utf8.least_in_group(best_places_N, numbers_N)
        # In "aaaaa" the best pairs overlap, and every second one merges.
        runs_N = utf8.run_numbers(~(is_best_N & utf8.before(is_best_N, False)))
        is_free_N = is_best_N & ((places_N - utf8.least_in_group(best_places_N, runs_N)) % 2 == 0)
        merging_N = tf.where(tf.gather(self._in_bulk, merges_N), is_free_N, is_leftmost_N)

        merged = parts._replace(values=tf.where(merging_N, tf.gather(self._results, merges_N), parts.values))
        finished = tf.nest.map_structure(
            lambda *both: tf.concat(both, 0), finished, parts.where(is_finished_N)
        )
        return merged.where(~is_finished_N & ~utf8.before(merging_N, False)), finished


class _Alphabet:
    """The tokens of single bytes or characters, from which merging starts."""

    def __init__(self, model: dict[str, Any], by_byte: bool) -> None:
        vocabulary, suffix = model["vocab"], model["end_of_word_suffix"] or ""
        self._by_byte = by_byte
        self._inside, self._at_end = (self._table(vocabulary, ending) for ending in ("", suffix))
        self._unknown = vocabulary.get(model["unk_token"], MISSING)  # Without one, the character is dropped.
        self._falls_back = model["byte_fallback"]
        # The tokens that stand in for a character that has none.
        self.stand_ins = [vocabulary[name] for name in _BYTE_NAMES] if self._falls_back else [self._unknown]

    def _table(self, vocabulary: dict[str, int], ending: str) -> IntTable:
        singles = {name[0]: token for name, token in vocabulary.items() if name and name[1:] == ending}
        if self._by_byte:
            return IntTable({BYTE_OF[name]: token for name, token in singles.items() if name in BYTE_OF})
        return IntTable({ord(name): token for name, token in singles.items()})

    def spell(self, words: Words) -> Units:
        # A word that is a token already gets one character, whose place the token then takes.
        texts = tf.where(words.tokens == MISSING, words.texts, b"a")
        units = utf8.to_bytes(texts) if self._by_byte else utf8.to_points(texts)
        inside_N, at_end_N = self._inside.look_up(units.values), self._at_end.look_up(units.values)
        known_N = tf.gather(words.tokens, units.owners)
        ids_N = tf.where(known_N == MISSING, tf.where(units.are_last(), at_end_N, inside_N), known_N)
        if not self._falls_back:
            return utf8.flattened(tf.where(ids_N == MISSING, self._unknown, ids_N)[:, None], units.owners)
        in_bytes_N4 = tf.gather([MISSING, *self.stand_ins], utf8.bytes_of(units.values) + 1)
        alone_N4 = tf.pad(ids_N[:, None], [[0, 0], [0, 3]], constant_values=MISSING)
        return utf8.flattened(tf.where(ids_N[:, None] == MISSING, in_bytes_N4, alone_N4), units.owners)


def _check(model: dict[str, Any], by_byte: bool) -> None:
    if model["type"] != "BPE":
        raise ValueError(f"its model is {model['type']}, not BPE")
    falls_back = model["byte_fallback"]
    unsupported = {
        "dropout": True,
        "continuing_subword_prefix": True,
        "end_of_word_suffix": by_byte or falls_back,
        "fuse_unk": not falls_back and model["unk_token"] is not None,
        "ignore_merges": not by_byte,
        "byte_fallback": by_byte or not all(name in model["vocab"] for name in _BYTE_NAMES),
    }
    for option, is_unsupported in unsupported.items():
        if model[option] and is_unsupported:
            raise ValueError(f"its model sets {option} to {model[option]!r}")


def _can_merge_in_bulk(
    lefts: np.ndarray, rights: np.ndarray, results: np.ndarray, ranks: np.ndarray
) -> np.ndarray:
    """For each merge, whether all its occurrences may go at once: no pair that it creates would go first."""
    first_use = np.full(max(map(np.max, (lefts, rights, results))) + 1 if ranks.size else 0, _NEVER)
    for parts in (lefts, rights):
        np.minimum.at(first_use, parts, ranks)
    return ~np.isin(ranks, ranks[first_use[results] <= ranks])


def _junctions(model: dict[str, Any]) -> set[int]:
    """The pairs of alphabet tokens that meet where some merge joins its two halves."""
    vocabulary, suffix = model["vocab"], model["end_of_word_suffix"] or ""
    names = {(left[-1], right if right[1:] == suffix else right[0]) for left, right in model["merges"]}
    return {pair_key(vocabulary[a], vocabulary[b]) for a, b in names if a in vocabulary and b in vocabulary}


def _ids_by_bytes(vocabulary: dict[str, int]) -> dict[bytes, int]:
    spellable = (name for name in vocabulary if name and set(name) <= BYTE_OF.keys())
    return {bytes(map(BYTE_OF.__getitem__, name)): vocabulary[name] for name in spellable}
