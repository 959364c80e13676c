"""A better model than the served one that this machine could run, for the page to suggest."""

import psutil

# Their numbers of weights, the best first.
_WEIGHTS = {"HuggingFaceTB/SmolLM2-1.7B": 1_711_376_384, "HuggingFaceTB/SmolLM2-360M": 361_821_120}
_BYTES_A_WEIGHT = 4  # In float32.
_SHARE_OF_MEMORY = 0.5  # The rest is for loading, for the texts' memories, and for other programs.
_CLEARLY_LARGER = 1.1  # So a model is not larger than itself, whatever its vocabulary's padding.


def larger_model(served_weights: int) -> dict[str, str] | None:
    most_weights = _SHARE_OF_MEMORY * psutil.virtual_memory().total / _BYTES_A_WEIGHT
    for name, weights in _WEIGHTS.items():
        if _CLEARLY_LARGER * served_weights < weights <= most_weights:
            return {"name": name, "command": f"gpt-keras serve --model {name}"}
    return None
