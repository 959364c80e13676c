"""The bag-of-words attribute: −log of the probability that an entry of the bag comes next."""

import math
import os
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from decoding.steering import entries, kinship
from decoding.steering.attribute import Attribute
from decoding.steering.bags import bag_pattern, clean_bag, read_bag, spellings
from decoding.steering.guide import Guide
from decoding.steering.losses import Loss, Step
from decoding.steering.push import Tuning
from gpt_keras import Transformer, identity

if TYPE_CHECKING:
    from decoding.search.best_of import Finished

# A few plain words set a subject, and the model then keeps to it. So words get a hard push and a long rest.
TOWARD = Tuning(scale=2.5, noise=1.5, cap=5, lowering=0.2, reach=5, rise=10, enough=8, remembered=0.99)
# There is no one way to be off a subject, so its words are lowered, and the push hardly rests.
AWAY = Tuning(scale=1, noise=0.8, cap=5, lowering=2.5, reach=5, rise=1, enough=100, remembered=0.9)
KINSHIP = 0.5  # How much it counts that a token is akin to the bag's words,
OWN_KINSHIP = 2.0  # which themselves are this many standard deviations more akin.
_MAX_PIECES = entries.RECENT + 1  # The loss sees this many tokens of a longer entry.


class Topic(Attribute):
    """`words` is the name of a shipped bag, the path of a file, or a list of words and phrases."""

    _fluency_weight = 2.0

    def __init__(self, words: str | os.PathLike[str] | Iterable[str], weight: float = 1.0) -> None:
        super().__init__(bag_loss, weight)  # type: ignore[arg-type]
        self._loss = Loss(bag_loss, of_words=True)
        self.words = read_bag(words) if isinstance(words, str | os.PathLike) else clean_bag(words, "the bag")
        self.pattern = bag_pattern(self.words)
        self._kept: dict[Callable[..., Any], tuple[str, Any]] = {}  # With the digest of their model.

    def _loss_inputs(self, model: Transformer) -> tuple[tf.Tensor, ...]:
        return self._once(_loss_tables, model)

    def _exact_guide(self, model: Transformer) -> Guide:
        tables = self._tables(
            model,
            TOWARD if self.weight >= 0 else AWAY,
            in_deviations=True,
            prior_V=KINSHIP * self._once(_kinship, model),
            entries=self._once(entries.table, model),
        )
        return self._guide_with(model, tables)

    def _once(self, make: Callable[[Transformer, Sequence[str]], Any], model: Transformer) -> Any:
        """Tables take passes through the model, so they are kept for as long as it stays the same."""
        digest = identity.digest(model)
        if self._kept.get(make, ("",))[0] != digest:
            self._kept[make] = digest, make(model, self.words)
        return self._kept[make][1]

    def _score(self, text: "Finished", evidence: Sequence[float]) -> float:
        """Distinct entries used, with diminishing returns, and how much the model expected the bag."""
        used = {word.lower() for word in self.pattern.findall(text.text)}
        return self.weight * math.log1p(len(used)) + super()._score(text, evidence)


def bag_loss(step: Step, next_N: tf.Tensor, after_NM: tf.Tensor, log_share_N: tf.Tensor) -> tf.Tensor:
    """Line n of the tables: the token `next` carries an entry on, when the text ends with `after`."""
    log_probs_BN = tf.gather(step.log_probs, next_N, axis=1) + log_share_N
    applies_BN = entries.ends_with(
        step.recent(entries.RECENT), tf.ensure_shape(after_NM, [None, entries.RECENT])
    )
    return -tf.reduce_logsumexp(tf.where(applies_BN, log_probs_BN, -1e9), -1)


def _loss_tables(model: Transformer, words: Sequence[str]) -> tuple[tf.Tensor, ...]:
    """The arguments of `bag_loss`, with a line for each beginning of an entry."""
    log_shares = _log_shares(model, words)
    next_N = [beginning[-1] for beginning in log_shares]
    after_NM = [entries.newest_first(beginning[:-1]) for beginning in log_shares]
    return tf.constant(next_N), tf.constant(after_NM), tf.constant(list(log_shares.values()), tf.float32)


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


def _kinship(model: Transformer, words: Sequence[str]) -> np.ndarray:
    """[V]: each token's kinship to the entries of one token. A mere piece says nothing of a meaning."""
    one_token = {word.lower() for word in words if any(len(ids) == 1 for ids in _encoded(model, [word]))}
    own = sorted({ids[0] for ids in _encoded(model, words) if len(ids) == 1})
    if not own:
        return np.zeros(model.config.vocab_size)
    # Where few entries are of one token, they must not stand for the whole bag.
    share = len(one_token) / len({word.lower() for word in words})
    kinship_V = math.sqrt(share) * kinship.to_tokens(model, own)
    kinship_V[own] += OWN_KINSHIP
    return kinship_V


def _encoded(model: Transformer, words: Sequence[str]) -> list[list[int]]:
    return model.tokenizer.encode_batch([text for word in words for text in spellings(word)])
