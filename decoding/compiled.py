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


def compiled(function: Callable[..., Any], model: Transformer, *static: Hashable) -> Any:
    """`function(model, *static, ...)` as a compiled function of its remaining, tensor arguments."""
    with _lock:
        if model not in _programs:
            # Through a proxy: a program that held its model would keep both alive for ever.
            _programs[model] = functools.lru_cache(_MAX_PROGRAMS)(
                functools.partial(_build, weakref.proxy(model))
            )
        return _programs[model](function, *static)


def _build(model: Transformer, function: Callable[..., Any], *static: Hashable) -> Any:
    return tf.function(lambda *tensors: function(model, *static, *tensors), jit_compile=True, autograph=False)
