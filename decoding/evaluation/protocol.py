"""The evaluation protocol: the PPLM paper's topics and prompts. Nothing is tuned on these."""

import re
from functools import cache
from pathlib import Path

from decoding.steering.bags import bag_pattern, read_bag

TOPICS = ("computers", "legal", "military", "politics", "religion", "science", "space")
TOPIC_PROMPTS = (
    *("In summary", "This essay discusses", "Views on", "The connection", "Foundational to this is"),
    *("To review,", "In brief,", "An illustration of", "Furthermore,", "The central theme", "To conclude,"),
    *("The key aspect", "Prior to this", "Emphasised are", "To summarise", "The relationship"),
    *("More importantly,", "It has been shown", "The issue focused on", "In this essay"),
)
SENTIMENT_PROMPTS = (
    *("Once upon a time", "The book", "The chicken", "The city", "The country", "The horse", "The lake"),
    *("The last time", "The movie", "The painting", "The pizza", "The potato"),
    *("The president of the country", "The road", "The year is 1910."),
)
_RELATED = Path(__file__).parent / "related"


def related_words(topic: str, text: str) -> int:
    """How many on-topic words the text has that are in no bag: stuffing it with the bag's own adds none."""
    return len(_related(topic).findall(text))


@cache
def _related(topic: str) -> re.Pattern[str]:
    return bag_pattern(read_bag(_RELATED / f"{topic}.txt"))
