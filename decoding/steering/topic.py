"""The bag-of-words attribute: −log of the probability that an entry of the bag comes next."""

import math
import os
from collections.abc import Iterable, Sequence

import numpy as np
import tensorflow as tf

from decoding.steering.attribute import Attribute
from decoding.steering.bags import bag_pattern, clean_bag, read_bag
from decoding.steering.losses import Step
from gpt_keras import Transformer, identity

_MAX_PIECES = 8  # A longer entry steers by this many of its tokens.
_MIN_ROWS = 512  # Tables are padded to a power of two, so that most bags share one compiled program.
_NEVER = -1e9


class Topic(Attribute):
    """`words` is the name of a shipped bag, the path of a file, or a list of words and phrases."""

    _fluency_weight = 2.0
    _of_words = True

    def __init__(self, words: str | os.PathLike[str] | Iterable[str], weight: float = 1.0) -> None:
        super().__init__(bag_loss, weight)  # type: ignore[arg-type]
        self.words = read_bag(words) if isinstance(words, str | os.PathLike) else clean_bag(words, "the bag")
        self._pattern = bag_pattern(self.words)
        self._tables: tuple[str, tuple[tf.Tensor, ...]] = ("", ())  # With the digest of their model.

    def _tensors(self, model: Transformer) -> tuple[tf.Tensor, ...]:
        made_for, tables = self._tables
        if (digest := identity.digest(model)) != made_for:
            tables = _tables(model, self.words)
            self._tables = digest, tables
        return tables

    def _score(self, text: str, losses: Sequence[float], final_loss: float) -> float:
        """Distinct entries used, with diminishing returns, and how much the model expected the bag."""
        used = {word.lower() for word in self._pattern.findall(text)}
        return math.log1p(len(used)) + super()._score(text, losses, final_loss)


def bag_loss(step: Step, next_BN: tf.Tensor, after_BNM: tf.Tensor, log_share_BN: tf.Tensor) -> tf.Tensor:
    """Line n of the tables: token `next` carries an entry on, when the text ends with `after` (-1 is any)."""
    applies_BN = tf.reduce_all((after_BNM < 0) | (after_BNM == step.recent(_MAX_PIECES - 1)[:, None]), -1)
    log_probs_BN = tf.gather(step.log_probs, next_BN, batch_dims=1) + log_share_BN
    return -tf.reduce_logsumexp(tf.where(applies_BN, log_probs_BN, _NEVER), -1)


def _tables(model: Transformer, words: Sequence[str]) -> tuple[tf.Tensor, ...]:
    """A piece of an entry counts by the chance that the rest follows it. So " the" of "the moon" counts
    for next to nothing and does not flood the text, while " hole" after " black" counts in full."""
    spelled = {
        tuple(ids[:_MAX_PIECES]) for ids in model.tokenizer.encode_batch([f" {word}" for word in words])
    }
    entries = sorted(ids for ids in spelled if ids)
    several = [ids for ids in entries if len(ids) > 1]
    log_probs = dict(zip(several, _piece_log_probs(model, several), strict=True))
    rows: dict[tuple[int, ...], float] = {}
    for ids in entries:
        for end in range(1, len(ids) + 1):
            rest = sum(log_probs[ids][end:]) if len(ids) > 1 else 0.0
            rows[ids[:end]] = min(0.0, np.logaddexp(rows.get(ids[:end], -np.inf), rest))

    size = max(_MIN_ROWS, 1 << (len(rows) - 1).bit_length())
    next_N, after_NM = np.zeros(size, np.int32), np.full((size, _MAX_PIECES - 1), -1, np.int32)
    log_share_N = np.full(size, _NEVER, np.float32)
    for n, (ids, log_share) in enumerate(rows.items()):
        next_N[n], after_NM[n, : len(ids) - 1], log_share_N[n] = ids[-1], ids[-2::-1], log_share
    return tf.constant(next_N), tf.constant(after_NM), tf.constant(log_share_N)


def _piece_log_probs(model: Transformer, entries: Sequence[tuple[int, ...]]) -> list[list[float]]:
    """The log-probability of each token of each entry after those before it; 0 for the first."""
    found = []
    for at in range(0, len(entries), 128):
        batch = entries[at : at + 128]
        width = max(map(len, batch))
        ids_BT = np.array(
            [[model.tokenizer.start_id, *ids] + [0] * (width - len(ids)) for ids in batch], np.int32
        )
        wanted = np.array([(row, place) for row, ids in enumerate(batch) for place in range(1, len(ids))])
        logits_NV = model.logits(tf.gather_nd(model.hidden_states(ids_BT[:, :-1]), wanted))
        targets_N = ids_BT[wanted[:, 0], wanted[:, 1] + 1]
        values = iter(-tf.nn.sparse_softmax_cross_entropy_with_logits(targets_N, logits_NV).numpy())
        found += [[0.0] + [float(next(values)) for _ in ids[1:]] for ids in batch]
    return found
