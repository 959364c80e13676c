"""A sample while it is being written. Nothing here needs the model."""

import bisect
import copy
import re
from collections.abc import Sequence
from typing import NamedTuple

from decoding.samples import Sample
from decoding.settings import Settings
from gpt_keras.tokenizers import TextStream, Tokenizer

_JSON_ESCAPE = re.compile(r"\\(?:u[0-9a-fA-F]{4}|[nrtbf]|(\\))")


class Opening(NamedTuple):
    """A prompt, as the model reads it."""

    prompt: str
    ids: list[int]  # The start token comes first.
    held_back: str = ""  # The end of the prompt, if `ids` leave it out for the first new token to spell.
    pinned: int = 1  # This many of the first ids stay in view: the start token, and a note or a system turn.
    is_chat: bool = False
    left_out: int = 0  # Characters of the prompt that do not fit in the context, and are not read.
    unread: Sequence[int] = ()  # The last tokens of those. A bag remembers them.
    # For each sentence of a description, what its reading has in place of the pinned ids.
    heads: Sequence[list[int]] = ()


class Token(NamedTuple):
    id: int
    log_prob: float = 0.0
    push: float = 0.0
    evidence: Sequence[float] = ()  # How much it shows each goal that has a guide.
    alternatives: Sequence[tuple[int, float]] = ()  # If asked for: the likeliest ids, with their log_probs.


class Draft:
    """Takes tokens until it has a reason to finish. A last, half-spelled character is dropped."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        settings: Settings,
        opening: Opening,
        number: int = 0,
        is_open_ended: bool = False,
    ) -> None:
        """It `is_open_ended` if the caller gave no length, so that the settings' is only a last resort."""
        self.tokenizer, self.settings, self.opening, self.number = tokenizer, settings, opening, number
        self.tokens: list[Token] = []  # With the end token, if it was drawn.
        self.text = ""
        self.is_open_ended = is_open_ended
        self.finish_reason = ""
        # Whether the length ended it, even if `whole_sentences` found a "sentence" to stop at just before.
        self.cut_short = False
        self._spelled = ""  # The text before a stop string cuts it.
        # After no tokens, one token, and so on: the text's length, and the decoder that goes on from there.
        self._sizes = [0]
        self._decoders = [TextStream(tokenizer, opening.ids[-1] if len(opening.ids) > 1 else None)]

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def text_tokens(self) -> list[Token]:
        return self.tokens[:-1] if self.finish_reason == "end" else self.tokens

    @property
    def token_ids(self) -> list[int]:
        return [token.id for token in self.text_tokens]

    @property
    def all_ids(self) -> list[int]:
        return self.opening.ids + self.token_ids

    def size_after(self, count: int) -> int:
        """The length of the text that the first `count` tokens spell."""
        return min(self._sizes[count], len(self.text))

    def tokens_before(self, position: int) -> int:
        """How many tokens spell no part of `text[position:]`, not even a first byte."""
        if position <= 0:
            return 0
        size = self._sizes[bisect.bisect_right(self._sizes, position) - 1]
        return bisect.bisect_left(self._sizes, size)

    def before(self, position: int, characters: int) -> str:
        """The `characters` that come before `position` in the text, from the prompt where need be.

        In JSON, the escapes of white space are given as spaces, so that "\\nwar" has the word "war".
        """
        joined = self.opening.prompt[-characters:] + self.text[max(0, position - characters) : position]
        if self.settings.json_schema is not None:
            joined = _JSON_ESCAPE.sub(lambda escape: escape[0] if escape[1] else " " * len(escape[0]), joined)
        return joined[-characters:]

    def add(self, token: Token) -> None:
        decoder = copy.copy(self._decoders[-1])
        is_end = token.id in self.tokenizer.end_ids
        piece = "" if is_end else decoder.push(token.id)
        if not self.tokens:
            piece = piece.removeprefix(self.opening.held_back)
        searched = len(self._spelled)
        self.tokens.append(token)
        self.text = self._spelled = self._spelled + piece
        self._sizes.append(len(self.text))
        self._decoders.append(decoder)

        found = (self.text.find(stop, max(0, searched - len(stop) + 1)) for stop in self.settings.stop)
        if is_end:
            self.finish_reason = "end"
        elif stops_at := [position for position in found if position >= 0]:
            self.text, self.finish_reason = self.text[: min(stops_at)], "stop"
        elif len(self) == self.settings.length:
            self.finish_reason, self.cut_short = "length", True

    def take_back(self, keep: int) -> None:
        """Forget all but the first `keep` tokens."""
        del self.tokens[keep:], self._sizes[keep + 1 :], self._decoders[keep + 1 :]
        self.text = self._spelled = self._spelled[: self._sizes[keep]]
        self.finish_reason, self.cut_short = "", False

    def settled_size(self, count: int) -> int:
        """How much of the text of the first `count` tokens cannot turn out to begin a stop string."""
        size = self._sizes[count]
        begun = [
            letters
            for stop in self.settings.stop
            for letters in range(1, len(stop))
            if self._spelled.endswith(stop[:letters], 0, size)
        ]
        return min(size - max(begun, default=0), len(self.text))

    def branch(self) -> "Draft":
        """A copy that can go on differently."""
        twin = copy.copy(self)
        twin.tokens, twin._sizes, twin._decoders = list(self.tokens), list(self._sizes), list(self._decoders)
        return twin

    def sample(self, index: int, scores: dict[str, float] | None = None) -> Sample:
        return Sample(
            prompt=self.opening.prompt,
            text=self.text,
            token_ids=self.token_ids,
            seed=int(self.settings.seed or 0),
            index=index,
            finish_reason=self.finish_reason,
            log_probs=[token.log_prob for token in self.text_tokens],
            pushes=[token.push for token in self.text_tokens],
            scores=scores,
            left_out=self.opening.left_out,
        )
