"""A bag's entries as whole things: each is offered until the text has it, and is finished once begun.

Axis letters: N lines of a table, M pieces.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from decoding.steering.bags import spellings
from gpt_keras.arrays import functions_for
from gpt_keras.deferred import tf

if TYPE_CHECKING:
    from decoding.steering.guide import Context
    from gpt_keras import Transformer

RECENT = 7  # An entry is known by this many of the text's newest tokens.
# A piece is raised by minus its usual log-probability, so that a rare name gets the same chance as a common
# word, and " the" of "the moon" next to nothing. Usual means after this word,
_ANYTHING_FOLLOWS = " and"
_OFFER = 1.2  # and this is added,
_CROWDING = 2.0  # less this times the log of the number of entries: a large bag finds its places unaided.
_MOST_OFFERED = 8.0
_AVOIDED = 5.0  # The nats that the last piece of an entry loses, if the bag is to be avoided.
_FEWEST_LINES = 512  # Tables are padded, so that most bags share one compiled program.
_SCORED_TOGETHER = 128
_NONE = -1

Pieces = tuple[int, ...]


class Entries(NamedTuple):
    """A line for each piece of each entry, and one more for the place after an entry of several."""

    after_NM: tf.Tensor  # The pieces before it, newest first.
    next_N: tf.Tensor  # The piece, or `_NONE` after the last.
    offer_N: tf.Tensor  # The nats by which it is raised.
    is_last_N: tf.Tensor
    whole_NM: np.ndarray  # The entry's pieces, newest first.
    joining_V: tf.Tensor  # The tokens that would make a longer word of an entry.


def table(model: Transformer, words: Sequence[str]) -> Entries:
    opening = [model.tokenizer.start_id, *model.tokenizer.encode(_ANYTHING_FOLLOWS)]
    room = model.config.context - len(opening)
    entries = piece_log_probs(model, opening, [pieces[:room] for pieces in _one_form_each(model, words)])
    crowding = _CROWDING * math.log(len({word.lower() for word in words}))
    lines = []
    for pieces, log_probs in entries.items():
        whole = newest_first(pieces)
        for place, (piece, log_prob) in enumerate(zip(pieces, log_probs, strict=True)):
            offer = min(max(_OFFER - crowding - log_prob, 0.0), _MOST_OFFERED)
            lines.append((newest_first(pieces[:place]), piece, offer, place + 1 == len(pieces), whole))
        if len(pieces) > 1:
            lines.append((whole, _NONE, 0.0, False, whole))
    size = max(_FEWEST_LINES, 1 << (len(lines) - 1).bit_length())
    lines += [(newest_first(()), _NONE, 0.0, False, newest_first(()))] * (size - len(lines))
    after_NM, next_N, offer_N, is_last_N, whole_NM = map(tf.constant, zip(*lines, strict=True))
    return Entries(after_NM, next_N, offer_N, is_last_N, whole_NM.numpy(), _joining(model, opening[-1]))


def newest_first(pieces: Sequence[int]) -> list[int]:
    """The last `RECENT` of them, padded with `_NONE`."""
    return [*pieces[: -RECENT - 1 : -1], *[_NONE] * RECENT][:RECENT]


def ends_with(recent_BM: Any, pieces_NM: Any) -> Any:
    """[B, N]: whether each text ends with each line's pieces. For arrays or tensors."""
    differs_BNM = (recent_BM[:, None] != pieces_NM) & (pieces_NM != _NONE)
    return ~functions_for(recent_BM).any(differs_BNM, -1)


def written_in(entries: Entries, ids_S: Any) -> Any:
    """[N]: whether a text has each line's entry, with its pieces side by side."""
    newest_first_S = tf.pad(tf.cast(ids_S, tf.int32)[::-1], [[0, RECENT]], constant_values=_NONE)
    recent_S1M = tf.signal.frame(newest_first_S, RECENT, 1)[:, None]
    runs_RM = tf.reshape(tf.where(np.tri(RECENT, dtype=bool), recent_S1M, _NONE), [-1, RECENT])
    # Lines are numbered as they first appear, so an entry that is no run of the text gets a new number.
    numbers = tf.raw_ops.UniqueV2(x=tf.concat([runs_RM, entries.whole_NM], 0), axis=[0]).idx
    lines = len(entries.whole_NM)
    is_written_N = tf.ensure_shape(numbers[-lines:] <= tf.reduce_max(numbers[:-lines]), [lines])
    return is_written_N.numpy() if tf.executing_eagerly() else is_written_N


def with_entries(
    entries: Entries, is_written_BN: tf.Tensor, push_BV: tf.Tensor, pace_B1: tf.Tensor, context: Context
) -> tf.Tensor:
    """`push`, with what the entries add to it. A negative pace steers away from them."""
    size, is_piece_N = push_BV.shape[1], entries.next_N != _NONE
    applies_BN = ends_with(context.recent_BM, entries.after_NM)

    def by_token(values_BN: tf.Tensor) -> tf.Tensor:
        """The largest value of the lines that apply and have each token next, or 0."""
        values_NB = tf.transpose(tf.where(applies_BN, tf.cast(values_BN, tf.float32), 0.0))
        return tf.nn.relu(tf.transpose(tf.math.unsorted_segment_max(values_NB, entries.next_N, size)))

    # An entry is offered only until it is written once, so this cannot feed a loop.
    is_just_begun_BN = (entries.after_NM[:, 0] == _NONE) & (entries.next_N == context.recent_BM[:, :1])
    offered_BV = pace_B1 * by_token(tf.where(is_written_BN | is_just_begun_BN, 0.0, entries.offer_N))
    toward_BV = tf.where(offered_BV > 0, tf.maximum(push_BV, offered_BV), push_BV)

    # Pieces that were raised by r nats would have come anyway with a chance of exp(-r). With that chance the
    # model goes on as it likes, so "brass" stands without "key" no more often than in unsteered text.
    pushes_BNM = tf.where(entries.after_NM == _NONE, 0.0, tf.nn.relu(context.recent_pushes_BM)[:, None])
    raised_BN = tf.where(applies_BN, tf.minimum(tf.reduce_sum(pushes_BNM, -1), 30.0), 0.0)
    unwritten_BV = by_token(tf.where(is_written_BN, 0.0, raised_BN))
    has_unwritten_B1 = tf.reduce_any(unwritten_BV > 0, -1, keepdims=True)
    raised_BV = tf.where(has_unwritten_B1, unwritten_BV, by_token(raised_BN))
    # After the entry "black", nothing is due to "black hole".
    has_ended_B1 = tf.reduce_any(is_just_begun_BN & entries.is_last_N, -1, keepdims=True)
    rivals_B1 = tf.maximum(tf.reduce_sum(tf.sign(raised_BV), -1, keepdims=True), 1.0)
    log_odds_BV = tf.math.log(tf.math.expm1(tf.where(has_ended_B1, 0.0, raised_BV)) / rivals_B1)
    rest_B1 = tf.reduce_logsumexp(context.logits_BV + toward_BV, -1, keepdims=True)
    toward_BV = tf.maximum(toward_BV, rest_B1 + log_odds_BV - context.logits_BV)
    # After the last piece, what would run on into another word, such as "keyhole", is lowered as much.
    complete_B1 = tf.reduce_max(tf.where(is_piece_N, 0.0, raised_BN), -1, keepdims=True)
    toward_BV -= tf.where(entries.joining_V, complete_B1, 0.0)

    away_BV = push_BV + pace_B1 * _AVOIDED * by_token(entries.is_last_N)
    return tf.where(pace_B1 > 0, toward_BV, away_BV)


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
