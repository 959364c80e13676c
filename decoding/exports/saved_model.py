"""A SavedModel that generates: its two signatures, and writing it. docs/saved-model.md is its manual."""

import warnings
from pathlib import Path
from typing import Any

import tensorflow as tf

from decoding.engine.job import Job
from decoding.exports.graph.checks import checked, in_range, valid_text
from decoding.exports.graph.descriptions import Descriptions, nothing
from decoding.exports.graph.functions import in_groups, specs
from decoding.exports.graph.prompts import Prompts
from decoding.exports.graph.rows import Rows
from decoding.exports.graph.writer import Options, Request, writer
from decoding.options import RANGES
from decoding.settings import Settings
from decoding.steering.goal import Goals
from gpt_keras import Transformer
from gpt_keras.backends import saved_model_edits
from gpt_keras.strings.graph_tokenizer import GraphTokenizer, graph_tokenizer

_ANY_SEED = -1
# Every int32 is a seed. So the one that is least likely to have been chosen stands for "any".
_ANY_INT32_SEED = tf.int32.min
# Only a default that is a tensor is written into a signature.
_LENGTH, _TEMPERATURE = tf.constant(Settings.length), tf.constant(Settings.temperature)
_TOP_K, _TOP_P = map(tf.constant, Settings().filters)
_STRENGTH, _NO_WORDS = tf.constant(1.0), tf.constant("")
_SEED, _INT32_SEED = tf.constant(_ANY_SEED, tf.int64), tf.constant(_ANY_INT32_SEED)


def write_saved_model(model: Transformer, steer: Goals, folder: Path) -> None:
    """The goals are built in. The tokenizer's file goes beside the graph."""
    module, service = tf.Module(), _Service(model, steer)
    module.weights = [weight.value for weight in model.weights]
    module.generate = service.generate()
    methods = {"serving_default": "generate"}
    try:
        tokenizer = graph_tokenizer(model.tokenizer)
    except ValueError as error:
        warnings.warn(f"the SavedModel takes token ids only, and has no generate_text: {error}", stacklevel=2)
    else:
        module.generate_text = service.generate_text(tokenizer)
        methods["generate_text"] = "generate_text"
    signatures = {name: getattr(module, method) for name, method in methods.items()}
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(folder), signatures, options)
    saved_model_edits.edit(folder, methods)
    model.tokenizer.write(folder)


class _Service:
    """Makes the signatures, which share one graph for writing."""

    def __init__(self, model: Transformer, steer: Goals) -> None:
        self._model, self._write = model, writer(Job(model, steer, Settings()))

    def generate(self) -> Any:
        """From one prompt's token ids to the new ones. The bits of the int32 seed are read as unsigned."""
        tokenizer, vocab_size = self._model.tokenizer, self._model.config.vocab_size

        def generate(
            prompt_ids: tf.Tensor,
            seed: tf.Tensor = _INT32_SEED,
            length: tf.Tensor = _LENGTH,
            top_k: tf.Tensor = _TOP_K,
            top_p: tf.Tensor = _TOP_P,
            temperature: tf.Tensor = _TEMPERATURE,
            strength: tf.Tensor = _STRENGTH,
        ) -> dict[str, tf.Tensor]:
            is_known = (prompt_ids >= 0) & (prompt_ids < tokenizer.vocab_size)
            ids = checked(prompt_ids, is_known, f"prompt_ids must be from 0 to {tokenizer.vocab_size - 1:,}")
            opening = Rows(ids[None], tf.size(ids)[None]).after(tokenizer.start_id)
            seed = tf.where(seed == _ANY_INT32_SEED, _random_seed(tf.int32), seed)
            options = _options(seed, length, top_k, top_p, temperature, strength)
            any_first_1V, undescribed = tf.ones([1, vocab_size], tf.bool), nothing(self._model)
            written = self._write(Request(opening, any_first_1V, options, (undescribed, undescribed)))
            return {"token_ids": written.new.ids[0], "left_out": written.left_out_B[0], "seed": seed}

        return _signature(generate, tf.TensorSpec([None], tf.int32, "prompt_ids"))

    def generate_text(self, tokenizer: GraphTokenizer) -> Any:
        """From a batch of prompts to their continuations."""
        codec = Prompts(self._model, tokenizer)
        descriptions = Descriptions(self._model, codec.encode)

        def generate_text(
            prompts: tf.Tensor,
            seed: tf.Tensor = _SEED,
            length: tf.Tensor = _LENGTH,
            top_k: tf.Tensor = _TOP_K,
            top_p: tf.Tensor = _TOP_P,
            temperature: tf.Tensor = _TEMPERATURE,
            about: tf.Tensor = _NO_WORDS,
            tone: tf.Tensor = _NO_WORDS,
            strength: tf.Tensor = _STRENGTH,
        ) -> dict[str, tf.Tensor]:
            prompts, seed = valid_text("prompts", prompts), _seeded(seed)
            options = _options(seed, length, top_k, top_p, temperature, strength)
            described = descriptions.about(about), descriptions.tone(tone)

            def continue_some(numbers: tf.Tensor) -> dict[str, tf.Tensor]:
                prompts_B = tf.gather(prompts, numbers)
                openings = codec.open(prompts_B)
                request = Request(openings.rows, codec.first_allowed(openings), options, described)
                new, left_out_B = self._write(request)
                return {
                    "texts": codec.continuations(openings, new),
                    "finish_reasons": tf.where(new.sizes < length, "end", "length"),
                    "left_out": codec.characters_left_out(prompts_B, openings, left_out_B),
                }

            kinds = {"texts": tf.string, "finish_reasons": tf.string, "left_out": tf.int32}
            outputs = {name: tf.TensorSpec([None], kind) for name, kind in kinds.items()}
            return in_groups(continue_some, tf.size(prompts), Settings.batch_size, outputs) | {"seed": seed}

        return _signature(generate_text, tf.TensorSpec([None], tf.string, "prompts"))


def _signature(function: Any, first: tf.TensorSpec) -> Any:
    """Each further input is one value, of its default's type."""
    inputs = [first, *specs(function.__defaults__)]
    return tf.function(function, inputs, autograph=False)


def _options(seed: tf.Tensor, *others: tf.Tensor) -> Options:
    return Options(tf.cast(seed, tf.uint32), *map(in_range, Options._fields[1:], others))


def _seeded(seed: tf.Tensor) -> tf.Tensor:
    last = int(RANGES["seed"].high)
    message = f"seed must be from 0 to {last:,}, or {_ANY_SEED} for a random one, got "
    seed = checked(seed, (seed >= _ANY_SEED) & (seed <= last), message, seed)
    return tf.where(seed == _ANY_SEED, _random_seed(tf.int64), seed)


def _random_seed(dtype: tf.DType) -> tf.Tensor:
    """By the bare operation: `tf.random` would build in the exporting process's seed, if it had one."""
    low, high = tf.constant(0, dtype), tf.constant(tf.int32.max, dtype)
    return tf.raw_ops.RandomUniformInt(shape=tf.zeros([0], tf.int32), minval=low, maxval=high)
