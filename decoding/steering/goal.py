"""What users pass as `steer`, and how it becomes a job for the engine."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from decoding.engine.job import Job, Ranked
from decoding.engine.method import Method, Plan
from decoding.settings import Settings, check_weight
from gpt_keras import Transformer
from gpt_keras.backends.xla import EXACT, Backend


class Binding(NamedTuple):
    """A method with what it needs for one model."""

    method: Method
    inputs: Any = ()  # One row's tensors. The engine stacks them, so the method sees them with a row axis.
    ranked: Sequence[Ranked] = ()  # The goals whose losses the method records.


class Goal:
    """Something to steer toward or, with a negative weight, away from."""

    def __init__(self, weight: float = 1.0) -> None:
        self.weight = check_weight(weight)

    @staticmethod
    def _bind_all(model: Transformer, goals: Sequence[Any], settings: Settings) -> list[Binding]:
        """The methods that steer toward `goals`: all those of a call that share this function."""
        raise NotImplementedError


Goals = Goal | Sequence[Goal]


def bind(model: Transformer, steer: Goals, settings: Settings) -> Job:
    goals: list[Any] = list(steer) if isinstance(steer, Sequence) and not isinstance(steer, str) else [steer]
    for goal in goals:
        if not isinstance(goal, Goal):
            raise TypeError(f"steer takes objects such as About, Topic, Classifier and Control, got {goal!r}")
    if goals and settings.beams > 1:
        raise ValueError("beam search cannot be steered; sample or decode greedily")

    bindings: list[Binding] = []
    # In a fixed order, so that the order of the goals does not make another program.
    for bind_all in sorted({goal._bind_all for goal in goals}, key=lambda function: function.__qualname__):
        bindings += bind_all(model, [goal for goal in goals if goal._bind_all is bind_all], settings)
    methods = tuple(binding.method for binding in bindings)
    return Job(
        settings=settings,
        plan=Plan(methods, _backend(model, settings)),
        inputs=tuple(binding.inputs for binding in bindings),
        ranked=tuple(goal for binding in bindings for goal in binding.ranked),
    )


def _backend(model: Transformer, settings: Settings) -> Backend:
    if not settings.quantize:
        return EXACT
    from gpt_keras.backends import int8  # It needs an optional package.

    return int8.backend(model)
