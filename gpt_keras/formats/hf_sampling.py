"""The sampling settings of a generation_config.json, to and from our options' names."""

import math
from collections.abc import Mapping
from typing import Any

# For each of our options: transformers' name, its type, and the most that it may be.
_OPTIONS = {
    "temperature": ("temperature", int | float, math.inf),
    "top_k": ("top_k", int, math.inf),
    "top_p": ("top_p", int | float, 1),
    "min_p": ("min_p", int | float, 1),
    "repetition_penalty": ("repetition_penalty", int | float, math.inf),
    "no_repeat_ngram": ("no_repeat_ngram_size", int, math.inf),
}
_FOR_DRAWING = ("temperature", "top_k", "top_p", "min_p")


def read_sampling(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are on: checkpoints write null, 0 or -1 for a setting that is off."""
    sampling = {
        ours: stored[theirs]
        for ours, (theirs, kind, most) in _OPTIONS.items()
        if isinstance(stored.get(theirs), kind) and 0 < stored[theirs] <= most
    }
    if stored.get("do_sample") is False or stored.get("temperature") == 0:
        return {"greedy": True} | {
            name: value for name, value in sampling.items() if name not in _FOR_DRAWING
        }
    return sampling


def stored_sampling(sampling: Mapping[str, Any]) -> dict[str, Any]:
    stored = {theirs: sampling[ours] for ours, (theirs, _, _) in _OPTIONS.items() if ours in sampling}
    return stored | {"do_sample": not sampling.get("greedy")} if sampling else {}
