"""Hugging Face checkpoint folders, in and out: which stored weight is which of our variables."""

import math
import re
import warnings
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from safetensors.numpy import save_file

from gpt_keras.config import Config
from gpt_keras.formats.hf_config import read_config, write_config
from gpt_keras.formats.hf_tokenizer import read_tokenizer, write_tokenizer
from gpt_keras.formats.hf_weights import StoredWeight, stored_weights
from gpt_keras.formats.keras_file import Origin
from gpt_keras.model import Transformer

_OUTPUT = "lm_head.weight"
_BLOCK_LAYERS = ("ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj")
_MASK_BUFFER = re.compile(r"h\.\d+\.attn\.(bias|masked_bias)|position_ids")
_MAX_USUAL_PADDING = 1024  # Vocabularies are padded for speed, to a multiple of this at most.


def read_checkpoint(folder: Path, name: str, dtype: str | None, dropout: float | None) -> Transformer:
    config, stored, tokenizer = read_config(folder), stored_weights(folder), read_tokenizer(folder)
    config, stored = _settle_output(config, stored)
    if dropout is not None:
        config = replace(config, dropout=dropout)
    model = Transformer(config, tokenizer, stddev=0, dtype=dtype)

    variables = _variables(model)
    extra_heads = _check_weights(stored, variables)
    # The largest first, while memory is emptiest, since each is copied on its way.
    for key in sorted(variables, key=lambda key: -math.prod(stored[key].shape)):
        value = stored[key].read()
        variables[key].assign(tf.transpose(value) if _is_transposed(variables[key]) else value)
    model.origin = Origin(name, model.fingerprint())

    if extra_heads:
        warnings.warn(f"{name} has other heads, which are not used: {', '.join(extra_heads)}", stacklevel=1)
    if config.vocab_size - tokenizer.vocab_size > _MAX_USUAL_PADDING:
        warnings.warn(
            f"{name} has {config.vocab_size:,} tokens but its tokenizer only {tokenizer.vocab_size:,}; "
            "the rest are never written. Is it the right tokenizer?",
            stacklevel=1,
        )
    return model


def write_checkpoint(model: Transformer, folder: Path) -> None:
    """What `read_checkpoint` and transformers read."""
    tokenizer = model.tokenizer
    write_config(model.config, folder, tokenizer.start_id, tokenizer.end_id)
    write_tokenizer(tokenizer, folder, model.config.context)
    weights = {}
    for name, variable in _variables(model).items():
        value = variable.numpy().T if _is_transposed(variable) else variable.numpy()
        key = name if name == _OUTPUT else f"transformer.{name}"
        weights[key] = np.ascontiguousarray(value)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


def _variables(model: Transformer) -> dict[str, keras.Variable]:
    """Our variables under their checkpoint names."""
    tokens, positions = _embedding_names(model.config)
    named = {tokens: model.embedding.tokens, positions: model.embedding.positions}
    if not model.config.tied_output:
        named[_OUTPUT] = model.output_matrix
    layers = {} if model.ln_f is None else {"ln_f": model.ln_f}
    for number, block in enumerate(model.blocks):
        for path in _BLOCK_LAYERS:
            layers[f"h.{number}.{path}"] = attrgetter(path)(block)
    for name, layer in layers.items():
        named[f"{name}.weight"], named[f"{name}.bias"] = layer.weights
    return named


def _embedding_names(config: Config) -> tuple[str, str]:
    if config.norm == "pre":
        return "wte.weight", "wpe.weight"
    return "tokens_embed.weight", "positions_embed.weight"


def _is_transposed(variable: keras.Variable) -> bool:
    """OpenAI stores a Conv1D's kernel as [in, out], and we keep it as [out, in]."""
    return variable.name == "kernel"


def _settle_output(config: Config, stored: dict[str, StoredWeight]) -> tuple[Config, dict[str, StoredWeight]]:
    """Decide whether the output is tied. Where the weights contradict config.json, they are believed.

    A tied matrix may be stored under either of its two names, or both. It comes back under the embedding's.
    """
    tokens, _ = _embedding_names(config)
    if _OUTPUT not in stored:
        if not config.tied_output:
            message = f"the output is said to be untied, but there is no {_OUTPUT}: the embedding stands in"
            warnings.warn(message, stacklevel=1)
        return replace(config, tied_output=True), stored
    if not config.tied_output:
        return config, stored
    if tokens in stored and not np.array_equal(stored[tokens].read(), stored[_OUTPUT].read()):
        return replace(config, tied_output=False), stored
    renamed = dict(stored)
    renamed[tokens] = renamed.pop(_OUTPUT)
    return config, renamed


def _check_weights(stored: dict[str, StoredWeight], variables: dict[str, keras.Variable]) -> list[str]:
    """Raise unless the weights fit the variables. Returns the names of heads for other tasks."""
    for key, variable in variables.items():
        if key not in stored:
            raise ValueError(f"it lacks the weight {key}")
        shape = tuple(variable.shape)
        if stored[key].shape != (shape[::-1] if _is_transposed(variable) else shape):
            raise ValueError(f"its weight {stored[key].key} does not have the shape that config.json implies")

    our_parts = {key.partition(".")[0] for key in (*variables, _OUTPUT)}
    extra_heads = set()
    for key, weight in stored.items():
        if key in variables or _MASK_BUFFER.fullmatch(key):
            continue
        part, _, within = key.partition(".")
        # Leaving out a weight of the language model itself would change its logits.
        if part in our_parts or weight.key.startswith("transformer.") or not within:
            raise ValueError(f"its weight {weight.key} has no place in a GPT of this configuration")
        extra_heads.add(part)
    return sorted(extra_heads)
