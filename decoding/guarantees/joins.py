"""How two pieces of text meet: whether a space is missing between them, or a space or a mark is doubled."""

import regex

from decoding.guarantees.sentences import CONTEXT, ends_a_sentence
from gpt_keras_common.text import UNSPACED

_NO_SPACES = rf"{UNSPACED}。！？，、：；「」『』"
_MARKS = ".,;:!?…"
# (?r) matches backward from the end of the text. A straight quote opens after a space, and else it closes.
_TAKES_NO_SPACE_AFTER = regex.compile(rf"""(?r)[\s(\[{{“‘«—–\-/=#@\p{{Sc}}{_NO_SPACES}]|(?<!\S)["']|\A""")
_CLOSES = rf"""[{_MARKS})\]}}”’»%]|'(?:[stdm]|ll|re|ve)\b|["'](?![\w(\[*])"""
_TAKES_NO_SPACE_BEFORE = regex.compile(rf"{_CLOSES}|[\s—–\-/{_NO_SPACES}]|\Z")
_STARTS_WITH_A_MARK = regex.compile(rf"\s*(?:{_CLOSES}|[—–\-])")
_DOUBLED = regex.compile(rf"[^\S\n] ?\n|\s[^\S\n]|\s[{_MARKS})\]”]|[{_MARKS}][{_MARKS}—–\-]")
_OPENS_A_SENTENCE = regex.compile(r"""\s*(?:\n|\Z|["“‘'«(\[*_]*[\p{Lu}\p{Lt}\p{Lo}])""")
_ENDS_WITH_A_WORD = regex.compile(r"(?r)[\p{L}\p{N}]\p{M}*")
_WORD = regex.compile(r"\w+")


def gap(before: str, after: str) -> str:
    """The space that has to come between them, or nothing."""
    needs_none = _TAKES_NO_SPACE_AFTER.match(before[-CONTEXT:]) or _TAKES_NO_SPACE_BEFORE.match(after)
    return "" if needs_none else " "


def is_doubled(before: str, after: str) -> bool:
    """As in "tree.." and "alive.-known", with two spaces, or with a space before a comma."""
    return bool(_DOUBLED.search(before[-1:] + after[: 2 if after.startswith(" ") else 1]))


def opens_a_sentence(suffix: str) -> bool:
    """With a capital or a new line. Before a name, too, the end of a sentence is never wrong."""
    return bool(_OPENS_A_SENTENCE.match(suffix))


def leads_into(text: str, suffix: str) -> bool:
    """Whether the suffix can come next: after a sentence if it opens one, and otherwise after a word."""
    text = text.rstrip()[-CONTEXT:]
    if opens_a_sentence(suffix):
        return ends_a_sentence(text)
    if not _STARTS_WITH_A_MARK.match(suffix):
        text = text.removesuffix(",")
    last, first = _WORD.findall(text.lower()), _WORD.findall(suffix[:CONTEXT].lower())
    is_said_twice = any(last[-count:] == first[:count] for count in range(1, len(first) + 1))
    return bool(_ENDS_WITH_A_WORD.match(text)) and not is_said_twice
