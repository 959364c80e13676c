"""Where sentences end.

The marks are Unicode's, for every script. A sentence splitter is of no use here, because it needs the next
words: without them, sentencex takes "me.", "no." and "Ida." for abbreviations, just as it does "Mr.".
"""

import regex

CONTEXT = 80  # No more than this many characters before a place decide whether a sentence ends there.

# (?r) matches backward from the end of the text.
_END = regex.compile(r"""(?r)[\p{Sentence_Terminal}…]["'”’»)\]」』*_]*\s*""")
_UNSPACED_MARKS = "。！？"
_TITLES = "mrs?|ms|dr|st|mt|prof|gen|col|lt|sgt|capt|rev|sen|rep|gov|jr|sr|vs|inc"
# A title, an initial, the end of "U.S." or "e.g.", or a list's number.
_ABBREVIATION = regex.compile(rf"(?r)(?:\b(?:(?i:{_TITLES}|[a-z] ?\. ?[a-z])|No|[A-HJ-Z])|\n *\d+) ?\.\s*")


def ends_a_sentence(text: str) -> bool:
    """Whether the text ends in a sentence's last mark, and perhaps closing quotes and white space."""
    tail = text[-CONTEXT:]
    return bool(_END.match(tail)) and not _ABBREVIATION.match(tail)


def starts_a_sentence(before: str, following: str) -> bool:
    """Whether one sentence ends with `before`, and `following` is no part of it.

    Only what follows can tell: it might be a closing quote, the 5 of 3.5, or the "he asked" after a question.
    """
    before = before[-CONTEXT:]
    if not following or not ends_a_sentence(before):
        return False
    gap = before[len(before.rstrip()) :] + following[: len(following) - len(following.lstrip())]
    if not gap:
        return following[0].isalnum() and any(mark in before[-2:] for mark in _UNSPACED_MARKS)
    has_capitals = before != before.lower()  # GPT-1 writes none.
    return "\n" in gap or not (has_capitals and following.lstrip()[:1].islower())
