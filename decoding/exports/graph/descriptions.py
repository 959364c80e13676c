"""From a call's `about` or `tone` to the tensors that `About` and `Tone` give the step."""

from collections.abc import Callable
from dataclasses import replace

import tensorflow as tf

from decoding.engine.job import Job
from decoding.exports.graph.checks import checked, valid_text
from decoding.exports.graph.functions import shared
from decoding.exports.graph.rows import Rows
from decoding.exports.graph.strings import SPACE, capitalised
from decoding.steering import descriptions, own_words, tones
from decoding.steering.contrast import Contrast, ContrastInputs, Described, Preface
from decoding.steering.pushing import SUBJECT, TONE, Manner
from gpt_keras import Transformer

_TEXT = tf.TensorSpec([], tf.string)


class Descriptions:
    """`encode` turns a batch of strings into the model's token ids."""

    def __init__(self, model: Transformer, encode: Callable[[tf.Tensor], Rows]) -> None:
        self._model, self._encode = model, encode
        self._fillers = descriptions.filler_tokens(model)
        self._own_tokens = shared(self._find_own_tokens, _TEXT)

    def about(self, text: tf.Tensor) -> Described:
        subject = self._tidied("about", text)
        return self._described(descriptions.ABOUT_FRAME, subject, descriptions.NO_SUBJECT, SUBJECT)

    def tone(self, text: tf.Tensor) -> Described:
        return self._described(descriptions.TONE_FRAME, *_poles(self._tidied("tone", text)), TONE)

    def added_to(self, job: Job, more: list[Described]) -> Job:
        """The job with these descriptions after any that it has."""
        methods, inputs, described = job.plan.methods, job.inputs, tuple(more)
        if methods and isinstance(methods[-1], Contrast):
            methods, inputs, described = methods[:-1], inputs[:-1], inputs[-1].descriptions + described
        contrast = Contrast(len(described), descriptions.preface_size(self._model), ranks=False)
        plan = replace(job.plan, methods=(*methods, contrast))
        return replace(job, plan=plan, inputs=(*inputs, ContrastInputs(described, self._fillers)))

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

    def _described(self, frame: str, toward: tf.Tensor, away: tf.Tensor | str, manner: Manner) -> Described:
        before, after = frame.split("{}")
        framed = self._encode(before + tf.stack([toward, away]) + (after + descriptions.AFTER_FRAME))
        return Described(
            toward=self._preface(framed.ids[0, : framed.sizes[0] - 1]),
            away=self._preface(framed.ids[1, : framed.sizes[1] - 1]),
            own_tokens=self._own_tokens(toward),
            weight=tf.constant(1.0),
            manner=Manner._make(tf.constant(value, tf.float32) for value in manner),
        )

    def _preface(self, ids: tf.Tensor) -> Preface:
        size = descriptions.preface_size(self._model)
        kept = ids[-size:]
        return Preface(tf.ensure_shape(tf.pad(kept, [[0, size]])[:size], [size]), tf.size(kept))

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
