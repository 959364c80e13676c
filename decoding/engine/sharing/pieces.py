"""One row's part of a step: steering and drawing, in a way that never has to wait for a compiler.

For one row, the arithmetic on the whole vocabulary has one shape whatever the steering. So the functions
that are marked `ops.fused` are compiled once, and the little that lies between them runs eagerly. For the
commonest plans that little is traced beforehand too, which saves some milliseconds a token.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import tensorflow as tf

from decoding.engine import token_step
from decoding.engine.method import Plan
from decoding.engine.state import State
from decoding.engine.token_step import Drawn, Given
from decoding.engine.view import Adjustment, Pass, View
from gpt_keras import Memory, Transformer
from gpt_keras.backends.active import using
from gpt_keras.backends.xla import Backend


class Seen(NamedTuple):
    """What the shared pass found for one row: a tensor for each of its lanes, the clean one first."""

    hidden: list[tf.Tensor]
    logits: list[tf.Tensor | None]  # As `token_step.to_project` asked, without the adjustment's offsets.
    adjustment: Adjustment | None


class Pieces(Backend):
    """It is also the backend that the pieces run on. It leaves products with the weights to another."""

    def __init__(self, model: Transformer, products: Backend) -> None:
        self._model, self._products = model, products
        self._compiled = functools.cache(lambda fused: tf.function(fused, jit_compile=True, autograph=False))
        self._traced: dict[Plan, Callable[..., Any]] = {}

    def trace(self, plan: Plan) -> None:
        """From its next step on, this plan is one graph. It must take no gradients."""
        self._traced[plan] = tf.function(functools.partial(self._conclude, plan), autograph=False)

    def adjustment(self, plan: Plan, state: State, given: Given) -> Adjustment | None:
        if not any(method.adjusts for method in plan.methods):
            return None
        with using(self):
            return token_step.adjustment_of(plan, given, self._view(state, given))

    def conclude(self, plan: Plan, state: State, given: Given, seen: Seen, tape: Any) -> tuple[State, Drawn]:
        if plan in self._traced:
            return self._traced[plan](state, given, seen)
        return self._conclude(plan, state, given, seen, tape)

    def _conclude(
        self, plan: Plan, state: State, given: Given, seen: Seen, tape: Any = None
    ) -> tuple[State, Drawn]:
        passes = []
        for hidden_BD, logits_BV in zip(seen.hidden, seen.logits, strict=True):
            if logits_BV is not None and seen.adjustment is not None:
                logits_BV += seen.adjustment.logit_offsets
            passes.append(Pass(hidden_BD, logits_BV, _NO_ENTRY))
        clean, *beside = passes
        with using(self):
            view = self._view(state, given)
            view = replace(view, adjustment=seen.adjustment, clean=clean, beside=tuple(beside), tape=tape)
            return token_step.conclude(plan, state, given, view, _count_entry)

    def _view(self, state: State, given: Given) -> View:
        return View.of(self._model, state.text, given.settings, writing=tf.constant([True]))

    def fuse(self, function: Callable[..., Any], *args: Any) -> Any:
        """Not for a memory, whose every size would be compiled anew."""
        takes_a_memory = any(tf.is_tensor(arg) and arg.shape.rank == 4 for arg in args)
        return function(*args) if takes_a_memory else self._compiled(function)(*args)

    def project(self, x_RI: tf.Tensor, weight_OI: Any) -> tf.Tensor:
        return self._products.project(x_RI, weight_OI)

    def blend(self, y_RO: tf.Tensor, weight_OI: Any) -> tf.Tensor:
        return self._products.blend(y_RO, weight_OI)


# The host writes each new entry to its lane. In the state, it is only counted.
_NO_ENTRY = Memory((), (), None)


def _count_entry(memory: Memory, entry: Memory, goes_on_B: tf.Tensor) -> Memory:
    return memory._replace(lengths=memory.lengths + tf.cast(goes_on_B, tf.int32))
