"""A description's own words: those that name its subject, in any letter case and with common endings."""

import re

# They say nothing about a subject.
_FUNCTION_WORDS = """a about an and are as at be but by for from full his her in is it its my not of on or our
over that the their this to under very was were with without"""
FUNCTION_WORDS = frozenset(_FUNCTION_WORDS.split())
ENDINGS = ("ing", "ies", "es", "ed", "s", "e", "y")
SHORTEST_STEM = 3


def words_in(text: str) -> list[str]:
    """The runs of letters, in lower case."""
    return re.findall(r"[^\W\d_]+", text.lower())


def stem(word: str) -> str:
    """A lower-case word without its English ending, so that "cooks", "cooked" and "cooking" are alike."""
    for ending in ENDINGS:
        shorter = word.removesuffix(ending)
        if shorter != word and len(shorter) >= SHORTEST_STEM and not word.endswith("ss"):
            return shorter
    return word


def own_stems(description: str) -> set[str]:
    return {stem(word) for word in words_in(description) if word not in FUNCTION_WORDS}


def own_forms(description: str) -> set[str]:
    """Each of the description's own words with every ending. Some of these are not English."""
    return {base + ending for base in own_stems(description) for ending in ("", *ENDINGS)}


def without_own_words(text: str, description: str) -> str:
    stems = own_stems(description)
    return re.sub(r" ?([^\W\d_]+)", lambda word: "" if stem(word[1].lower()) in stems else word[0], text)
