"""What `Rules` asks of each rule."""

import copy
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

if TYPE_CHECKING:
    from decoding.guarantees.rules import Rules

# The log-probability that a token had of standing where the newest one does.
LogProb = Callable[[int], float]


class Redo(NamedTuple):
    """Take back all but the first `keep` tokens."""

    keep: int
    avoid: bool = False  # Whether the first token that is taken back may never stand there again.
    dictate: Sequence[int] = ()  # Tokens to write in their place.
    finish_reason: str = ""  # If the text is to end there.
    cut_short: bool = False  # If it ends there only for want of length.


class Rule:
    """Watches one draft, beside its other `rules`. By default it accepts everything."""

    def __init__(self, rules: "Rules") -> None:
        self.rules, self.draft = rules, rules.draft

    def fork(self, rules: "Rules") -> Self:
        """A copy for the same text in another draft. A rule that changes a value in place has to copy it."""
        twin = copy.copy(self)
        twin.rules, twin.draft = rules, rules.draft
        return twin

    def allowed(self) -> np.ndarray | None:
        """A mask of the tokens that may come next, if that can be said beforehand."""
        return None

    def objection(self) -> Redo | None:
        """What is wrong with the text now that it has one more token, judged by the text alone."""
        return None

    def proposal(self, log_prob: LogProb) -> Redo | None:
        """A change to a text that no rule objects to, given what the model expected of its newest token."""
        return None

    def firm_tokens(self, count: int) -> int:
        """How many of the first `count` tokens it will never take back."""
        return count

    def forget(self, keep: int) -> None:
        """All but the first `keep` tokens were taken back, and not for tokens that this rule dictates."""
