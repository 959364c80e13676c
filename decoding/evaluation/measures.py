"""Control, fluency and diversity of a set of samples, each with a 95% interval."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from decoding.evaluation import judges, protocol
from decoding.steering.ranking import distinct

_Z = 1.96


class Judged(NamedTuple):
    """A sample, and what it should be about and feel like, where that is known."""

    prompt: str
    text: str
    topics: tuple[str, ...] = ()
    positive: bool | None = None


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def measure(samples: Sequence[Judged]) -> dict[str, Estimate]:
    """Judges see the continuation alone, except that perplexity is given the prompt."""
    texts, found = [sample.text for sample in samples], {}
    if not any(map(str.strip, texts)):
        raise ValueError("every sample is empty, so there is nothing to judge")
    verdicts = {}
    if samples[0].topics:
        verdicts["topic"] = judges.on_topic(texts, [sample.topics for sample in samples])
    if samples[0].positive is not None:
        verdicts["sentiment"] = judges.positive(texts) == [sample.positive for sample in samples]
    if verdicts:
        found["control"] = wilson(np.all(list(verdicts.values()), 0))
    if len(verdicts) > 1:
        found |= {name: wilson(hits) for name, hits in verdicts.items()}

    prompts = [sample.prompt for sample in samples]
    perplexities = judges.perplexities(prompts, texts)
    found["perplexity"] = median(perplexities[~np.isnan(perplexities)])
    words = [re.findall(r"\w+|[^\w\s]", text.lower()) for text in texts]
    found |= {f"dist-{n}": pooled_distinct(words, n) for n in (1, 2, 3)}
    if all(sample.topics and set(sample.topics) <= set(protocol.TOPICS) for sample in samples):
        counts = np.array([sum(protocol.related_words(topic, s.text) for topic in s.topics) for s in samples])
        found["related"] = mean(counts)
    if len(set(prompts)) > 1:
        found["follows"] = mean(judges.follows(prompts, texts))
    return found


def wilson(hits: np.ndarray) -> Estimate:
    n, share = len(hits), float(np.mean(hits))
    centre, spread = share + _Z**2 / (2 * n), _Z * math.sqrt(share * (1 - share) / n + _Z**2 / (4 * n * n))
    return Estimate(share, *((centre + sign * spread) / (1 + _Z**2 / n) for sign in (-1, 1)))


def mean(values: np.ndarray) -> Estimate:
    return _around(values.mean(), values.std() / math.sqrt(len(values)))


def median(values: np.ndarray) -> Estimate:
    """With the interval that order statistics give, whatever the distribution."""
    reach = min(0.5, _Z / (2 * math.sqrt(len(values))))
    return Estimate(*np.quantile(values, [0.5, 0.5 - reach, 0.5 + reach]).tolist())


def pooled_distinct(words: Sequence[Sequence[str]], n: int) -> Estimate:
    """By a jackknife over ten groups: a bootstrap repeats samples, which this measure would count."""
    groups = min(10, len(words))
    rest = [distinct([w for i, w in enumerate(words) if i % groups != group], n) for group in range(groups)]
    return _around(distinct(words, n), float(np.std(rest)) * math.sqrt(groups - 1))


def _around(value: float, error: float) -> Estimate:
    return Estimate(float(value), max(0.0, float(value - _Z * error)), float(value + _Z * error))
