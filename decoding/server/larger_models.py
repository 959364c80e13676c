"""A better model than the served one that this machine could run, for the page to suggest."""

import psutil

# The best first: its name, its flags, its number of weights, and the GiB that a machine needs for it.
_CHOICES = (
    ("HuggingFaceTB/SmolLM2-1.7B", " --quantize int8", 1_711_376_384, 11),
    ("HuggingFaceTB/SmolLM2-1.7B", " --quantize int4", 1_711_376_384, 7),
    ("HuggingFaceTB/SmolLM2-360M", "", 361_821_120, 3),
)
_CLEARLY_LARGER = 1.1  # So a model is not larger than itself, whatever its vocabulary's padding.


def larger_model(served_weights: int) -> dict[str, str] | None:
    for name, flags, weights, gibibytes in _CHOICES:
        if _CLEARLY_LARGER * served_weights < weights and gibibytes * 2**30 <= psutil.virtual_memory().total:
            return {"name": name, "command": f"gpt-keras serve --model {name}{flags}"}
    return None
