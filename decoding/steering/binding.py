"""From the user's attributes and settings to what the compiled step takes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from decoding.engine.state import Plan, Steering
from decoding.settings import Settings
from decoding.steering import budget, pplm
from decoding.steering.attribute import Attribute
from decoding.steering.control import Control
from gpt_keras import Transformer
from gpt_keras.backends.xla import EXACT, Backend

Steer = Attribute | Control | Sequence[Attribute | Control]


class Binding(NamedTuple):
    plan: Plan
    steering: Steering
    attributes: Sequence[Attribute]
    backend: Backend


def bind(model: Transformer, steer: Steer, settings: Settings) -> Binding:
    items: list[Any] = list(steer) if isinstance(steer, Sequence) and not isinstance(steer, str) else [steer]
    for item in items:
        if not isinstance(item, Attribute | Control):
            raise TypeError(f"steer takes Topic, Classifier, Attribute and Control objects, got {item!r}")
    if items and settings.beams > 1:
        raise ValueError("beam search cannot be steered; sample or decode greedily")
    controls = [item._bind(model) for item in items if isinstance(item, Control)]
    control = tuple(map(tf.add_n, zip(*controls, strict=True)))
    attributes = [item for item in items if isinstance(item, Attribute)]
    if not attributes:
        return Binding(Plan(), Steering(control=control), (), _backend(model, settings, False))

    losses, tensors = zip(*(attribute._bind(model) for attribute in attributes), strict=True)
    method = pplm.steer if settings.classic_given else budget.steer
    horizon = int(method is pplm.steer) if settings.horizon_length is None else settings.horizon_length
    streams = 1 if method is pplm.steer else len(budget.groups(losses))
    # At strength 0 the attributes still rank.
    plan = (
        Plan(None, losses)
        if settings.strength == 0
        else Plan(method, losses, horizon, streams, method is budget.steer)
    )
    steering = Steering(tuple(tf.constant(a.weight) for a in attributes), tensors, control)
    return Binding(plan, steering, attributes, _backend(model, settings, bool(plan.method)))


def _backend(model: Transformer, settings: Settings, gradients: bool) -> Backend:
    if not settings.quantize:
        return EXACT
    from gpt_keras import int8  # It needs an optional package.

    return int8.backend(model, gradients)
