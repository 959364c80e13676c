"""Programs, kept for as long as their model lives."""

import functools
import itertools
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import tensorflow as tf

from gpt_keras import Transformer
from gpt_keras.backends.active import using
from gpt_keras.backends.xla import EXACT, Backend

_MAX_PROGRAMS = 16
_lock = threading.Lock()
_programs: weakref.WeakKeyDictionary[Transformer, Callable[..., Any]] = weakref.WeakKeyDictionary()


def compiled(
    function: Callable[..., Any], model: Transformer, *static: Hashable, backend: Backend = EXACT
) -> Any:
    """`function(model, *static, ...)` as a compiled function of its remaining, tensor arguments."""
    return _program(model, function, static, None, backend)


def traced(function: Callable[..., Any], model: Transformer, backend: Backend, *inputs: tf.TensorSpec) -> Any:
    """`function(model, ...)` as one graph for every shape, where XLA would spend seconds on each."""
    return _program(model, function, (), inputs, backend)


def _program(model: Transformer, *key: Hashable) -> Any:
    with _lock:
        if model not in _programs:
            # Through a proxy: a program that held its model would keep both alive for ever.
            build = functools.partial(_build, weakref.proxy(model))
            _programs[model] = functools.lru_cache(_MAX_PROGRAMS)(build)
        return _programs[model](*key)


def _build(
    model: Any, function: Callable[..., Any], static: tuple, inputs: tuple | None, backend: Backend
) -> Any:
    def run(*tensors: Any) -> Any:
        with using(backend):
            return function(model, *static, *tensors)

    program, calls = backend.program(run, inputs), itertools.count()
    if not inputs:
        return program
    # Tracing a plain graph takes longer than it saves in one call, and most commands make only one.
    return lambda *tensors: (program if next(calls) else run)(*tensors)
