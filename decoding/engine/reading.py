"""Given tokens, on their way into a memory: a prompt, a window that has slid, or a text to be scored."""

import os
from collections.abc import Sequence

import numpy as np

from decoding.engine.draft import Token
from gpt_keras.backends.pages import PagedMemory


class Reading:
    """A batch reads it in pieces. `memory` holds a beginning of `ids` that has been read already.

    With `scored`, each of so many last ids also gets its log-probability, and the likeliest `alternatives`.
    """

    def __init__(
        self, ids: Sequence[int], memory: PagedMemory | None = None, scored: int = 0, alternatives: int = 0
    ) -> None:
        self.ids, self.memory = list(ids), memory or PagedMemory()
        self.scored, self.alternatives = scored, alternatives
        self.tokens: list[Token] = []  # The scored ones.
        self.vocab_size: int | None = None  # Alternatives lie below this, where the model has padding.
        self.is_kept = True  # Whether it is worth a place in the cache.
        self.cached = 0  # How many ids were found in the cache.

    @property
    def unread(self) -> int:
        """The last id of a scored text predicts nothing, so it is not read."""
        return len(self.ids) - bool(self.scored) - self.memory.length

    @property
    def is_waiting(self) -> bool:
        return self.unread > 0 or len(self.tokens) < self.scored

    @property
    def log_prob(self) -> float:
        return sum(token.log_prob for token in self.tokens)


class PrefixCache:
    """The texts that were read lately. So rows share one reading, and a story that goes on is read once."""

    def __init__(self, most_tokens: int, most_texts: int = 64) -> None:
        self._most_tokens, self._most_texts = most_tokens, most_texts
        self._texts: list[tuple[list[int], PagedMemory]] = []  # The oldest first.

    def longest(self, ids: list[int]) -> PagedMemory:
        """The memory of the longest beginning of `ids` that is known."""
        found = (memory.first(common_length(known, ids)) for known, memory in self._texts)
        return max(found, key=lambda memory: memory.length, default=PagedMemory())

    def keep(self, ids: list[int], memory: PagedMemory) -> None:
        ids = ids[: memory.length]
        self._texts = [(known, kept) for known, kept in self._texts if known != ids[: len(known)]]
        self._texts.append((ids, memory))
        while len(self._texts) > 1 and (
            len(self._texts) > self._most_texts or sum(len(ids) for ids, _ in self._texts) > self._most_tokens
        ):
            del self._texts[0]


def common_length(first: list[int], second: list[int]) -> int:
    return len(os.path.commonprefix([first, second]))


def token_with(token: int, logits_V: np.ndarray, log_total: float, alternatives: int) -> Token:
    """With its log-probability, and with so many of the likeliest tokens, best first."""
    best = []
    if alternatives:
        best_N = np.argpartition(-logits_V, min(alternatives, len(logits_V) - 1))[:alternatives]
        best = best_N[np.argsort(-logits_V[best_N], kind="stable")].tolist()
    listed = [(other, float(logits_V[other]) - log_total) for other in best]
    return Token(token, float(logits_V[token]) - log_total, alternatives=listed or ())
