"""What `Rules` asks of each rule."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from decoding.engine.draft import Draft

# Whether the text would break no rule if its first `keep` tokens were followed by these.
Fits = Callable[[int, Sequence[int]], bool]


class Redo(NamedTuple):
    """Take back all but the first `keep` tokens."""

    keep: int
    avoid: bool = False  # Whether the first token that is taken back may never stand there again.
    dictate: Sequence[int] = ()  # Tokens to write in their place.
    finish_reason: str = ""  # If the text is to end there.


class Rule:
    """Watches one draft. By default it accepts everything."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft

    def is_watching(self) -> bool:
        """Whether it has to see the next token."""
        return True

    def alarms(self) -> np.ndarray | None:
        """A mask of the tokens that it has to see before another is drawn, or None if that is all of them."""
        return None

    def allowed(self) -> np.ndarray | None:
        """A mask of the tokens that may come next, if that can be said beforehand."""
        return None

    def objection(self) -> Redo | None:
        """What is wrong with the text now that it has one more token, judged by the text alone."""
        return None

    def proposal(self, log_probs_V: np.ndarray) -> Redo | None:
        """A change to a text that no rule objects to, given what the model expected of its newest token."""
        return None

    def firm_tokens(self) -> int:
        """How many tokens it will never take back."""
        return len(self.draft)

    def forget(self, keep: int) -> None:
        """All but the first `keep` tokens were taken back, and not for tokens that this rule dictates."""
