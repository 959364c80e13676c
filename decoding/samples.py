"""A finished sample."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Sample:
    prompt: str
    text: str  # The continuation, without the stop string.
    token_ids: list[int]  # The new tokens: through the stop string, but never the end token.
    seed: int
    index: int  # Which of its prompt's samples this is, from 0.
    finish_reason: str  # "length", "stop" (a stop string), "end" (the model's end token) or "sentence".
    log_probs: list[float] = field(repr=False)  # Of each token, before steering and the filters.
    pushes: list[float] = field(repr=False)  # How far steering raised each.
    scores: dict[str, float] | None = None  # With best_of: see `search.best_of`. With choice: each chance.
    left_out: int = 0  # Characters of the prompt that did not fit in the context, and were not read.
