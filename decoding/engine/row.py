"""A row of a batch on the host's side: its draft, the rules that watch it, and the events that it gives."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from decoding.engine.draft import Draft, Token
from decoding.engine.job import Job
from decoding.guarantees.rules import Rules


class Event(NamedTuple):
    """A token that will not be taken back or, with a finish reason and no token, the end of a row."""

    row: int
    token: int | None
    text: str  # What this adds to the row's text: whole characters that cannot begin a stop string.
    log_prob: float = 0.0
    push: float = 0.0
    finish_reason: str = ""
    alternatives: Sequence[tuple[int, float]] = ()


class Row:
    """Each of its tokens comes with so many `alternatives`."""

    def __init__(self, job: Job, draft: Draft, alternatives: int = 0) -> None:
        self.job, self.draft, self._alternatives = job, draft, alternatives
        self.referee = Rules(draft)
        self._told_tokens = self._told_size = 0
        self._told_end = False

    @property
    def steps_left(self) -> int:
        """Ranking takes one step more than the text has tokens, since a head has to see the last one too."""
        draft = self.draft
        awaits_losses = bool(self.job.ranked) and draft.final_losses is None
        tokens_left = 0 if draft.finish_reason else draft.settings.length - len(draft)
        return tokens_left + awaits_losses

    @property
    def needs_every_step(self) -> bool:
        """Whether the host has to see the next token, and its logits, before another is drawn."""
        if self._alternatives or self.draft.settings.counts_tokens:
            return True
        return self.referee.is_watching() and self.referee.alarms() is None

    def bias(self, vocab_size: int) -> np.ndarray:
        """What `logit_bias` and the penalties for presence and frequency add to the next logits."""
        settings, bias_V = self.draft.settings, np.zeros(vocab_size, np.float32)
        if settings.logit_bias:
            bias_V[list(settings.logit_bias)] = list(settings.logit_bias.values())
        if settings.counts_tokens:
            ids, counts = np.unique(np.array(self.draft.token_ids, int), return_counts=True)
            bias_V[ids] -= settings.presence_penalty + settings.frequency_penalty * counts
        return bias_V

    def take(self, token: Token, logits_V: np.ndarray | None) -> None:
        """Add a drawn token. The clean logits are needed only while the row `needs_every_step`."""
        draft = self.draft
        if not draft.finish_reason:
            is_watched = self.referee.is_watching()
            if logits_V is not None and self._alternatives:
                token = with_alternatives(token, logits_V[: draft.tokenizer.vocab_size], self._alternatives)
            draft.add(token)
            if is_watched:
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
            yield Event(number, token.id, text, token.log_prob, token.push, alternatives=token.alternatives)
        if not self.steps_left and not self._told_end:
            self._told_end = True
            yield Event(number, None, self._text_up_to(len(draft.text)), finish_reason=draft.finish_reason)

    def _text_up_to(self, size: int) -> str:
        piece = self.draft.text[self._told_size : size]
        self._told_size += len(piece)
        return piece


def with_alternatives(token: Token, logits_V: np.ndarray, count: int) -> Token:
    """The token with the `count` likeliest ones, best first. If it is among them, its value is the same."""
    best_N = np.argpartition(-logits_V, min(count, len(logits_V) - 1))[:count]
    best_N = best_N[np.argsort(-logits_V[best_N], kind="stable")]
    log_probs_N = (logits_V[best_N] - logits_V[token.id]).astype(float) + token.log_prob
    return token._replace(alternatives=list(zip(best_N.tolist(), log_probs_N.tolist(), strict=True)))
