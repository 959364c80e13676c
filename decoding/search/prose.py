"""What a reader would notice about a story's next sentence, found from the words alone."""

import regex

from gpt_keras.tokenizers import Tokenizer

_WORD = regex.compile(r"\w+")
_NAME = regex.compile(r"(?<=[\p{Ll},;] )\p{Lu}\p{Ll}+")  # A capital inside a sentence.
_CAPITAL = regex.compile(r"\b\p{Lu}\p{Ll}{2,}(?=[ '’])")  # With no comma after it, as "However" would have.
_SPEECH = regex.compile(r'["“][^"“”\n]*["”]?|(?<!\w)[\'‘](?:[^\'’\n]|[\'’](?=\w))*')
_NARRATOR = regex.compile(r"\b(?:I|(?i:me|my|we|our|you|your))\b")
_PAST = regex.compile(r"\b(?:was|were|had|did|said|could|would|went|came|took|sat|stood|\w+[^\We]ed)\b")
_PRESENT = regex.compile(r"\b(?:is|are|has|have|does|says|can|will)\b")
_DEFINITE = regex.compile(r"\b(?:the|his|her|their) (\w+)")
_SHORT_WORD = 3  # Letters. Such words seldom bring anything new.
_RECENT = 4000  # Characters.


def words(text: str) -> list[str]:
    return _WORD.findall(text)


def is_story(text: str) -> bool:
    """Whether its end is told in the past tense, speech aside."""
    return _pastness(text[-_RECENT:]) > 0


def leaves_the_past(story: str, sentence: str) -> bool:
    """As when a story stops to explain its subject. The sentence may go on with a speech in the story."""
    return _pastness(story + sentence) < _pastness(story)


def _pastness(text: str) -> int:
    """A passive such as "is called" counts both ways."""
    told = _SPEECH.sub(" ", text)
    return len(_PAST.findall(told)) - len(_PRESENT.findall(told))


def repeats(story: str, sentence: str) -> int:
    """How many of the sentence's runs of three words stand in the story, or earlier in the sentence."""

    def runs(text: str) -> list[tuple[str, ...]]:
        found = words(text.lower())
        return list(zip(found, found[1:], found[2:], strict=False))

    own = runs(sentence)
    return len(own) - len(set(own) - set(runs(story)))


def new_words(story: str, sentence: str) -> int:
    return sum(len(word) > _SHORT_WORD for word in set(words(sentence.lower())) - set(words(story.lower())))


def stale_words(story: str, sentence: str) -> int:
    """How many of its longer words the story or the sentence has had already, names aside."""
    own = [word for word in words(sentence) if len(word) > _SHORT_WORD and not word.istitle()]
    return len(own) - len(set(own) - set(words(story.lower())))


def assumed(story: str, sentence: str) -> int:
    """How many things it speaks of as known, as in "the ship" or "her ship", that the story has not named."""
    known = set(words(story.lower()))
    return sum(word not in known for word in _DEFINITE.findall(sentence.lower()))


def names(sentence: str, tokenizer: Tokenizer) -> set[str]:
    """A sentence's first word has a capital anyway. It is a name if the vocabulary knows it best that way."""

    def rarity(word: str) -> tuple[int, list[int]]:
        ids = tokenizer.encode_within(f" {word}")
        return len(ids), ids  # A vocabulary learns its commonest pieces first.

    first_words = {word for word in _CAPITAL.findall(sentence) if rarity(word) < rarity(word.lower())}
    return first_words | set(_NAME.findall(sentence))


def opens_a_scene(story: str, sentence: str) -> bool:
    """Whether the sentence begins a paragraph, and nobody speaks in it."""
    begins_a_line = story.endswith("\n") or sentence.lstrip(" ").startswith("\n")
    return begins_a_line and bool(sentence.strip()) and not _SPEECH.search(sentence)


def changes_narrator(story: str, sentence: str) -> bool:
    """Whether the sentence is the first to have an "I", a "we" or a "you" that no character says."""
    before, after = (bool(_NARRATOR.search(_SPEECH.sub(" ", text))) for text in (story, story + sentence))
    return after and not before
