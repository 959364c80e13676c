"""A bag's entries as whole things: each is offered until the text has it, and is finished once begun.

Axis letters: N entries, M their pieces.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from decoding.steering.bags import spellings
from gpt_keras import Transformer, ops
from gpt_keras.shapes import sizes

# An entry's first piece is raised by minus its usual log-probability, so that a rare name gets the same
# chance as a common word, and " the" of "the moon" next to nothing. Usual means after this word,
_ANYTHING_FOLLOWS = " and"
_OFFER = 1.2  # and this is added,
_CROWDING = 2.0  # less this times the log of the number of entries: a large bag finds its places unaided.
_MOST_OFFERED = 8.0
_MIN_ENTRIES, _MIN_PIECES = 256, 8  # Tables are padded, so that most bags share one compiled program.
_SCORED_TOGETHER = 128
_NO_PIECE = -1

Pieces = tuple[int, ...]


class Entries(NamedTuple):
    pieces: tf.Tensor  # [N, M] token ids, padded with `_NO_PIECE`.
    offers: tf.Tensor  # [N, M]: the nats by which each piece is raised, once those before it are written.
    joining: tf.Tensor  # [V]: the tokens that would make a longer word of an entry.


class Progress(NamedTuple):
    """How far each row's text has come with each entry."""

    begun: tf.Tensor  # [B, N]: how many of its first pieces the text ends with.
    written: tf.Tensor  # [B, N]: whether the text has had all of it.
    owed: tf.Tensor  # [B]: the nats by which steering raised the pieces that are under way.
    sealed: tf.Tensor  # [B]: the same for an entry of several pieces that the newest token has ended.

    @classmethod
    def none(cls, entries: Entries) -> "Progress":
        shape = sizes(entries.pieces)[:2]
        return cls(
            tf.zeros(shape, tf.int32), tf.zeros(shape, tf.bool), tf.zeros(shape[:1]), tf.zeros(shape[:1])
        )


def table(model: Transformer, words: Sequence[str]) -> Entries:
    opening = [model.tokenizer.start_id, *model.tokenizer.encode(_ANYTHING_FOLLOWS)]
    room = model.config.context - len(opening)
    entries = piece_log_probs(model, opening, [pieces[:room] for pieces in _one_form_each(model, words)])
    crowding = _CROWDING * math.log(len({word.lower() for word in words}))
    longest = max(map(len, entries), default=1)
    shape = padded_size(len(entries), _MIN_ENTRIES), padded_size(longest, _MIN_PIECES)
    pieces_NM, offers_NM = np.full(shape, _NO_PIECE, np.int32), np.zeros(shape, np.float32)
    for number, (pieces, log_probs) in enumerate(entries.items()):
        pieces_NM[number, : len(pieces)] = pieces
        offers_NM[number, : len(pieces)] = np.clip(_OFFER - crowding - np.array(log_probs), 0, _MOST_OFFERED)
    return Entries(tf.constant(pieces_NM), tf.constant(offers_NM), _joining(model, opening[-1]))


def padded_size(size: int, least: int) -> int:
    """The power of two that holds `size`, and `least` at least."""
    return max(least, 1 << (size - 1).bit_length())


def _one_form_each(model: Transformer, words: Sequence[str]) -> list[Pieces]:
    """Each entry's tokens in one letter case. With both, "elowen" would be written as often as "Elowen".

    Capitals are kept unless the lower-case form has fewer tokens, which marks it as the usual one.
    """
    texts = [text for word in words for text in spellings(word)]
    forms: dict[str, list[tuple[int, bool, Pieces]]] = {}
    for text, ids in zip(texts, model.tokenizer.encode_batch(texts), strict=True):
        forms.setdefault(text.lower(), []).append((len(ids), text.islower(), tuple(ids)))
    return [pieces for _, _, pieces in map(min, forms.values()) if pieces]


def _joining(model: Transformer, word_end: int) -> tf.Tensor:
    """[V]: whether a token would join a small letter onto the word that `word_end` has ended."""
    tokenizer, joins_V = model.tokenizer, np.zeros(model.config.vocab_size, bool)
    for token in range(tokenizer.vocab_size):
        joins_V[token] = tokenizer.spell(token, word_end)[:1].islower()
    return tf.constant(joins_V)


def piece_log_probs(
    model: Transformer, opening: Sequence[int], entries: Sequence[Pieces]
) -> dict[Pieces, list[float]]:
    """The log-probability of each piece of each entry, after `opening` and the pieces before it."""
    # Each beginning is run once. All the entries of one token share the empty one.
    following: dict[Pieces, set[int]] = {}
    for pieces in entries:
        for place, piece in enumerate(pieces):
            following.setdefault(pieces[:place], set()).add(piece)

    found: dict[Pieces, float] = {}
    beginnings = sorted(following, key=len)
    for at in range(0, len(beginnings), _SCORED_TOGETHER):
        batch = beginnings[at : at + _SCORED_TOGETHER]
        for begun, log_probs_V in zip(batch, _next_log_probs(model, opening, batch), strict=True):
            found |= {(*begun, piece): float(log_probs_V[piece]) for piece in following[begun]}
    return {pieces: [found[pieces[: end + 1]] for end in range(len(pieces))] for pieces in entries}


def _next_log_probs(model: Transformer, opening: Sequence[int], beginnings: Sequence[Pieces]) -> np.ndarray:
    longest = max(map(len, beginnings))
    ids_BT = np.array([[*opening, *begun] + [0] * (longest - len(begun)) for begun in beginnings], np.int32)
    last_B = [len(opening) + len(begun) - 1 for begun in beginnings]
    hidden_BD = tf.gather(model.hidden_states(ids_BT), last_B, batch_dims=1)
    return tf.nn.log_softmax(model.logits(hidden_BD)).numpy()


@ops.fused
def offered(entries: Entries, progress: Progress, used_BV: tf.Tensor) -> tf.Tensor:
    """[B, V]: the nats by which to raise the next piece of each entry that the text does not have yet.

    A piece may be a token that the text has, as in "Captain Hook" after "Captain Flint". But an entry is
    offered only until it is written once, so this cannot feed a loop.
    """
    next_BN = _at(entries.pieces, progress.begun)
    is_used_word_BN = (_lengths(entries) == 1) & tf.gather(used_BV, tf.maximum(next_BN, 0), batch_dims=1)
    offers_BN = tf.where(progress.written | is_used_word_BN, 0.0, _at(entries.offers, progress.begun))
    return _by_token(offers_BN, next_BN, used_BV.shape[1])


@ops.fused
def finishing(entries: Entries, progress: Progress, logits_BV: tf.Tensor) -> tf.Tensor:
    """`logits`, with the next piece of an entry that steering has begun made nearly certain.

    A piece that was raised by r nats would have come anyway with a chance of exp(−r). With that chance the
    model goes on as it likes, so "brass" stands without "key" no more often than in unsteered text.
    After the last piece, what would run on into another word, such as "keyhole", is lowered as much.
    """
    logits_BV -= tf.where(entries.joining, progress.sealed[:, None], 0.0)
    under_way_BN = tf.cast((progress.begun > 0) & ~progress.written, tf.float32)
    wanted_BV = _by_token(under_way_BN, _at(entries.pieces, progress.begun), logits_BV.shape[1])
    wanted_B1 = tf.maximum(tf.reduce_sum(wanted_BV, -1, keepdims=True), 1.0)
    odds_B1 = tf.math.expm1(tf.minimum(progress.owed, 30.0))[:, None] / wanted_B1
    # The odds are against all the rest together.
    owed_logit_B1 = tf.reduce_logsumexp(logits_BV, -1, keepdims=True) + tf.math.log(odds_B1)
    return tf.where(wanted_BV > 0, tf.maximum(logits_BV, owed_logit_B1), logits_BV)


@ops.fused
def ending(entries: Entries, progress: Progress, vocab_size: int) -> tf.Tensor:
    """[B, V]: 1 for each token that would end an entry."""
    is_last_BN = tf.cast(progress.begun + 1 == _lengths(entries), tf.float32)
    return _by_token(is_last_BN, _at(entries.pieces, progress.begun), vocab_size)


def advanced(
    entries: Entries, progress: Progress, token_B: tf.Tensor, raised_B: tf.Tensor
) -> tuple[Progress, tf.Tensor]:
    """The progress after a token that steering raised by so many nats, and whether it ended an entry."""
    goes_on_BN = _at(entries.pieces, progress.begun) == token_B[:, None]
    begins_BN = entries.pieces[:, :, 0] == token_B[:, None]
    begun_BN = tf.where(goes_on_BN, progress.begun + 1, tf.cast(begins_BN, tf.int32))
    whole_BN = (begun_BN > 0) & (begun_BN == _lengths(entries))
    ended_B = tf.reduce_any(whole_BN, -1)

    continued_B = tf.reduce_any(goes_on_BN & (progress.begun > 0), -1)
    owed_B = tf.where(continued_B, progress.owed, 0.0) + tf.nn.relu(raised_B)
    progress = Progress(
        begun=tf.where(whole_BN, 0, begun_BN),
        written=progress.written | whole_BN,
        owed=tf.where(ended_B, 0.0, owed_B),  # After the entry "black", nothing is owed to "black hole".
        sealed=tf.where(ended_B & continued_B, owed_B, 0.0),
    )
    return progress, ended_B


def _lengths(entries: Entries) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(entries.pieces != _NO_PIECE, tf.int32), -1)


def _at(table_BNM: tf.Tensor, place_BN: tf.Tensor) -> tf.Tensor:
    """[B, N]: each entry's value at its own place."""
    is_place_BNM = tf.range(table_BNM.shape[2]) == place_BN[..., None]
    return tf.reduce_sum(table_BNM * tf.cast(is_place_BNM, table_BNM.dtype), -1)


def _by_token(values_BN: tf.Tensor, tokens_BN: tf.Tensor, vocab_size: int) -> tf.Tensor:
    """[B, V]: the largest of the values that belong to each token, or 0."""
    rows = sizes(tokens_BN)[0]
    index_BN = tf.maximum(tokens_BN, 0) + vocab_size * tf.range(rows)[:, None]
    largest = tf.math.unsorted_segment_max(values_BN, index_BN, rows * vocab_size)
    return tf.nn.relu(tf.reshape(largest, [rows, vocab_size]))
