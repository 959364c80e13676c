"""Checking the options that users give, with messages that name the option and what would be valid."""

import difflib
import math
import numbers
from collections.abc import Collection, Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Range:
    """The numbers from `low` to `high`. An open end is not itself allowed, and infinity never is."""

    low: float
    high: float = math.inf
    whole: bool = False
    open_low: bool = False
    open_high: bool = False

    def check(self, name: str, value: object) -> None:
        if not self._holds(value):
            raise ValueError(f"{name} must be {self.in_words()}, got {value!r}")

    def _holds(self, value: object) -> bool:
        if not isinstance(value, numbers.Integral if self.whole else numbers.Real):
            return False
        if not -math.inf < value < math.inf:  # type: ignore[operator]
            return False
        above = value > self.low if self.open_low else value >= self.low  # type: ignore[operator]
        below = value < self.high if self.open_high else value <= self.high
        return bool(above and below)

    def in_words(self) -> str:
        kind = "a whole number" if self.whole else "a number"
        if self.high == math.inf:
            return f"{kind} above {self.low:,}" if self.open_low else f"{kind}, at least {self.low:,}"
        if self.open_low or self.open_high:
            opening, closing = "(" if self.open_low else "[", ")" if self.open_high else "]"
            return f"in {opening}{self.low:,}, {self.high:,}{closing}"
        return f"{kind} from {self.low:,} to {self.high:,}"


LORA_RANKS = Range(1, 1024, whole=True)


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be {' or '.join(choices)}, got {value!r}")


def suggestion(unknown: str, known: Iterable[str]) -> str:
    """The end of a message about a misspelt name, or nothing if no known name is near it."""
    nearest = difflib.get_close_matches(unknown, list(known), n=1, cutoff=0.5)
    return f"; did you mean {nearest[0]}?" if nearest else ""
