"""OpenAI's two families: GPT-2, and GPT-1."""

from dataclasses import replace
from typing import Any

from gpt_keras.config import Config
from gpt_keras.formats.families.family import GELU_TANH_NAMES, Family, Stored, refuse_other_than

_FIELDS = {
    "vocab_size": "vocab_size",
    "context": "n_positions",
    "width": "n_embd",
    "layers": "n_layer",
    "heads": "n_head",
    "epsilon": "layer_norm_epsilon",
    "dropout": "resid_pdrop",
    "tied_output": "tie_word_embeddings",
}
_FIXED = {"scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False, "add_cross_attention": False}


def _read_shared(stored: Stored) -> Config:
    refuse_other_than(_FIXED, stored)
    return Config(**{ours: stored[theirs] for ours, theirs in _FIELDS.items() if theirs in stored})


def _write_shared(config: Config) -> Stored:
    stored = {theirs: getattr(config, ours) for ours, theirs in _FIELDS.items()}
    return stored | {"attn_pdrop": config.dropout, "embd_pdrop": config.dropout}


def _read_gpt2(stored: Stored) -> Config:
    name = stored.get("activation_function", "gelu_new")
    activation: Any = "gelu_tanh" if name in GELU_TANH_NAMES else name
    return replace(_read_shared(stored), mlp_width=stored.get("n_inner"), activation=activation)


def _write_gpt2(config: Config) -> Stored:
    name = "gelu_new" if config.activation == "gelu_tanh" else config.activation
    return _write_shared(config) | {"n_inner": config.mlp_width, "activation_function": name}


def _read_gpt1(stored: Stored) -> Config:
    name = stored.get("afn", "gelu")  # In this family, "gelu" means the tanh form.
    return replace(_read_shared(stored), norm="post", activation="gelu_tanh" if name == "gelu" else name)


def _write_gpt1(config: Config) -> Stored:
    return _write_shared(config) | {"afn": config.activation.removesuffix("_tanh")}


GPT2 = Family(
    model_type="gpt2",
    architecture="GPT2LMHeadModel",
    read_config=_read_gpt2,
    write_config=_write_gpt2,
    prefix="transformer.",
    tokens="wte",
    positions="wpe",
    final_norm="ln_f",
    blocks="h",
    block_layers={
        path: (path,) for path in ("ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj")
    },
    transposed=True,
)
GPT1 = replace(
    GPT2,
    model_type="openai-gpt",
    architecture="OpenAIGPTLMHeadModel",
    read_config=_read_gpt1,
    write_config=_write_gpt1,
    tokens="tokens_embed",
    positions="positions_embed",
    final_norm="",
)
