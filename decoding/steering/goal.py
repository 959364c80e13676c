"""What users pass as `steer`."""

import functools
import statistics
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from decoding.settings import check_weight
from decoding.steering.entries import Entries
from decoding.steering.guide import Guide, Tables
from decoding.steering.push import Tuning
from gpt_keras.quantized_model import Model
from gpt_keras.tokenizers import Tokenizer

if TYPE_CHECKING:
    from decoding.search.best_of import Finished

_RANKING_SCALE = 5.0  # It makes candidates differ about as much in their evidence as in their fluency.


class Goal:
    """Something to steer toward or, with a negative weight, away from."""

    _takes_gradients = False
    _fluency_weight = 1.0  # For `best_of`: how much fluency counts against `_score`.

    def __init__(self, weight: float = 1.0) -> None:
        self.weight = check_weight(weight)

    def _guide(self, model: Model) -> Guide | None:
        """How it steers this model, or None if it only scores texts."""
        raise NotImplementedError

    def _chat_guide(self, model: Model) -> Guide | None:
        """The same for a chat's reply."""
        return self._guide(model)

    def _score(self, text: "Finished", evidence: Sequence[float]) -> float:
        """For `best_of`: how well a text meets the goal, weight included. `evidence` is its tokens'."""
        return abs(self.weight) * _RANKING_SCALE * statistics.fmean(evidence or [0.0])

    def _tables(
        self,
        model: Model,
        tuning: Tuning,
        *,
        in_deviations: bool = False,
        prior_V: np.ndarray | None = None,
        share_V: np.ndarray | float = 1.0,
        entries: Entries | tuple[()] = (),
    ) -> Tables:
        size = model.config.vocab_size
        return Tables(
            tuning=Tuning._make(map(np.float32, tuning)),
            weight=np.float32(self.weight),
            in_deviations=np.bool_(in_deviations),
            prior_V=(np.zeros(size) if prior_V is None else prior_V).astype(np.float32),
            share_V=(share_V * ordinary_tokens(model.tokenizer, size)).astype(np.float32),
            entries=entries,
        )


Goals = Goal | Sequence[Goal]


def no_shifts(model: Model) -> np.ndarray:
    return np.zeros((model.config.layers, model.config.attention_width), np.float32)


@functools.lru_cache(maxsize=4)
def ordinary_tokens(tokenizer: Tokenizer, size: int) -> np.ndarray:
    """[V]: False for the end token and a chat's markers, which say nothing of a goal and are never pushed."""
    is_ordinary_V = np.zeros(size, bool)
    is_ordinary_V[: tokenizer.vocab_size] = list(map(tokenizer.is_ordinary, range(tokenizer.vocab_size)))
    is_ordinary_V[list(tokenizer.end_ids)] = False
    return is_ordinary_V
