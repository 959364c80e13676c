"""From prompts to token ids and back to text, with the token healing of `guarantees.healing`."""

from typing import NamedTuple

import tensorflow as tf

from decoding.exports.graph.functions import shared
from decoding.exports.graph.rows import Rows
from decoding.exports.graph.strings import SPACE, starts_with, without_prefix
from decoding.guarantees.healing import ANY_WORD
from gpt_keras import Transformer
from gpt_keras.strings.graph_tokenizer import GraphTokenizer


class Openings(NamedTuple):
    """A `draft.Opening` for each row."""

    rows: Rows  # The start token comes first.
    held_back: tf.Tensor  # [B]: the end of the prompt that is left for the first new token to spell.

    def previous(self) -> tf.Tensor:
        """The token that the next one is spelled after, or -1: the start token is no part of the text."""
        return tf.where(self.rows.sizes > 1, self.rows.last(), -1)


class Prompts:
    """`encode` gives the `Rows` of a batch of strings, without a start token."""

    def __init__(self, model: Transformer, tokenizer: GraphTokenizer) -> None:
        self._model, self._tokenizer = model, tokenizer
        self.encode = shared(lambda texts: Rows.of(tokenizer.encode(texts)), tf.TensorSpec([None], tf.string))

    def open(self, prompts_B: tf.Tensor) -> Openings:
        """A prompt that ends in white space gets the tokens that it would have if a word followed."""
        before_word_B = tf.strings.regex_full_match(prompts_B, f"(?s).*{SPACE}")
        if self._model.tokenizer.opens_with_space:
            before_word_B |= prompts_B == ""
        whole = self.encode(prompts_B + tf.where(before_word_B, ANY_WORD, ""))
        whole = whole.after(self._model.tokenizer.start_id)
        openings = Openings(whole._replace(sizes=whole.sizes - tf.cast(before_word_B, tf.int32)), None)
        held_back_B = tf.strings.regex_replace(
            self._spell(whole.last(), openings.previous()), f"{ANY_WORD}$", ""
        )
        return openings._replace(held_back=tf.where(before_word_B, held_back_B, ""))

    def first_allowed(self, openings: Openings) -> tf.Tensor:
        """[B, V]: the tokens that begin with what each opening holds back."""
        size = self._model.config.vocab_size

        def beginning_with(start: tf.Tensor) -> tf.Tensor:
            def search() -> tf.Tensor:
                return tf.pad(starts_with(self._tokenizer.spellings, start), [[0, size]])[:size]

            return tf.cond(start == "", lambda: tf.ones([size], tf.bool), search)

        # GPT-1 has no spaces in its tokens: a word's end puts one before whichever token comes next.
        token = self._model.tokenizer.start_id
        spelled_B = self._spell(tf.fill(tf.shape(openings.held_back), token), openings.previous())
        joiner_size_B = tf.strings.length(spelled_B) - len(self._model.tokenizer.spell(token, None))
        joiner_B = tf.strings.substr(spelled_B, tf.zeros_like(joiner_size_B), tf.maximum(joiner_size_B, 0))
        start_B = without_prefix(openings.held_back, joiner_B)
        return tf.map_fn(beginning_with, start_B, fn_output_signature=tf.TensorSpec([size], tf.bool))

    def continuations(self, openings: Openings, written: Rows) -> tf.Tensor:
        """[B]: what the written tokens add to each prompt."""
        return without_prefix(
            self._tokenizer.decode(written.ragged(), openings.previous()), openings.held_back
        )

    def characters_left_out(self, prompts_B: tf.Tensor, openings: Openings, tokens_B: tf.Tensor) -> tf.Tensor:
        """[B]: a sample's `left_out`, if so many tokens after the start token were not read."""
        read_B = self._tokenizer.decode(openings.rows.since(1 + tokens_B).ragged(), -tf.ones_like(tokens_B))
        if self._model.tokenizer.opens_with_space:
            read_B = tf.strings.regex_replace(read_B, "^ ", "", replace_global=False)
        whole_B, end_B = (tf.strings.length(x, "UTF8_CHAR") for x in (prompts_B, read_B + openings.held_back))
        return tf.where(tokens_B > 0, tf.maximum(whole_B - end_B, 1), 0)

    def _spell(self, token_B: tf.Tensor, previous_B: tf.Tensor) -> tf.Tensor:
        one_each = tf.RaggedTensor.from_row_splits(
            token_B, tf.range(tf.size(token_B, tf.int64) + 1), validate=False
        )
        return self._tokenizer.decode(one_each, previous_B)
