"""The config.json of a Hugging Face folder, to and from our `Config`."""

import json
from pathlib import Path
from typing import Any

from gpt_keras.config import Config

_FIELDS = {
    "vocab_size": "vocab_size",
    "context": "n_positions",
    "width": "n_embd",
    "layers": "n_layer",
    "heads": "n_head",
    "mlp_width": "n_inner",
    "epsilon": "layer_norm_epsilon",
    "dropout": "resid_pdrop",
    "tied_output": "tie_word_embeddings",
}
_GELU_TANH_NAMES = ("gelu_new", "gelu_pytorch_tanh", "gelu_fast")
_FIXED = {"scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False, "add_cross_attention": False}


def read_config(folder: Path) -> Config:
    stored = read_json(folder / "config.json")
    family = stored.get("model_type")
    if family not in ("gpt2", "openai-gpt"):
        raise ValueError(f"it is a {family!r} model; only the gpt2 and openai-gpt families are supported")
    for key, value in _FIXED.items():
        if stored.get(key, value) != value:
            raise ValueError(f"its setting {key}={stored[key]} is not supported")
    fields = {ours: stored[theirs] for ours, theirs in _FIELDS.items() if theirs in stored}
    if family == "gpt2":
        activation = stored.get("activation_function", "gelu_new")
        return Config(**fields, activation="gelu_tanh" if activation in _GELU_TANH_NAMES else activation)
    activation = stored.get("afn", "gelu")  # In this family, "gelu" means the tanh form.
    return Config(**fields, norm="post", activation="gelu_tanh" if activation == "gelu" else activation)


def write_config(config: Config, folder: Path, start_id: int, end_id: int | None) -> None:
    stored = {theirs: getattr(config, ours) for ours, theirs in _FIELDS.items()}
    stored |= {"attn_pdrop": config.dropout, "embd_pdrop": config.dropout}
    stored |= {"bos_token_id": start_id, "eos_token_id": end_id}
    if config.norm == "pre":
        activation = "gelu_new" if config.activation == "gelu_tanh" else config.activation
        stored |= {"model_type": "gpt2", "activation_function": activation}
        stored["architectures"] = ["GPT2LMHeadModel"]
    elif config.mlp_width in (None, 4 * config.width) and config.activation != "gelu":
        stored |= {"model_type": "openai-gpt", "afn": config.activation.removesuffix("_tanh")}
        stored["architectures"] = ["OpenAIGPTLMHeadModel"]
    else:
        raise ValueError("transformers has no GPT-1 with this mlp_width or activation")
    write_json(folder / "config.json", stored)


def read_json(file: Path) -> dict[str, Any]:
    """The settings in one of a checkpoint's files; none if it is absent."""
    if not file.exists():
        return {}
    try:
        return dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError) as error:
        raise ValueError(f"its {file.name} is damaged: {error}") from error


def write_json(file: Path, settings: dict[str, Any]) -> None:
    file.write_text(json.dumps(settings, indent=1), encoding="utf-8")
