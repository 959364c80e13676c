"""A goal in plain Python: a function that scores texts, among which a search then chooses."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from decoding.steering.goal import Goal
from gpt_keras.quantized_model import Model


class Scorer(Goal):
    """`function(prompt, text)` gives a number, and more is better. If `batched`, it takes and gives lists."""

    def __init__(self, function: Callable[..., Any], weight: float = 1.0, *, batched: bool = False) -> None:
        if not callable(function):
            raise TypeError(f"a Scorer takes a function of a prompt and a text, got {function!r:.60}")
        super().__init__(weight)
        self._function, self._batched = function, batched

    def _guide(self, model: Model) -> None:
        return None

    def _scores(self, prompt: str, texts: Sequence[str]) -> list[float]:
        """With the weight."""
        if self._batched:
            given = list(self._function([prompt] * len(texts), list(texts)))
        else:
            given = [self._function(prompt, text) for text in texts]
        try:
            scores = [float(score) for score in given]
        except (TypeError, ValueError):
            scores = []
        if len(scores) != len(texts) or any(map(math.isnan, scores)):
            raise ValueError(
                f"a Scorer must give one number for each of {len(texts)} texts, got {given!r:.80}"
            )
        return [self.weight * score if self.weight else 0.0 for score in scores]
