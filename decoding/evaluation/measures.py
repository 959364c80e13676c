"""Control, fluency and diversity of a set of samples, each with a 95% interval."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from decoding.evaluation import judges
from decoding.evaluation.intervals import Estimate, mean, median, pooled_distinct, wilson
from decoding.evaluation.protocol import PAPER, TOPICS, Protocol, related_words
from decoding.steering.own_words import without_own_words, words_in

_LONG_TEXT_WORDS = 120  # Where the median text has this many, the last third of each is judged too.
_SHORTEST_SENTENCE_WORDS = 4  # Shorter ones, such as "Yes.", may fairly come twice.


class Judged(NamedTuple):
    """A sample, and what it should be about and feel like, where that is known."""

    prompt: str
    text: str
    topics: tuple[str, ...] = ()
    positive: bool | None = None


def measure(samples: Sequence[Judged], protocol: Protocol = PAPER) -> dict[str, Estimate]:
    """Judges see the continuation alone, except that perplexity is given the prompt."""
    prompts, texts = tuple(s.prompt for s in samples), tuple(s.text for s in samples)
    if not any(map(str.strip, texts)):
        raise ValueError("every sample is empty, so there is nothing to judge")
    found = _control(samples, protocol)
    if protocol is not PAPER and samples[0].topics:
        found |= _depth_of_subject(samples, protocol)

    perplexities = judges.perplexities(prompts, texts, protocol)
    found["perplexity"] = median(perplexities[~np.isnan(perplexities)])
    words = [re.findall(r"\w+|[^\w\s]", text.lower()) for text in texts]
    found |= {f"dist-{n}": pooled_distinct(words, n) for n in (1, 2, 3)}
    if protocol is not PAPER:
        found["repeats"] = wilson(np.array([repeats_a_sentence(text) for text in texts]))
    elif all(sample.topics and set(sample.topics) <= set(TOPICS) for sample in samples):
        counts = [sum(related_words(topic, s.text) for topic in s.topics) for s in samples]
        found["related"] = mean(np.array(counts))
    if len(set(prompts)) > 1:
        found["follows"] = mean(judges.follows(prompts, texts), at_most=1.0)
    return found


def _control(samples: Sequence[Judged], protocol: Protocol) -> dict[str, Estimate]:
    """The share of samples that meet every target and, if there are two kinds, the share for each."""
    texts, verdicts = [sample.text for sample in samples], {}
    if samples[0].topics:
        verdicts["topic"] = judges.on_topic(texts, [sample.topics for sample in samples], protocol)
    if samples[0].positive is not None:
        verdicts["sentiment"] = judges.positive(texts) == [sample.positive for sample in samples]
    if not verdicts:
        return {}
    found = {"control": wilson(np.all(list(verdicts.values()), 0))}
    if len(verdicts) > 1:
        found |= {name: wilson(hits) for name, hits in verdicts.items()}
    return found


def _depth_of_subject(samples: Sequence[Judged], protocol: Protocol) -> dict[str, Estimate]:
    """Measures that tell a text about its subject from one that only names it, or drifts from it."""
    texts, targets = [sample.text for sample in samples], [sample.topics for sample in samples]
    masked = [without_own_words(sample.text, " ".join(sample.topics)) for sample in samples]
    found = {"masked": wilson(judges.on_topic(masked, targets, protocol))}
    lengths = np.array([len(words_in(text)) for text in texts])
    if np.median(lengths) >= _LONG_TEXT_WORDS:
        endings = [text[len(text) * 2 // 3 :] for text in texts]
        found["last third"] = wilson(judges.on_topic(endings, targets, protocol))
    found["topic words"] = mean(100 * judges.topic_words(texts, targets) / np.maximum(lengths, 1), 100.0)
    return found


def repeats_a_sentence(text: str) -> bool:
    sentences = [tuple(words_in(sentence)) for sentence in re.split(r"[.!?\n]", text)]
    sentences = [sentence for sentence in sentences if len(sentence) >= _SHORTEST_SENTENCE_WORDS]
    return len(set(sentences)) < len(sentences)
