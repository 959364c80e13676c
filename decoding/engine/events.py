"""What the library, the terminal and the server read of a text as it is written."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from decoding.engine.draft import Draft


class Event(NamedTuple):
    """A token that will not be taken back or, with a finish reason and no token, the end of a sample."""

    row: int  # The sample's number.
    token: int | None
    text: str  # What this adds to the text: whole characters that cannot begin a stop string.
    log_prob: float = 0.0
    push: float = 0.0
    finish_reason: str = ""
    alternatives: Sequence[tuple[int, float]] = ()
    cut_short: bool = False  # Whether the length ended the text.
    rejected: Sequence[str] | None = None  # At the end of a searched sentence: those that lost, best first.
    scores: Mapping[str, float] | None = None


class Teller:
    """Turns a draft that grows into events, each token once."""

    def __init__(self, number: int) -> None:
        self._number, self._tokens, self._size = number, 0, 0

    def tell(self, draft: Draft, firm: int, rejected: Mapping[int, Sequence[str]]) -> Iterator[Event]:
        """Its first `firm` tokens. `rejected` is by the number of tokens up to a sentence's end."""
        while self._tokens < firm:
            token, self._tokens = draft.tokens[self._tokens], self._tokens + 1
            text = self._text_up_to(draft, draft.settled_size(self._tokens))
            yield Event(
                *(self._number, token.id, text, token.log_prob, token.push),
                alternatives=token.alternatives,
                rejected=rejected.get(self._tokens),
            )

    def end(self, draft: Draft, scores: Mapping[str, float] | None) -> Event:
        rest = self._text_up_to(draft, len(draft.text))
        return Event(
            self._number,
            None,
            rest,
            finish_reason=draft.finish_reason,
            cut_short=draft.cut_short,
            scores=scores,
        )

    def _text_up_to(self, draft: Draft, size: int) -> str:
        piece = draft.text[self._size : size]
        self._size += len(piece)
        return piece
