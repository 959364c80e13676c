"""How many rows go in a batch: few enough to fit in memory, and one of a few sizes, to share programs."""

import math

import psutil

from decoding.engine.method import Plan
from gpt_keras import Transformer

# Ten is here because it is the usual number of samples and of candidates.
_ROW_COUNTS = (1, 2, 4, 8, 10, 16, 24, 32, 48, 64, 96, 128, 192, 256)
_CLEAN_COPIES = 3  # A call holds the clean memory as its input and its output, and reading joins a third.
_VOCABULARY_COPIES = 16  # Logits, noise, masks and the like.
_SHARE_OF_FREE_MEMORY = 0.6


def batch_rows(total: int, limit: int) -> int:
    """The rows of each batch, for `total` rows in batches of `limit` at most. Even batches pad least."""
    even = math.ceil(total / math.ceil(total / limit))
    return min(limit, next(count for count in _ROW_COUNTS if count >= even))


def affordable_rows(model: Transformer, plan: Plan, slots: int, wanted: int, needed: int = 1) -> int:
    """`wanted`, or fewer if they would not fit in the free memory. Fewer than `needed` is refused."""
    row, free = row_bytes(model, plan, slots), psutil.virtual_memory().available
    if needed * row > free:
        raise ValueError(
            f"this needs about {needed * row / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB are free; "
            "lower the length, the beams or the number of things to steer toward"
        )
    comfortable = comfortable_bytes() // row
    if wanted <= comfortable:
        return wanted
    return max([needed, *(count for count in _ROW_COUNTS if count <= comfortable)])


def comfortable_bytes() -> int:
    return int(_SHARE_OF_FREE_MEMORY * psutil.virtual_memory().available)


def row_bytes(model: Transformer, plan: Plan, slots: int) -> int:
    """An estimate of one row's peak."""
    config = model.config
    memory = 2 * config.layers * slots * config.memory_heads * config.key_width
    copies = _CLEAN_COPIES + sum(method.memory_copies for method in plan.methods)
    vocabulary = _VOCABULARY_COPIES * (1 + len(plan.methods)) * config.vocab_size
    return int(4 * (copies * memory + vocabulary))
