"""Hugging Face checkpoint folders, in and out."""

import math
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from safetensors.numpy import save_file

from gpt_keras.config import Config
from gpt_keras.formats import room
from gpt_keras.formats.families.family import Family
from gpt_keras.formats.hf_config import family_of, read_config, write_config
from gpt_keras.formats.hf_tokenizer import read_tokenizer, token_ids, write_tokenizer
from gpt_keras.formats.hf_weights import StoredWeight, stored_weights
from gpt_keras.formats.keras_file import Origin
from gpt_keras.formats.weight_map import OUTPUT, Place, places
from gpt_keras.model import Transformer

# Masks and tables that older checkpoints store, although they follow from the configuration.
_DERIVED = re.compile(r"h\.\d+\.attn\.(bias|masked_bias)|position_ids|.*rotary_emb\.inv_freq")
_MAX_USUAL_PADDING = 1024  # Vocabularies are padded for speed, to a multiple of this at most.


def read_checkpoint(folder: Path, name: str, dtype: str | None, dropout: float | None) -> Transformer:
    model, fill = open_checkpoint(folder, name, dtype, dropout)
    room.check_to_load(model.count_params())
    fill(model.weights)
    model.origin = Origin(name, model.fingerprint())
    return model


def open_checkpoint(
    folder: Path, name: str, dtype: str | None, dropout: float | None
) -> tuple[Transformer, Callable[[Sequence[keras.Variable]], None]]:
    """A model whose weights take no memory yet, and a function that reads those that it is given."""
    family, config = read_config(folder)
    stored, tokenizer = stored_weights(folder, family.prefix), read_tokenizer(folder)
    config, stored = _settle_output(family, config, stored)
    if dropout is not None:
        config = replace(config, dropout=dropout)
    model = Transformer(config, tokenizer, stddev=0, dtype=dtype)

    wanted = places(model, family)
    extra_heads = _check_weights(family, stored, wanted)
    place_of = {id(place.variable): place for place in wanted}

    def fill(variables: Sequence[keras.Variable]) -> None:
        # The largest first, while memory is emptiest, since each is copied on its way.
        for variable in sorted(variables, key=lambda variable: -math.prod(variable.shape)):
            place = place_of[id(variable)]
            parts = [tf.cast(stored[key].read(), tf.float32) for key in place.rows]
            variable.assign(tf.transpose(parts[0]) if place.transposed else tf.concat(parts, 0))

    if extra_heads:
        warnings.warn(f"{name} has other heads, which are not used: {', '.join(extra_heads)}", stacklevel=1)
    if config.vocab_size - tokenizer.vocab_size > _MAX_USUAL_PADDING:
        warnings.warn(
            f"{name} has {config.vocab_size:,} tokens but its tokenizer only {tokenizer.vocab_size:,}; "
            "the rest are never written. Is it the right tokenizer?",
            stacklevel=1,
        )
    return model, fill


def write_checkpoint(model: Transformer, folder: Path) -> None:
    """What `read_checkpoint` and transformers read."""
    tokenizer, family = model.tokenizer, family_of(model.config)
    write_config(model.config, folder, token_ids(tokenizer))
    write_tokenizer(tokenizer, folder, model.config.context)
    weights = {}
    for place in places(model, family):
        parts = np.split(place.variable.numpy(), np.cumsum(list(place.rows.values()))[:-1])
        for name, part in zip(place.rows, parts, strict=True):
            key = name if name == OUTPUT else family.prefix + name
            weights[key] = np.ascontiguousarray(part.T if place.transposed else part)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


def _settle_output(
    family: Family, config: Config, stored: dict[str, StoredWeight]
) -> tuple[Config, dict[str, StoredWeight]]:
    """Decide whether the output is tied. Where the weights contradict config.json, they are believed.

    A tied matrix may be stored under either of its two names, or both. It comes back under the embedding's.
    """
    tokens = f"{family.tokens}.weight"
    if OUTPUT not in stored:
        if not config.tied_output:
            message = f"the output is said to be untied, but there is no {OUTPUT}: the embedding stands in"
            warnings.warn(message, stacklevel=1)
        return replace(config, tied_output=True), stored
    if not config.tied_output:
        return config, stored
    if tokens in stored and not np.array_equal(stored[tokens].read(), stored[OUTPUT].read()):
        return replace(config, tied_output=False), stored
    renamed = dict(stored)
    renamed[tokens] = renamed.pop(OUTPUT)
    return config, renamed


def _check_weights(family: Family, stored: dict[str, StoredWeight], wanted: list[Place]) -> list[str]:
    """Raise unless the weights fit their places. Returns the names of heads for other tasks."""
    shapes = {key: place.stored_shape(key) for place in wanted for key in place.rows}
    for key, shape in shapes.items():
        if key not in stored:
            raise ValueError(f"it lacks the weight {key}")
        if stored[key].shape != shape:
            raise ValueError(f"its weight {stored[key].key} does not have the shape that config.json implies")

    our_parts = {key.partition(".")[0] for key in (*shapes, OUTPUT)}
    extra_heads = set()
    for key, weight in stored.items():
        if key in shapes or _DERIVED.fullmatch(key):
            continue
        part, _, within = key.partition(".")
        # Leaving out a weight of the language model itself would change its logits.
        if part in our_parts or weight.key.startswith(family.prefix) or not within:
            raise ValueError(f"its weight {weight.key} has no place in a model of this configuration")
        extra_heads.add(part)
    return sorted(extra_heads)
