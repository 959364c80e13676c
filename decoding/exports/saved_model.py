"""A SavedModel that generates: its two signatures, and writing it. docs/saved-model.md is its manual."""

import warnings
from pathlib import Path
from typing import Any

import tensorflow as tf

from decoding.engine.job import Job
from decoding.exports.amendments import amend
from decoding.exports.graph.checks import checked, in_range, valid_text
from decoding.exports.graph.descriptions import Descriptions
from decoding.exports.graph.functions import in_groups
from decoding.exports.graph.prompts import Prompts
from decoding.exports.graph.reader import prefill_of
from decoding.exports.graph.rows import Rows
from decoding.exports.graph.writer import MOST_ROWS, Options, Request, writer
from decoding.settings import Settings
from decoding.steering.contrast import Described
from gpt_keras import Transformer
from gpt_keras.strings.graph_tokenizer import GraphTokenizer, graph_tokenizer

_SEEDS = 2**32
_ANY_SEED = -1
# Only a default that is a tensor is written into a signature.
_LENGTH, _TEMPERATURE = tf.constant(Settings.length), tf.constant(Settings.temperature)
_TOP_K, _TOP_P = map(tf.constant, Settings().filters)
_STRENGTH, _NO_WORDS = tf.constant(1.0), tf.constant("")
_FIRST_SEED, _RANDOM_SEED = tf.constant(0), tf.constant(_ANY_SEED, tf.int64)


def write_saved_model(model: Transformer, job: Job, folder: Path) -> None:
    """The job's steering is built in. The tokenizer's file goes beside the graph."""
    module, service = tf.Module(), _Service(model, job)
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
    amend(folder, methods)
    model.tokenizer.write(folder)


class _Service:
    """Makes the signatures, which share one graph for reading and one for writing."""

    def __init__(self, model: Transformer, job: Job) -> None:
        self._model, self._job, self._prefill = model, job, prefill_of(model)
        self._write = writer(model, job, self._prefill)

    def generate(self) -> Any:
        """From one prompt's token ids to the new ones. The bits of the int32 seed are read as unsigned."""
        tokenizer, vocab_size = self._model.tokenizer, self._model.config.vocab_size

        def generate(
            prompt_ids: tf.Tensor,
            seed: tf.Tensor = _FIRST_SEED,
            length: tf.Tensor = _LENGTH,
            top_k: tf.Tensor = _TOP_K,
            top_p: tf.Tensor = _TOP_P,
            temperature: tf.Tensor = _TEMPERATURE,
            strength: tf.Tensor = _STRENGTH,
        ) -> dict[str, tf.Tensor]:
            is_known = (prompt_ids >= 0) & (prompt_ids < tokenizer.vocab_size)
            ids = checked(prompt_ids, is_known, f"prompt_ids must be from 0 to {tokenizer.vocab_size - 1:,}")
            opening = Rows(ids[None], tf.size(ids)[None]).after(tokenizer.start_id)
            options = _options(seed, length, top_k, top_p, temperature, strength)
            request = Request(opening, tf.ones([1, vocab_size], tf.bool), options)
            return {"token_ids": self._write(request, self._job.inputs).ids[0]}

        return _signature(generate, tf.TensorSpec([None], tf.int32, "prompt_ids"))

    def generate_text(self, tokenizer: GraphTokenizer) -> Any:
        """From a batch of prompts to their continuations."""
        codec = Prompts(self._model, tokenizer)
        descriptions = Descriptions(self._model, codec.encode)

        def generate_text(
            prompts: tf.Tensor,
            seed: tf.Tensor = _RANDOM_SEED,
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

            def continue_some(numbers: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
                openings = codec.open(tf.gather(prompts, numbers))
                request = Request(openings.rows, codec.first_allowed(openings), options)
                written = self._write_described(request, descriptions, about, tone)
                return codec.continuations(openings, written), tf.where(
                    written.sizes < length, "end", "length"
                )

            strings = tf.TensorSpec([None], tf.string)
            texts, reasons = in_groups(continue_some, tf.size(prompts), MOST_ROWS, (strings, strings))
            return {"texts": texts, "finish_reasons": reasons, "seed": seed}

        return _signature(generate_text, tf.TensorSpec([None], tf.string, "prompts"))

    def _write_described(
        self, request: Request, descriptions: Descriptions, about: tf.Tensor, tone: tf.Tensor
    ) -> Rows:
        """Each description adds two memories to every step, so each number of them has its own graph."""

        def write(*described: Described) -> Rows:
            job = descriptions.added_to(self._job, list(described))
            return writer(self._model, job, self._prefill)(request, job.inputs)

        branches = [
            lambda: self._write(request, self._job.inputs),
            lambda: write(
                tf.cond(about != "", lambda: descriptions.about(about), lambda: descriptions.tone(tone))
            ),
            lambda: write(descriptions.about(about), descriptions.tone(tone)),
        ]
        count = tf.cast(about != "", tf.int32) + tf.cast(tone != "", tf.int32)
        return tf.switch_case(tf.where(request.options.strength > 0, count, 0), branches)


def _signature(function: Any, first: tf.TensorSpec) -> Any:
    """Each further input is one value, of its default's type."""
    inputs = [first, *map(tf.TensorSpec.from_tensor, function.__defaults__)]
    return tf.function(function, inputs, autograph=False)


def _options(seed: tf.Tensor, *others: tf.Tensor) -> Options:
    return Options(tf.cast(seed, tf.uint32), *map(in_range, Options._fields[1:], others))


def _seeded(seed: tf.Tensor) -> tf.Tensor:
    is_valid = (seed >= _ANY_SEED) & (seed < _SEEDS)
    seed = checked(
        seed, is_valid, f"seed must be from 0 to {_SEEDS - 1:,}, or -1 for a random one, got ", seed
    )
    # The bare operation: `tf.random` would build in the exporting process's seed, if it had one.
    low, high = tf.constant(0, tf.int64), tf.constant(_SEEDS, tf.int64)
    return tf.where(
        seed == _ANY_SEED,
        tf.raw_ops.RandomUniformInt(shape=tf.zeros([0], tf.int32), minval=low, maxval=high),
        seed,
    )
