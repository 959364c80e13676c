"""Hugging Face checkpoint folders: config.json, safetensors and a tokenizer."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from safetensors import safe_open
from safetensors.numpy import save_file

from gpt_keras.config import Config
from gpt_keras.formats.keras_file import Origin
from gpt_keras.model import Transformer
from gpt_keras.tokenizers import TOKENIZER_FILES, BPETokenizer, Tokenizer

_FIELDS = {
    "vocab_size": "vocab_size",
    "context": "n_positions",
    "width": "n_embd",
    "layers": "n_layer",
    "heads": "n_head",
    "mlp_width": "n_inner",
    "epsilon": "layer_norm_epsilon",
    "dropout": "resid_pdrop",
}
_ACTIVATIONS: dict[str, Any] = {
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
}
_FIXED = {"scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False, "add_cross_attention": False}
_MASK_BUFFER = re.compile(r"h\.\d+\.attn\.(bias|masked_bias)|position_ids")


def read_tokenizer(folder: Path) -> Tokenizer:
    for name, kind in TOKENIZER_FILES.items():
        if (folder / name).exists():
            return kind((folder / name).read_bytes())
    if not ((folder / "vocab.json").exists() and (folder / "merges.txt").exists()):
        raise ValueError("it has no tokenizer.json, nor vocab.json and merges.txt")
    by_word = read_config(folder).norm == "post"
    tokenizer = BPETokenizer.from_merges(str(folder / "vocab.json"), str(folder / "merges.txt"), by_word)
    if (folder / "added_tokens.json").exists():
        added = json.loads((folder / "added_tokens.json").read_bytes())
        return tokenizer.with_tokens(sorted(added, key=added.get))
    return tokenizer


def read_config(folder: Path) -> Config:
    stored = json.loads((folder / "config.json").read_bytes())
    family = stored.get("model_type")
    if family not in ("gpt2", "openai-gpt"):
        raise ValueError(f"it is a {family!r} model; only the gpt2 and openai-gpt families are supported")
    for key, value in _FIXED.items():
        if stored.get(key, value) != value:
            raise ValueError(f"its setting {key}={stored[key]} is not supported")
    fields = {ours: stored[theirs] for ours, theirs in _FIELDS.items() if theirs in stored}
    if family == "gpt2":
        activation = stored.get("activation_function", "gelu_new")
        return Config(**fields, activation=_ACTIVATIONS.get(activation, activation))
    activation = stored.get("afn", "gelu")
    return Config(**fields, norm="post", activation="gelu_tanh" if activation == "gelu" else activation)


def read_checkpoint(folder: Path, name: str, dtype: str | None, dropout: float | None) -> Transformer:
    config = read_config(folder)
    files = sorted(folder.glob("model*.safetensors"))
    if not files:
        raise ValueError("it has no model.safetensors (pickled weights can run code, and are not read)")
    if dropout is not None:
        config = replace(config, dropout=dropout)
    model = Transformer(config, read_tokenizer(folder), stddev=0, dtype=dtype)

    missing, output = _variables(model), None
    for key, value in _weights(files):
        short = key.removeprefix("transformer.")
        if short == "lm_head.weight":
            output = value
            continue
        if short not in missing:
            raise ValueError(f"its weight {key} has no place in a GPT of this configuration")
        variable = missing.pop(short)
        value = tf.transpose(value) if variable.name == "kernel" else value
        if tuple(value.shape) != tuple(variable.shape):
            raise ValueError(f"its weight {key} does not have the shape that config.json implies")
        variable.assign(value)
    if output is not None:
        table = next(iter(_variables(model)))
        if table in missing:
            missing.pop(table).assign(output)
        elif not np.array_equal(output, model.embedding.tokens):
            raise ValueError("its output layer is not tied to its token embedding")
    if missing:
        raise ValueError(f"it lacks the weight {next(iter(missing))}")

    model.origin = Origin(name, model.fingerprint())
    return model


def _weights(files: list[Path]) -> Iterator[tuple[str, tf.Tensor]]:
    """Each stored weight under its name, the largest first, since each is copied on its way."""
    found = []
    for file in files:
        with safe_open(file, "numpy") as weights:
            keys = weights.keys()
            found += [(-math.prod(weights.get_slice(key).get_shape()), key, file) for key in keys]
    for _, key, file in sorted(found):
        if not _MASK_BUFFER.fullmatch(key.removeprefix("transformer.")):
            with safe_open(file, "numpy") as weights:  # Afresh, so that pages already read are let go.
                value = tf.cast(weights.get_tensor(key), tf.float32)
            yield key, value


def write_checkpoint(model: Transformer, folder: Path) -> None:
    """What `read_checkpoint` and transformers read."""
    config, tokenizer = model.config, model.tokenizer
    stored = {theirs: getattr(config, ours) for ours, theirs in _FIELDS.items()}
    stored |= {"attn_pdrop": config.dropout, "embd_pdrop": config.dropout}
    stored |= {"bos_token_id": tokenizer.start_id, "eos_token_id": tokenizer.end_id}
    if config.norm == "pre":
        activation = "gelu_new" if config.activation == "gelu_tanh" else config.activation
        stored |= {"model_type": "gpt2", "activation_function": activation}
    elif config.mlp_width in (None, 4 * config.width) and config.activation != "gelu":
        stored |= {"model_type": "openai-gpt", "afn": config.activation.removesuffix("_tanh")}
    else:
        raise ValueError("transformers has no GPT-1 with this mlp_width or activation")
    weights = {
        f"transformer.{name}": np.ascontiguousarray(v.numpy().T if v.name == "kernel" else v.numpy())
        for name, v in _variables(model).items()
    }
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(stored, indent=1))
    tokenizer.write(folder)


def _variables(model: Transformer) -> dict[str, keras.Variable]:
    """Our variables under their checkpoint names, the token embedding first."""
    tokens, positions = ("wte", "wpe") if model.config.norm == "pre" else ("tokens_embed", "positions_embed")
    named = {f"{tokens}.weight": model.embedding.tokens, f"{positions}.weight": model.embedding.positions}
    layers = {} if model.ln_f is None else {"ln_f": model.ln_f}
    for i, block in enumerate(model.blocks):
        for path in ("ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj"):
            layers[f"h.{i}.{path}"] = attrgetter(path)(block)
    for name, layer in layers.items():
        named[f"{name}.weight"], named[f"{name}.bias"] = layer.weights
    return named
