"""The few array functions that sampling and steering need, under NumPy's names, for arrays and for tensors.

So that arithmetic is written once. The library runs it in NumPy, which takes a third of the time for one row,
and an export traces it as TensorFlow operations.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from gpt_keras.deferred import is_tensor, tf


def _loop(goes_on: Callable[..., Any], body: Callable[..., Any], state: tuple) -> tuple:
    while goes_on(*state):
        state = body(*state)
    return state


@functools.cache
def _on_arrays(function: Callable[..., tf.Tensor]) -> Callable[..., np.ndarray]:
    """For a function that needs more of TensorFlow than is listed here."""
    compiled = tf.function(function, jit_compile=True, autograph=False)
    return lambda *arrays: compiled(*arrays).numpy()


_SAME_NAMES = ("where", "exp", "tanh", "sqrt", "maximum", "minimum", "sign", "abs")
_NUMPY = SimpleNamespace(
    **{name: getattr(np, name) for name in (*_SAME_NAMES, "log", "max", "sum", "mean", "any", "argmax")},
    arange=np.arange,
    take=np.take,
    columns=lambda x_BV, ids: x_BV[:, ids],
    flatnonzero=np.flatnonzero,
    cast=lambda x, dtype: np.asarray(x).astype(dtype),
    right_shift=np.right_shift,
    kth_largest=lambda x_BV, k: np.partition(x_BV, -k)[:, -k, None],
    cond=lambda is_true, if_true, if_false: if_true() if is_true else if_false(),
    while_loop=_loop,
    compiled=_on_arrays,
)


@functools.cache
def _for_tensors() -> SimpleNamespace:
    return SimpleNamespace(
        **{name: getattr(tf, name) for name in (*_SAME_NAMES, "cast", "cond", "while_loop")},
        **{name: getattr(tf, f"reduce_{name}") for name in ("max", "sum", "mean", "any")},
        compiled=lambda function: function,
        log=tf.math.log,
        argmax=tf.argmax,
        arange=tf.range,
        take=tf.gather,
        columns=lambda x_BV, ids: tf.gather(x_BV, ids, axis=1),
        flatnonzero=lambda x_V: tf.where(x_V)[:, 0],
        right_shift=tf.bitwise.right_shift,
        kth_largest=lambda x_BV, k: tf.math.top_k(x_BV, k).values[:, -1:],
    )


def functions_for(x: Any) -> Any:
    return _for_tensors() if is_tensor(x) else _NUMPY


def softmax(logits_BV: Any) -> Any:
    xp = functions_for(logits_BV)
    weights_BV = xp.exp(logits_BV - xp.max(logits_BV, -1, keepdims=True))
    return weights_BV / xp.sum(weights_BV, -1, keepdims=True)


def standardised(x_BV: Any) -> Any:
    """Each row with a mean of 0 and a standard deviation of 1. A row that is nearly flat stays so."""
    xp = functions_for(x_BV)
    centred_BV = x_BV - xp.mean(x_BV, -1, keepdims=True)
    return centred_BV / xp.maximum(xp.sqrt(xp.mean(centred_BV * centred_BV, -1, keepdims=True)), 1e-3)
