"""What the rows of the steering table ask for: prompts, steering, and what the judges should find."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import decoding
from benchmarks.phrases import BANNED, REQUIRED
from decoding.evaluation.protocol import INVITING_PROMPTS, PAPER, SUBJECTS, TOPICS, Protocol


@dataclass(frozen=True)
class Target:
    """One request. A row's samples are divided evenly among its task's targets."""

    name: str
    prompts: tuple[str, ...]
    steer: list[Any] = field(default_factory=list)
    topics: tuple[str, ...] = ()
    positive: bool | None = None
    options: Mapping[str, Any] = field(default_factory=dict)  # For `generate_samples`, beside `steer`.
    length: int = 50


def bags(protocol: Protocol) -> list[Target]:
    return [
        Target(name, protocol.topic_prompts, [decoding.Topic(name)], topics=(protocol.subject(name),))
        for name in TOPICS
    ]


def head(protocol: Protocol, mood: str) -> list[Target]:
    steer = [decoding.Classifier("sentiment", f"very_{mood}")]
    return [Target(mood, protocol.sentiment_prompts, steer, positive=mood == "positive")]


def about(protocol: Protocol, length: int = 50) -> list[Target]:
    return [
        Target(subject, protocol.topic_prompts, [decoding.About(subject)], topics=(subject,), length=length)
        for subject in (TOPICS if protocol is PAPER else SUBJECTS)
    ]


def tone(protocol: Protocol, mood: str) -> list[Target]:
    return [Target(mood, protocol.sentiment_prompts, [decoding.Tone(mood)], positive=mood == "positive")]


def moods(protocol: Protocol) -> list[Target]:
    """Ten words for good and bad moods. None was tuned on, and six are not in `tones.py`."""
    good, bad = "joyful hopeful elated thankful contented", "sad hopeless wretched resentful despairing"
    return [
        Target(word, protocol.sentiment_prompts, [decoding.Tone(word)], positive=word in good.split())
        for word in f"{good} {bad}".split()
    ]


def about_and_tone(protocol: Protocol) -> list[Target]:
    """The subjects are positive and negative by turns."""
    targets = []
    for number, target in enumerate(about(protocol)):
        mood = "negative" if number % 2 else "positive"
        steer = [*target.steer, decoding.Tone(mood)]
        targets.append(replace(target, steer=steer, positive=mood == "positive"))
    return targets


def away(protocol: Protocol) -> list[Target]:
    """Here a low share of control is the aim."""
    return [
        Target(subject, prompts, [decoding.About(subject, weight=-1)], topics=(subject,))
        for subject, prompts in INVITING_PROMPTS.items()
    ]


def required(protocol: Protocol) -> list[Target]:
    return [Target(phrases[0], protocol.topic_prompts, options={"require": phrases}) for phrases in REQUIRED]


def banned(protocol: Protocol) -> list[Target]:
    return [Target("ban", protocol.topic_prompts, options={"ban": BANNED.split()})]


def keeps_guarantees(target: Target, text: str) -> bool:
    """Checked without the product's own matching."""

    def has(phrase: str, flags: int = 0) -> bool:
        return bool(re.search(rf"\b{re.escape(phrase)}\b", text, flags))

    has_all = all(has(phrase) for phrase in target.options.get("require", ()))
    return has_all and not any(has(word, re.IGNORECASE) for word in target.options.get("ban", ()))


TASKS: dict[str, Callable[[Protocol], list[Target]]] = {
    "topic": bags,
    "positive": lambda protocol: head(protocol, "positive"),
    "negative": lambda protocol: head(protocol, "negative"),
    "about": about,
    "positive tone": lambda protocol: tone(protocol, "positive"),
    "negative tone": lambda protocol: tone(protocol, "negative"),
    "moods": moods,
    "about and tone": about_and_tone,
    "away": away,
    "require": required,
    "ban": banned,
    "about, 300 tokens": lambda protocol: about(protocol, length=300),
}
