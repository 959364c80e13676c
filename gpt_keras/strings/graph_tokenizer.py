"""A tokenizer as plain TensorFlow operations and constants, which run in any graph and any SavedModel."""

import json
import weakref
from typing import Any

import numpy as np
import tensorflow as tf
import tokenizers
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

from gpt_keras.formats.sentencepiece_json import translate
from gpt_keras.strings import utf8
from gpt_keras.strings.merging import BytePairs
from gpt_keras.strings.normalizing import Normalizer, Replacements, read_normalizers
from gpt_keras.strings.splitting import Step, Words, finding_tokens, read_pre_tokenizers
from gpt_keras.tokenizers import (
    PLAIN_PUNCTUATION,
    SPACE_MARK,
    BPETokenizer,
    SentencePieceTokenizer,
    Tokenizer,
)

# AutoGraph would spend seconds rewriting Python that has no control flow on tensors.
as_written = tf.autograph.experimental.do_not_convert
_made: "weakref.WeakKeyDictionary[Tokenizer, GraphTokenizer]" = weakref.WeakKeyDictionary()


@as_written
def graph_tokenizer(tokenizer: Tokenizer) -> "GraphTokenizer":
    """Made once for each tokenizer. Raises ValueError for one with a setting that it cannot reproduce."""
    if tokenizer not in _made:
        _made[tokenizer] = GraphTokenizer(tokenizer)
    return _made[tokenizer]


class GraphTokenizer:
    """Gives `tokenizer`'s ids and texts. XLA has no strings, so call it outside compiled code."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        try:
            self._steps, self._byte_pairs = _read(tokenizer)
        except ValueError as error:
            raise ValueError(
                f"this tokenizer cannot run inside TensorFlow, since {error}; use its encode method instead"
            ) from error
        # Each has a last entry for the ids that pad a model's vocabulary.
        tokens = range(tokenizer.vocab_size + 1)
        self._spellings = np.array([tokenizer.spell(token, None) for token in tokens], object)
        self._joiners = np.array([tokenizer.spell(tokens[-1], token) for token in tokens], object)
        signature = [tf.TensorSpec([None], tf.string)]
        self._encode = tf.function(self._encode_flat, input_signature=signature, autograph=False)

    @property
    def spellings(self) -> tf.Tensor:
        """Strings [vocabulary]: each token's bytes, which may be part of a character."""
        return tf.constant(self._spellings[:-1], tf.string)

    @as_written
    def encode(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """The int32 ids [N, None] of strings [N], without a start token. Invalid UTF-8 is read as U+FFFD."""
        ids, row_splits = self._encode(tf.convert_to_tensor(texts, tf.string))
        return tf.RaggedTensor.from_row_splits(ids, row_splits, validate=False)

    @as_written
    def decode(self, ids: tf.RaggedTensor, previous: tf.Tensor) -> tf.Tensor:
        """The strings [N] that ids [N, None] add after the tokens `previous` [N], which are -1 for none.

        As in a `TextStream` that is not closed, a last character that lacks some of its bytes is left out.
        """
        rows, beyond = tf.cast(ids.value_rowids(), tf.int32), len(self._spellings) - 1
        tokens = utf8.Units(tf.cast(ids.values, tf.int32), rows)
        spelled = tf.gather(self._spellings, tf.minimum(tokens.values, beyond))
        if self._joiners.any():  # GPT-1's tokens have no spaces: one follows each that ends a word.
            opening = tf.gather(tf.cast(previous, tf.int32), rows)
            earlier = tf.where(tokens.are_first(), opening, utf8.before(tokens.values, -1))
            earlier = tf.where(earlier < 0, beyond, tf.minimum(earlier, beyond))
            spelled = tf.gather(self._joiners, earlier) + spelled
        joined = tf.strings.unsorted_segment_join(spelled, rows, tf.cast(ids.nrows(), tf.int32))
        return utf8.repaired(utf8.without_unfinished_end(tf.reshape(joined, [-1])))

    def _encode_flat(self, texts_N: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        words = Words.whole(utf8.repaired(texts_N))
        for step in self._steps:
            words = step(words)
        ids, rows = self._byte_pairs(words)
        return ids, tf.searchsorted(rows, tf.range(tf.size(texts_N) + 1), out_type=tf.int64)


def _read(tokenizer: Tokenizer) -> tuple[list[Step], BytePairs]:
    """The steps that cut a text into words, and the merges that turn those into tokens."""
    if isinstance(tokenizer, SentencePieceTokenizer):
        return _read_sentencepiece(tokenizer)
    if isinstance(tokenizer, BPETokenizer):
        return _read_json(tokenizer)
    raise ValueError(f"it is a {type(tokenizer).__name__}")


def _read_json(tokenizer: BPETokenizer) -> tuple[list[Step], BytePairs]:
    layout = tokenizer.layout()
    normalizers = read_normalizers(layout["normalizer"])
    pre_tokenizers = read_pre_tokenizers(layout["pre_tokenizer"])
    as_given, normalized = _added_tokens(layout)
    steps = [_on_texts(Replacements(PLAIN_PUNCTUATION))] if tokenizer.kind == "words" else []
    steps += [*finding_tokens(as_given), *map(_on_texts, normalizers), *finding_tokens(normalized)]
    return steps + pre_tokenizers, BytePairs(layout["model"], _is_by_byte(layout["pre_tokenizer"]))


def _added_tokens(layout: dict[str, Any]) -> tuple[dict[str, int], dict[str, int]]:
    """The ids of those that are found in the text as it is given, and of those found after normalizing."""
    empty = layout | {"added_tokens": [], "model": {"type": "BPE", "vocab": {}, "merges": []}}
    normalizer = tokenizers.Tokenizer.from_str(json.dumps(empty)).normalizer
    as_given: dict[str, int] = {}
    normalized: dict[str, int] = {}
    for token in layout["added_tokens"]:
        text = token["content"]
        for option in ("single_word", "lstrip", "rstrip"):
            if token[option]:
                raise ValueError(f"its added token {text!r} sets {option}")
        if token["normalized"]:
            normalized.setdefault(normalizer.normalize_str(text) if normalizer else text, token["id"])
        else:
            as_given[text] = token["id"]
    return as_given, normalized


def _is_by_byte(pre_tokenizer: dict[str, Any] | None) -> bool:
    parts = pre_tokenizer.get("pretokenizers", [pre_tokenizer]) if pre_tokenizer else []
    kinds = [part["type"] for part in parts]
    if "ByteLevel" in kinds[:-1] or "Sequence" in kinds:
        raise ValueError(f"its pre-tokenizers come in the order {', '.join(kinds)}")
    return "ByteLevel" in kinds


def _read_sentencepiece(tokenizer: SentencePieceTokenizer) -> tuple[list[Step], BytePairs]:
    proto = ModelProto.FromString(tokenizer.serialized)
    proto.normalizer_spec.add_dummy_prefix = False  # That is the first of the steps.
    translation = translate(proto.SerializeToString())
    if translation is None:
        raise ValueError(
            "it is not a SentencePiece BPE model with byte fallback that leaves its text unchanged"
        )
    layout = json.loads(translation)
    model = layout["model"]
    # Markers such as </s> stay text. Pairs that make equally good pieces tie, and the leftmost goes first.
    added = {token["content"]: token["id"] for token in layout["added_tokens"] if not token["special"]}
    costs = [-proto.pieces[model["vocab"][left + right]].score for left, right in model["merges"]]
    ranks = np.unique(costs, return_inverse=True)[1].tolist()
    steps = [_on_texts(_with_opening_space)] if tokenizer.opens_with_space else []
    return steps + finding_tokens(added), BytePairs(model, by_byte=False, ranks=ranks)


def _with_opening_space(texts_N: tf.Tensor) -> tf.Tensor:
    """As `SentencePieceTokenizer.encode` puts it: before any text up to the first space mark."""
    bare_N = tf.strings.regex_replace(texts_N, r"\A ", "", replace_global=False)
    return tf.strings.regex_replace(bare_N, rf"\A[^{SPACE_MARK}]", r" \0", replace_global=False)


def _on_texts(normalizer: Normalizer) -> Step:
    return lambda words: words._replace(texts=normalizer(words.texts))
