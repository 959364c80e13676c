"""How many rows may be under way at once, for the memory that is free."""

import psutil

from decoding.engine.job import Job
from gpt_keras.backends.pages import PAGE_SIZE, token_bytes

_VOCABULARY_COPIES = 8  # Logits, noise, masks and the like, for each of a row's memories.
_GRADIENT_COPIES, _PUBLISHED_COPIES = 3, 9  # Of a memory, while a gradient is taken.
_SHARE_OF_FREE_MEMORY = 0.6


def affordable_rows(job: Job, prompt_tokens: int, wanted: int, needed: int = 1) -> int:
    """`wanted`, or fewer if they would not fit in the free memory. Fewer than `needed` is refused."""
    row, free = row_bytes(job, prompt_tokens), psutil.virtual_memory().available
    if needed * row > free:
        raise ValueError(
            f"this needs about {needed * row / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB are free; "
            "lower the length, the beams, the search or the number of things to steer toward"
        )
    return max(needed, min(wanted, comfortable_bytes() // row))


def comfortable_bytes() -> int:
    return int(_SHARE_OF_FREE_MEMORY * psutil.virtual_memory().available)


def row_bytes(job: Job, prompt_tokens: int) -> int:
    """An estimate of one row's peak, if it shares no pages."""
    config, settings = job.model.config, job.settings
    length = min(config.context, 2048) if settings.runs_until_it_ends else settings.length
    tokens = min(config.context, config.context - job.window + prompt_tokens + length) + PAGE_SIZE
    copies = job.readings
    copies += _GRADIENT_COPIES * any(guide.loss for guide in job.guides)
    copies += _PUBLISHED_COPIES * bool(job.published)
    return copies * tokens * token_bytes(config) + 4 * _VOCABULARY_COPIES * job.readings * config.vocab_size
