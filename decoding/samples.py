"""A sample while it is being written, and when it is finished."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field

from decoding.settings import Settings
from gpt_keras.tokenizers import TextStream, Tokenizer


@dataclass(frozen=True, kw_only=True)
class Sample:
    prompt: str
    text: str  # The continuation, without the stop string.
    token_ids: list[int]  # The new tokens: through the stop string, but never the end token.
    seed: int
    index: int  # Which of its prompt's samples this is, from 0.
    finish_reason: str  # "length", "stop" (a stop string) or "end" (the model's end token).
    log_probs: list[float] = field(repr=False)  # Of each token, before PPLM and the filters.
    pushes: list[float] = field(repr=False)  # How far PPLM raised each.
    scores: dict[str, float] | None = None  # With best_of: see `steering.ranking`.


class Draft:
    """Takes tokens until it has a reason to finish. A last, half-spelled character is dropped."""

    def __init__(
        self, tokenizer: Tokenizer, settings: Settings, prompt: str, prompt_ids: list[int], number: int
    ) -> None:
        self.prompt, self.prompt_ids, self.number = prompt, prompt_ids, number
        self.text = ""
        self.token_ids: list[int] = []
        self.log_probs: list[float] = []
        self.pushes: list[float] = []
        self.losses: list[Sequence[float]] = []
        self.finish_reason = ""
        self._end_id, self._length, self._stops = tokenizer.end_id, settings.length, settings.stops
        self._stream = TextStream(tokenizer, prompt_ids[-1] if len(prompt_ids) > 1 else None)

    @property
    def all_ids(self) -> list[int]:
        return self.prompt_ids + self.token_ids

    @property
    def settled(self) -> str:
        """The text that cannot turn out to be the start of a stop string."""
        if self.finish_reason:
            return self.text
        held = [n for stop in self._stops for n in range(len(stop)) if self.text.endswith(stop[:n])]
        return self.text[: len(self.text) - max(held, default=0)]

    def add(self, token: int, log_prob: float, push: float = 0.0, *losses: float) -> None:
        if self.finish_reason:
            return
        self.losses.append(losses)
        if token == self._end_id:
            self.finish_reason = "end"
            return
        self.token_ids.append(token)
        self.log_probs.append(log_prob)
        self.pushes.append(push)
        searched = len(self.text)
        self.text += self._stream.push(token)
        found = [self.text.find(stop, max(0, searched - len(stop) + 1)) for stop in self._stops]
        if max(found, default=-1) >= 0:
            self.text, self.finish_reason = self.text[: min(at for at in found if at >= 0)], "stop"
        elif len(self.token_ids) == self._length:
            self.finish_reason = "length"

    def branch(self) -> "Draft":
        twin = copy.copy(self)
        for name in ("token_ids", "log_probs", "pushes", "losses", "_stream"):
            setattr(twin, name, copy.copy(getattr(self, name)))
        return twin

    def sample(self, seed: int, index: int, scores: dict[str, float] | None = None) -> Sample:
        kept = ("prompt", "text", "token_ids", "finish_reason", "log_probs", "pushes")
        return Sample(**{name: getattr(self, name) for name in kept}, seed=seed, index=index, scores=scores)
