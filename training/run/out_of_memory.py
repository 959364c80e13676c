"""Running out of memory: foreseen where it can be, and explained where it cannot."""

import ctypes
import math
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import tensorflow as tf

from gpt_keras import Transformer
from gpt_keras.lora import projections


def trained_weights(model: Transformer) -> int:
    return sum(math.prod(weight.shape) for weight in model.trainable_weights)


def check_memory(model: Transformer, tokens: int) -> None:
    """Refuse a training pass that cannot fit. On a CPU the system would kill us without a word."""
    if tf.config.list_logical_devices("GPU"):
        return
    # The backward pass needs each block's input and the output of each projection.
    per_token = model.config.layers * model.config.width + sum(layer.units for layer in projections(model))
    # Each weight that learns has a gradient and a momentum.
    floats = model.count_params() + 2 * trained_weights(model) + tokens * per_token
    needed, installed = 4 * floats, psutil.virtual_memory().total
    if needed > installed:
        raise MemoryError(f"a batch needs over {needed / 1e9:,.0f} GB, and there are {installed / 1e9:.0f}")


def return_freed_memory() -> None:
    """Have glibc hand back what it holds for reuse. Other C libraries do so by themselves."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def explain_out_of_memory(advice: str) -> Iterator[None]:
    """Turn a failed allocation into a ValueError that says which flags to lower."""
    try:
        yield
    except (MemoryError, tf.errors.ResourceExhaustedError) as error:
        detail = f" ({error})" if isinstance(error, MemoryError) and str(error) else ""
        raise ValueError(f"out of memory{detail}: {advice}") from error
