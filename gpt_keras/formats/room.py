"""Whether a model fits in the memory that is free, found before any weight is read."""

import psutil

_WORKING_BYTES = 0.5e9  # For a layer on its way in, and for a text's memory.
_ROUNDED_BYTES = {8: 1.1, 4: 0.65}  # For each weight, with the scales and the tables of tokens.
_COPIES_TO_CONVERT = 2  # The rounded weights, and XNNPACK's packed ones.


def check_to_load(weights: int, advice: str | None = None) -> None:
    """For so many weights in float32."""
    needed, free = 4 * weights + _WORKING_BYTES, psutil.virtual_memory().available
    if needed > free:
        raise ValueError(f"{_short_of(needed, free, 'in float32')}; {advice or _advice(weights, free)}")


def check_to_convert(weights: int, bits: int) -> None:
    needed, free = _to_convert(weights, bits), psutil.virtual_memory().available
    if needed > free:
        raise ValueError(f"{_short_of(needed, free, 'to be converted')}; {_advice(weights, free)}")


def _to_convert(weights: int, bits: int) -> float:
    return _COPIES_TO_CONVERT * _ROUNDED_BYTES[bits] * weights + _WORKING_BYTES


def _short_of(needed: float, free: float, what_for: str) -> str:
    return (
        f"the model needs about {needed / 1e9:.1f} GB of memory {what_for}, and {free / 1e9:.1f} GB are free"
    )


def _advice(weights: int, free: float) -> str:
    for bits in _ROUNDED_BYTES:
        if _to_convert(weights, bits) <= free:
            return f"for decoding, its checkpoint would fit with --quantize int{bits}"
    return "close other programs, or choose a smaller model"
