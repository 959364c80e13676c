"""XLA programs, kept for as long as their model lives."""

import functools
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import tensorflow as tf

from gpt_keras import Transformer

_MAX_PROGRAMS = 16
_lock = threading.Lock()
_programs: weakref.WeakKeyDictionary[Transformer, Callable[..., Any]] = weakref.WeakKeyDictionary()
_called: weakref.WeakSet[Any] = weakref.WeakSet()


def compiled(function: Callable[..., Any], model: Transformer, *static: Hashable) -> Any:
    """`function(model, *static, ...)` as a compiled function of its remaining, tensor arguments."""
    return _program(model, function, static, None)


def traced(function: Callable[..., Any], model: Transformer, *inputs: tf.TensorSpec) -> Any:
    """`function(model, ...)` as one graph for every shape, where XLA would spend seconds on each.

    Tracing too takes longer than it saves in one call, and most commands make only one: the first is eager.
    """
    graph = _program(model, function, (), inputs)
    if graph in _called:
        return graph
    _called.add(graph)
    return lambda *values: function(
        model, *(tf.constant(v, s.dtype) for v, s in zip(values, inputs, strict=True))
    )


def _program(model: Transformer, *key: Hashable) -> Any:
    with _lock:
        if model not in _programs:
            # Through a proxy: a program that held its model would keep both alive for ever.
            build = functools.partial(_build, weakref.proxy(model))
            _programs[model] = functools.lru_cache(_MAX_PROGRAMS)(build)
        return _programs[model](*key)


def _build(model: Any, function: Callable[..., Any], static: tuple, inputs: tuple | None) -> Any:
    return tf.function(
        lambda *tensors: function(model, *static, *tensors), inputs, jit_compile=not inputs, autograph=False
    )
