"""The bag-of-words attribute: −log of the probability that an entry of the bag comes next."""

import math
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from decoding.steering import entries, kinship
from decoding.steering.aims import Aim
from decoding.steering.attribute import Attribute
from decoding.steering.bags import bag_pattern, clean_bag, read_bag, spellings
from decoding.steering.losses import Step
from gpt_keras import Transformer, identity

_MAX_PIECES = 8  # The loss sees this many tokens of a longer entry.
_MIN_ROWS = 512  # Tables are padded to a power of two, so that most bags share one compiled program.
_NEVER = -1e9
_OWN_KINSHIP = 2.0  # The bag's own words count as this many standard deviations more akin to it.


class Topic(Attribute):
    """`words` is the name of a shipped bag, the path of a file, or a list of words and phrases."""

    _fluency_weight = 2.0
    _of_words = True

    def __init__(self, words: str | os.PathLike[str] | Iterable[str], weight: float = 1.0) -> None:
        super().__init__(bag_loss, weight)  # type: ignore[arg-type]
        self.words = read_bag(words) if isinstance(words, str | os.PathLike) else clean_bag(words, "the bag")
        self._pattern = bag_pattern(self.words)
        self._kept: dict[str, tuple[str, Any]] = {}  # By name, with the digest of the model they are for.

    def _tensors(self, model: Transformer) -> tuple[tf.Tensor, ...]:
        return self._once("loss", model, lambda: _loss_tables(model, self.words))

    def _aim(self, model: Transformer, commonplace: kinship.Commonplace) -> Aim:
        def make() -> Aim:
            kinship_V = _kinship(model, commonplace, self.words)
            return Aim(self._loss_inputs(model), kinship_V, entries.table(model, self.words))

        aim = self._once("aim", model, make)
        return aim._replace(loss=aim.loss._replace(weight=tf.constant(self.weight)))

    def _once(self, name: str, model: Transformer, make: Callable[[], Any]) -> Any:
        """Tables take passes through the model, so they are kept for as long as it stays the same."""
        digest = identity.digest(model)
        made_for, made = self._kept.get(name, ("", None))
        if made_for != digest:
            made = make()
            self._kept[name] = digest, made
        return made

    def _score(self, text: str, losses: Sequence[float], final_loss: float) -> float:
        """Distinct entries used, with diminishing returns, and how much the model expected the bag."""
        used = {word.lower() for word in self._pattern.findall(text)}
        return math.log1p(len(used)) + super()._score(text, losses, final_loss)


def bag_loss(step: Step, next_BN: tf.Tensor, after_BNM: tf.Tensor, log_share_BN: tf.Tensor) -> tf.Tensor:
    """Line n of the tables: token `next` carries an entry on, when the text ends with `after` (-1 is any)."""
    applies_BN = tf.reduce_all((after_BNM < 0) | (after_BNM == step.recent(_MAX_PIECES - 1)[:, None]), -1)
    log_probs_BN = tf.gather(step.log_probs, next_BN, batch_dims=1) + log_share_BN
    return -tf.reduce_logsumexp(tf.where(applies_BN, log_probs_BN, _NEVER), -1)


def _loss_tables(model: Transformer, words: Sequence[str]) -> tuple[tf.Tensor, ...]:
    """The arguments of `bag_loss`, with a line for each beginning of an entry."""
    log_shares = _log_shares(model, words)
    size = entries.padded_size(len(log_shares), _MIN_ROWS)
    next_N = np.zeros(size, np.int32)
    after_NM = np.full((size, _MAX_PIECES - 1), -1, np.int32)
    log_share_N = np.full(size, _NEVER, np.float32)
    for line, (beginning, log_share) in enumerate(log_shares.items()):
        *before, next_N[line] = beginning
        after_NM[line, : len(before)] = before[::-1]  # Newest first.
        log_share_N[line] = log_share
    return tf.constant(next_N), tf.constant(after_NM), tf.constant(log_share_N)


def _log_shares(model: Transformer, words: Sequence[str]) -> dict[entries.Pieces, float]:
    """For each beginning of an entry, the log of the chance that the rest of an entry follows it.

    A piece counts by that share. So " the" of "the moon" counts for next to nothing and does not flood the
    text, while " hole" after " black" counts in full.
    """
    spelled = sorted({tuple(ids[:_MAX_PIECES]) for ids in _encoded(model, words) if ids})
    log_probs = entries.piece_log_probs(model, [model.tokenizer.start_id], spelled)
    log_shares: dict[entries.Pieces, float] = {}
    for pieces in spelled:
        for end in range(1, len(pieces) + 1):
            of_the_rest = sum(log_probs[pieces][end:])
            of_other_entries = log_shares.get(pieces[:end], -np.inf)
            log_shares[pieces[:end]] = min(0.0, np.logaddexp(of_other_entries, of_the_rest))
    return log_shares


def _kinship(model: Transformer, commonplace: kinship.Commonplace, words: Sequence[str]) -> tf.Tensor:
    """[V]: each token's kinship to the entries of one token. A mere piece says nothing of a meaning."""
    size = model.config.vocab_size
    one_token = {word.lower() for word in words if any(len(ids) == 1 for ids in _encoded(model, [word]))}
    ids_N = np.unique([ids[0] for ids in _encoded(model, words) if len(ids) == 1])
    if not one_token:
        return tf.zeros([size])
    akin_V = kinship.to_tokens(model, commonplace, ids_N[None], np.ones((1, len(ids_N)), bool))[0]
    # Where few entries are of one token, they must not stand for the whole bag.
    share = len(one_token) / len({word.lower() for word in words})
    return math.sqrt(share) * akin_V + tf.where(np.isin(np.arange(size), ids_N), _OWN_KINSHIP, 0.0)


def _encoded(model: Transformer, words: Sequence[str]) -> list[list[int]]:
    return model.tokenizer.encode_batch([text for word in words for text in spellings(word)])
