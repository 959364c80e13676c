"""A row of a batch on the host's side: its draft, the rules that watch it, and the events that it gives."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from decoding.engine.draft import Draft, Token
from decoding.engine.job import Job
from decoding.guarantees.referee import Referee


class Event(NamedTuple):
    """A token that will not be taken back or, with a finish reason and no token, the end of a row."""

    row: int
    token: int | None
    text: str  # What this adds to the row's text: whole characters that cannot begin a stop string.
    log_prob: float = 0.0
    push: float = 0.0
    finish_reason: str = ""


class Row:
    def __init__(self, job: Job, draft: Draft) -> None:
        self.job, self.draft = job, draft
        self.referee = Referee(draft)
        self._told_tokens = self._told_size = 0
        self._told_end = False

    @property
    def steps_left(self) -> int:
        """Ranking takes one step more than the text has tokens, since a head has to see the last one too."""
        draft = self.draft
        awaits_losses = bool(self.job.ranked) and draft.final_losses is None
        tokens_left = 0 if draft.finish_reason else draft.settings.length - len(draft)
        return tokens_left + awaits_losses

    def take(self, token: Token, logits_V: np.ndarray | None) -> None:
        """Add a drawn token. The clean logits are needed only while the referee is watching."""
        draft = self.draft
        if not draft.finish_reason:
            draft.add(token)
            if logits_V is not None:
                self.referee.review(logits_V)
        elif draft.final_losses is None:
            draft.final_losses = token.losses

    def events(self, number: int) -> Iterator[Event]:
        """What has become certain since the last call."""
        draft = self.draft
        firm = len(draft.text_tokens) if draft.finish_reason else self.referee.firm_tokens()
        while self._told_tokens < firm:
            token = draft.tokens[self._told_tokens]
            self._told_tokens += 1
            text = self._text_up_to(draft.settled_size(self._told_tokens))
            yield Event(number, token.id, text, token.log_prob, token.push)
        if not self.steps_left and not self._told_end:
            self._told_end = True
            yield Event(number, None, self._text_up_to(len(draft.text)), finish_reason=draft.finish_reason)

    def _text_up_to(self, size: int) -> str:
        piece = self.draft.text[self._told_size : size]
        self._told_size += len(piece)
        return piece
