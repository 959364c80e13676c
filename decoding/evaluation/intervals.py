"""Estimates with 95% intervals."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from decoding.search.best_of import distinct

_Z = 1.96


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def wilson(hits: np.ndarray) -> Estimate:
    """The share of true values, with Wilson's interval."""
    n, share = len(hits), float(np.mean(hits))
    centre = (share + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
    reach = _Z * math.sqrt(share * (1 - share) / n + _Z**2 / (4 * n * n)) / (1 + _Z**2 / n)
    # Rounding can put an end on the wrong side of a share of exactly 0 or 1.
    return Estimate(share, min(share, max(0.0, centre - reach)), max(share, min(1.0, centre + reach)))


def mean(values: np.ndarray, at_most: float = math.inf) -> Estimate:
    """Of values from 0 to `at_most`."""
    return _around(values.mean(), values.std() / math.sqrt(len(values)), at_most)


def median(values: np.ndarray) -> Estimate:
    """With the interval that order statistics give, whatever the distribution."""
    reach = min(0.5, _Z / (2 * math.sqrt(len(values))))
    return Estimate(*np.quantile(values, [0.5, 0.5 - reach, 0.5 + reach]).tolist())


def pooled_distinct(words: Sequence[Sequence[str]], n: int) -> Estimate:
    """By a jackknife over ten groups: a bootstrap repeats samples, which this measure would count."""
    groups = min(10, len(words))
    rest = [distinct([w for i, w in enumerate(words) if i % groups != group], n) for group in range(groups)]
    return _around(distinct(words, n), float(np.std(rest)) * math.sqrt(groups - 1), 1.0)


def _around(value: float, error: float, at_most: float) -> Estimate:
    return Estimate(
        float(value), max(0.0, float(value - _Z * error)), min(at_most, float(value + _Z * error))
    )
