"""From a call's `about` or `tone` to the tensors that `About` and `Tone` give the step."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from decoding.engine.openings import AFTER_PARAGRAPH
from decoding.exports.graph.checks import checked, valid_text
from decoding.exports.graph.functions import shaped_like, shared
from decoding.exports.graph.rows import Rows
from decoding.exports.graph.strings import SPACE, capitalised
from decoding.steering import descriptions, own_words, tones
from decoding.steering.goal import no_shifts
from decoding.steering.guide import Guide, Tables
from gpt_keras import Transformer

_TEXT = tf.TensorSpec([], tf.string)


class Described(NamedTuple):
    """The part of a description's guide that depends on its words."""

    is_given: tf.Tensor
    heads: Rows  # The start token and a sentence, for each of its two readings.
    is_own_V: tf.Tensor  # Whether a token is one of its own words.

    def tables(self, guide: Guide) -> Tables:
        share_V = tf.where(self.is_own_V, descriptions.OWN_WORDS, 1.0) * guide.tables.share_V
        return guide.tables._replace(share_V=share_V)


def guides(model: Transformer) -> list[Guide]:
    """The rest: what every subject's guide has, and what every tone's has."""
    goals = descriptions.About("any"), descriptions.Tone("any")
    return [Guide(goal._tables(model, goal._tuning()), no_shifts(model), prefaces=("", "")) for goal in goals]


def nothing(model: Transformer) -> Described:
    """For a description that a call leaves out."""
    heads = Rows(tf.zeros([2, 1 + descriptions.preface_size(model)], tf.int32), tf.ones([2], tf.int32))
    return Described(tf.constant(False), heads, tf.zeros([model.config.vocab_size], tf.bool))


class Descriptions:
    """`encode` turns a batch of strings into the model's token ids."""

    def __init__(self, model: Transformer, encode: Callable[[tf.Tensor], Rows]) -> None:
        self._model, self._encode = model, encode
        self._own_tokens = shared(self._find_own_tokens, _TEXT)

    def about(self, text: tf.Tensor) -> Described:
        def described() -> Described:
            subject = self._tidied("about", text)
            return self._described(descriptions.ABOUT_FRAME, subject, descriptions.NO_SUBJECT)

        return self._if_given(text, described)

    def tone(self, text: tf.Tensor) -> Described:
        return self._if_given(
            text, lambda: self._described(descriptions.TONE_FRAME, *_poles(self._tidied("tone", text)))
        )

    def _if_given(self, text: tf.Tensor, described: Callable[[], Described]) -> Described:
        blank = nothing(self._model)
        return shaped_like(tf.cond(text != "", described, lambda: blank), blank)

    def _tidied(self, name: str, text: tf.Tensor) -> tf.Tensor:
        """On one line, without quotes or a full stop around it, and within the library's limits."""
        text = tf.strings.regex_replace(valid_text(name, text), f"{SPACE}+", " ")
        text = tf.strings.regex_replace(text, f"^[{descriptions.TRIMMED}]+|[{descriptions.TRIMMED}]+$", "")
        has_words = tf.strings.regex_full_match(text, r".*[\pL\pN].*")
        text = checked(text, has_words, f'{name} needs words, such as "a storm at sea" or "ominous"')
        size, limit = tf.strings.length(text, "UTF8_CHAR"), descriptions.MAX_CHARACTERS
        text = checked(text, size <= limit, f"{name} has ", size, f" characters; the limit is {limit}")
        size, limit = self._encode((" " + text)[None]).sizes[0], descriptions.most_tokens(self._model)
        return checked(
            text, size <= limit, f"{name} is ", size, f" tokens long; with this model the limit is {limit}"
        )

    def _described(self, frame: str, toward: tf.Tensor, away: tf.Tensor | str) -> Described:
        before, after = frame.split("{}")
        framed = self._encode(before + tf.stack([toward, away]) + f"{after}\n\n{AFTER_PARAGRAPH}")
        sentences, size = framed._replace(sizes=framed.sizes - 1), descriptions.preface_size(self._model)
        heads = sentences.since(tf.maximum(sentences.sizes - size, 0)).after(self._model.tokenizer.start_id)
        return Described(tf.constant(True), heads.with_width(1 + size), self._own_tokens(toward))

    def _find_own_tokens(self, description: tf.Tensor) -> tf.Tensor:
        """[V]: whether a token is the whole of one of its own words, with or without a capital or a space."""
        forms_N = _own_forms(description)
        forms_N = tf.concat([forms_N, capitalised(forms_N)], 0)
        # As in `Tokenizer.encode_within`: a line break keeps a word from opening the text.
        tokenizer = self._model.tokenizer
        lead = "\n" if tokenizer.opens_with_space else ""
        skipped = len(tokenizer.encode(lead)) if lead else 0
        spelled = self._encode(lead + tf.concat([forms_N, " " + forms_N], 0))
        # Only rows of one token count, and the padding gives the others something to gather.
        token_N = tf.pad(spelled.ids, [[0, 0], [0, skipped + 1]])[:, skipped]
        is_whole_N = tf.cast(spelled.sizes == skipped + 1, tf.int32)
        return tf.math.unsorted_segment_sum(is_whole_N, token_N, self._model.config.vocab_size) > 0


def _poles(tone: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """`tones.spelled_out` and `tones.opposite`."""
    name = tf.strings.regex_replace(tf.strings.lower(tone, "utf-8"), "_", " ")
    name = tf.strings.regex_replace(name, "^very ", "", replace_global=False)
    names = tones.names()
    # The last line of each table is for a tone that has none of the names.
    line = tf.argmax(tf.concat([tf.cast(name == names, tf.int32), [1]], 0))
    toward_N = tf.concat([[tones.spelled_out(known) for known in names], [tone]], 0)
    return toward_N[line], tf.constant([tones.opposite(known) for known in [*names, ""]])[line]


def _own_forms(description: tf.Tensor) -> tf.Tensor:
    """`own_words.own_forms`."""
    letters = tf.strings.regex_replace(tf.strings.lower(description, "utf-8"), r"[^\pL\p{Nl}\p{No}]+", " ")
    words_N = tf.compat.v1.strings.split([letters]).values
    is_function_word_N = tf.reduce_any(words_N[:, None] == sorted(own_words.FUNCTION_WORDS), -1)
    stems_N = words_N = tf.boolean_mask(words_N, ~is_function_word_N)
    may_shorten_N = ~tf.strings.regex_full_match(words_N, ".*ss")
    for ending in reversed(own_words.ENDINGS):  # The first that fits has the last word.
        fits_N = tf.strings.regex_full_match(words_N, f".{{{own_words.SHORTEST_STEM},}}{ending}")
        shorter_N = tf.strings.regex_replace(words_N, f"{ending}$", "")
        stems_N = tf.where(fits_N & may_shorten_N, shorter_N, stems_N)
    return tf.reshape(stems_N[:, None] + tf.constant(["", *own_words.ENDINGS]), [-1])
