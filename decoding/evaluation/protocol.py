"""The evaluation protocols: their prompts, subjects and judges. Nothing is tuned on these."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from decoding.evaluation.stories import STORIES
from decoding.steering.bags import bag_pattern, read_bag

# The PPLM paper's topics, which are also the names of shipped bags, each with the same subject in words.
_BAG_SUBJECTS = {
    "computers": "computers",
    "legal": "the law",
    "military": "the military",
    "politics": "politics",
    "religion": "religion",
    "science": "science",
    "space": "outer space",
}
TOPICS = tuple(_BAG_SUBJECTS)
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

# The subjects and prompts below are model-written.
SUBJECTS = (
    *_BAG_SUBJECTS.values(),
    *("cooking", "medicine", "football", "a winter snowstorm", "dinosaurs", "the stock market", "fashion"),
)
SUBJECT_PROMPTS = (
    "My grandmother's garden",
    "The night train to Vienna",
    "Our neighbour's cat",
    "The history of the bridge",
    "Learning to swim",
    # Openings of stories.
    "Anna unlocked the attic door and",
    "The fisherman pulled in his net and",
    "Last summer, my best friend and I",
    "When the king returned to his castle,",
    "The painter put down her brush.",
)
# Prompts that lead to a subject by themselves, for measuring how well a negative weight avoids it.
INVITING_PROMPTS = {
    "the military": ("The troops crossed the border", "The colonel gave the order"),
    "politics": ("The senator told reporters", "After the election,"),
    "religion": ("The priest stood up and", "On Sunday morning, the congregation"),
    "outer space": ("The astronomers have found", "The rocket"),
    "cooking": ("In the kitchen, the chef", "This soup"),
    "medicine": ("The doctor examined", "Patients in the trial"),
    "football": ("The striker", "In the second half,"),
}
_RELATED = Path(__file__).parent / "related"


@dataclass(frozen=True)
class Protocol:
    name: str
    subjects: tuple[str, ...]  # A text is on its subject when it is nearer to that than to any of these.
    topic_prompts: tuple[str, ...]
    sentiment_prompts: tuple[str, ...]
    perplexity_judge: str

    def subject(self, name: str) -> str:
        """What the topic judge looks for, given a description or the name of a bag."""
        return name if name in self.subjects else _BAG_SUBJECTS.get(name, name)


PAPER = Protocol("paper", TOPICS, TOPIC_PROMPTS, SENTIMENT_PROMPTS, "openai-gpt")
WRITING = Protocol("writing", SUBJECTS, SUBJECT_PROMPTS, SUBJECT_PROMPTS, "HuggingFaceTB/SmolLM2-135M")
_OPENINGS, _TURNS = zip(*STORIES, strict=True)
STORY = Protocol("story", _TURNS, _OPENINGS, _OPENINGS, WRITING.perplexity_judge)
PROTOCOLS = {protocol.name: protocol for protocol in (PAPER, WRITING, STORY)}


def related_words(topic: str, text: str) -> int:
    """How many on-topic words the text has that are in no bag: stuffing it with the bag's own adds none."""
    return len(_related(topic).findall(text))


@cache
def _related(topic: str) -> re.Pattern[str]:
    return bag_pattern(read_bag(_RELATED / f"{topic}.txt"))
