"""Running out of memory: foreseen where it can be, and explained where it cannot."""

from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import tensorflow as tf

from gpt_keras import Transformer

_SAVED_PER_LAYER = 10  # activations kept for the backward pass, in widths a token; a low estimate


def check_memory(model: Transformer, tokens: int) -> None:
    """Refuse a training pass that cannot fit. On a CPU the system would kill us without a word."""
    if tf.config.list_logical_devices("GPU"):
        return
    config = model.config
    per_token = config.vocab_size + config.layers * config.width * _SAVED_PER_LAYER
    floats = 3 * model.count_params() + tokens * per_token  # Each weight has a gradient and a momentum.
    needed, installed = 4 * floats, psutil.virtual_memory().total
    if needed > installed:
        raise MemoryError(f"a batch needs over {needed / 1e9:,.0f} GB, and there are {installed / 1e9:.0f}")


@contextmanager
def explain_out_of_memory(advice: str) -> Iterator[None]:
    """Turn a failed allocation into a ValueError that says which flags to lower."""
    try:
        yield
    except (MemoryError, tf.errors.ResourceExhaustedError) as error:
        detail = f" ({error})" if isinstance(error, MemoryError) and str(error) else ""
        raise ValueError(f"out of memory{detail}: {advice}") from error
