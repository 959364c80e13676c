"""From the user's attributes and settings to what the compiled step takes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from decoding.settings import Settings
from decoding.state import Plan, Steering
from decoding.steering import budget, pplm
from decoding.steering.attribute import Attribute
from gpt_keras import Transformer

Steer = Attribute | Sequence[Attribute]


class Binding(NamedTuple):
    plan: Plan
    steering: Steering
    attributes: Sequence[Attribute]


def bind(model: Transformer, steer: Steer, settings: Settings) -> Binding:
    attributes: list[Any] = (
        list(steer) if isinstance(steer, Sequence) and not isinstance(steer, str) else [steer]
    )
    for item in attributes:
        if not isinstance(item, Attribute):
            raise TypeError(f"steer takes Topic, Classifier and Attribute objects, got {item!r}")
    if not attributes:
        return Binding(Plan(), Steering(), ())
    if settings.beams > 1:
        raise ValueError("beam search cannot be steered; sample or decode greedily")

    losses, tensors = zip(*(attribute._bind(model) for attribute in attributes), strict=True)
    method = pplm.steer if settings.classic_given else budget.steer
    horizon = int(method is pplm.steer) if settings.horizon_length is None else settings.horizon_length
    # At strength 0 the attributes still rank.
    plan = Plan(None, losses) if settings.strength == 0 else Plan(method, losses, horizon)
    return Binding(plan, Steering(tuple(tf.constant(a.weight) for a in attributes), tensors), attributes)
