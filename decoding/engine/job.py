"""One call's settings and steering, in the form that the engine takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from decoding.engine.method import Plan
from decoding.settings import Settings


class Ranked(Protocol):
    """A goal that has a say in which of several candidates is best."""

    weight: float
    _fluency_weight: float

    def _score(self, text: str, losses: Sequence[float], final_loss: float) -> float: ...


@dataclass(frozen=True)
class Job:
    settings: Settings
    plan: Plan
    inputs: tuple[Any, ...] = ()  # For each method of the plan: one row's tensors, without the row axis.
    ranked: tuple[Ranked, ...] = ()  # The goals whose losses the methods record, in their order.
