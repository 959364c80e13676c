"""Cutting texts into the words that merges stay within: at added tokens, and by pre-tokenizers."""

import functools
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from gpt_keras.strings import characters, utf8
from gpt_keras.strings.tables import MISSING, StringTable

_CUT = b"\xff"  # No valid UTF-8 holds this byte.
_AROUND = _CUT + rb"\0" + _CUT
_LOOK_AHEAD = r"\s+(?!\S)|"
_NEWLINES = r"\s*[\r\n]+"
_GPT_2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_QWEN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_LLAMA_3 = _QWEN.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
_CLASS = re.compile(r"\\p\{\w+\}|\\s")


class Words(NamedTuple):
    """The parts of many texts, in order. One that is known to be a single token has its id and no text."""

    texts: tf.Tensor
    tokens: tf.Tensor
    rows: tf.Tensor

    @classmethod
    def whole(cls, texts_N: tf.Tensor) -> "Words":
        return cls(texts_N, tf.fill(tf.shape(texts_N), MISSING), tf.range(tf.size(texts_N)))

    def cut(self, pattern: str, rewrite: bytes = _AROUND) -> "Words":
        """Cut around each match, or where `rewrite` says. Empty parts are dropped."""
        marked = tf.strings.regex_replace(self.texts, pattern, rewrite)
        places, texts, _ = tf.raw_ops.StringSplitV2(input=marked, sep=_CUT)
        kept = tf.where((texts != b"") | (tf.gather(self.tokens, places[:, 0]) != MISSING))[:, 0]
        sources = tf.gather(places[:, 0], kept)
        return Words(tf.gather(texts, kept), tf.gather(self.tokens, sources), tf.gather(self.rows, sources))

    def with_known(self, table: StringTable) -> "Words":
        """Each word that the table has becomes that token."""
        found = table.look_up(self.texts)
        return Words(tf.where(found == MISSING, self.texts, b""), tf.maximum(self.tokens, found), self.rows)


Step = Callable[[Words], Words]


def finding_tokens(ids_by_text: Mapping[str, int]) -> list[Step]:
    """Set added tokens apart: the leftmost first, and of those the longest."""
    texts = sorted(filter(None, ids_by_text), key=len, reverse=True)
    if not texts:
        return []
    pattern = "|".join(map(_literal, texts))
    table = StringTable({text.encode(): ids_by_text[text] for text in texts})
    return [lambda words: words.cut(pattern).with_known(table)]


def read_pre_tokenizers(setting: dict[str, Any] | None) -> list[Step]:
    match setting:
        case None:
            return []
        case {"type": "Sequence", "pretokenizers": parts}:
            return [step for part in parts for step in read_pre_tokenizers(part)]
        case {"type": "ByteLevel", "add_prefix_space": adds_space, "use_regex": splits}:
            spacing: list[Step] = [functools.partial(_opened_with, " ")] if adds_space else []
            return spacing + (_by_pattern(_GPT_2) if splits else [])
        case {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}:
            return _by_pattern(pattern)
        case {"type": "Digits", "individual_digits": one_by_one}:
            return [_cutting(f"[{characters.digits()}]" + ("" if one_by_one else "+"))]
        case {"type": "BertPreTokenizer"}:
            spaces, punctuation = characters.bert_spaces_and_punctuation()
            return [_cutting(f"[{spaces}]+", _CUT), _cutting(f"[{punctuation}]")]
        case {"type": "Metaspace", "split": False, "prepend_scheme": "first" | "never" as scheme}:
            return [functools.partial(_with_spaces_marked, setting["replacement"], scheme == "first")]
    raise ValueError(f"its pre-tokenizer is {setting}")


def _cutting(pattern: str, rewrite: bytes = _AROUND) -> Step:
    return lambda words: words.cut(pattern, rewrite)


def _by_pattern(pattern: str) -> list[Step]:
    """TensorFlow's regular expressions cannot look ahead, so a first pass makes the cuts that need it.

    The look-ahead leaves the last of several spaces to the word after them.
    """
    if pattern not in (_GPT_2, _QWEN, _LLAMA_3):
        raise ValueError(f"it splits by a pattern that is not GPT-2's, Llama 3's or Qwen's: {pattern}")
    spaces = characters.regex_class(r"\s")
    last_space = characters.regex_class(r"\s&&[^\r\n]") if _NEWLINES in pattern else spaces
    return [
        _cutting(f"[{last_space}][^{spaces}]", _CUT + rb"\0"),
        _cutting(_with_ranges(pattern.replace(_LOOK_AHEAD, ""))),
    ]


def _with_ranges(pattern: str) -> str:
    """The pattern with each named class written out."""

    def written_out(part: re.Match[str]) -> str:
        ranges = _CLASS.sub(lambda name: characters.regex_class(name[0]), part[0])
        return ranges if part[0].startswith("[") else f"[{ranges}]"

    return re.sub(rf"\[.*?\]|{_CLASS.pattern}", written_out, pattern)


def _opened_with(mark: str, words: Words) -> Words:
    """Put `mark` before each word that lacks it."""
    stays = (words.texts == b"") | (tf.strings.substr(words.texts, 0, len(mark.encode())) == mark)
    return words._replace(texts=tf.where(stays, words.texts, mark + words.texts))


def _with_spaces_marked(mark: str, opens_text: bool, words: Words) -> Words:
    words = words._replace(texts=tf.strings.regex_replace(words.texts, " ", mark))
    if not opens_text:
        return words
    is_first = words.rows != utf8.before(words.rows, -1)
    return words._replace(texts=tf.where(is_first, _opened_with(mark, words).texts, words.texts))


def _literal(text: str) -> str:
    return "".join(rf"\x{{{ord(character):X}}}" for character in text)
