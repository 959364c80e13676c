"""Llama, which SmolLM2 and TinyLlama also are, and Qwen 2 and 3, which differ from it in a setting or two."""

from dataclasses import replace

from gpt_keras.config import Config
from gpt_keras.formats.families.family import GELU_TANH_NAMES, Family, Stored, refuse_other_than

_SIZES = {
    "vocab_size": "vocab_size",
    "context": "max_position_embeddings",
    "width": "hidden_size",
    "layers": "num_hidden_layers",
    "heads": "num_attention_heads",
    "mlp_width": "intermediate_size",
}


def _read_llama(stored: Stored) -> Config:
    refuse_other_than({"use_sliding_window": False, "quantization_config": None}, stored)
    for kind in stored.get("layer_types") or ():
        refuse_other_than({"layer_types": "full_attention"}, {"layer_types": kind})
    if missing := [name for name in _SIZES.values() if name not in stored]:
        raise ValueError(f"its config.json lacks {missing[0]}")
    activation, attention_bias = stored.get("hidden_act", "silu"), stored.get("attention_bias", False)
    return Config(
        **{ours: stored[theirs] for ours, theirs in _SIZES.items()},
        **_read_rotary(stored),
        activation="gelu_tanh" if activation in GELU_TANH_NAMES else activation,
        epsilon=stored.get("rms_norm_eps", 1e-6),
        dropout=stored.get("attention_dropout", 0.0),
        tied_output=stored.get("tie_word_embeddings", False),
        rms_norm=True,
        gated_mlp=True,
        kv_heads=stored.get("num_key_value_heads"),
        head_width=stored.get("head_dim"),
        qkv_bias=attention_bias,
        attention_output_bias=attention_bias,
        mlp_bias=stored.get("mlp_bias", False),
    )


def _read_rotary(stored: Stored) -> Stored:
    """transformers 5 keeps these settings in `rope_parameters`. Before, they were spread out."""
    rope = stored | (stored.get("rope_scaling") or stored.get("rope_parameters") or {})
    refuse_other_than({"partial_rotary_factor": 1, "rope_interleaved": False}, rope)
    fields = {"rotary_base": rope.get("rope_theta", 10_000.0)}
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind != "llama3":
        refuse_other_than({"rope_type": "default"}, {"rope_type": kind})
        return fields
    first_context = rope["original_max_position_embeddings"]
    return fields | {
        "rotary_stretch": rope["factor"],
        "rotary_kept": first_context / rope["high_freq_factor"],
        "rotary_stretched": first_context / rope["low_freq_factor"],
    }


def _write_llama(config: Config) -> Stored:
    return {theirs: getattr(config, ours) for ours, theirs in _SIZES.items()} | {
        "intermediate_size": config.inner_width,
        "hidden_act": "gelu_new" if config.activation == "gelu_tanh" else config.activation,
        "rms_norm_eps": config.epsilon,
        "attention_dropout": config.dropout,
        "tie_word_embeddings": config.tied_output,
        "num_key_value_heads": config.memory_heads,
        "head_dim": config.key_width,
        "attention_bias": config.attention_output_bias,
        "mlp_bias": config.mlp_bias,
        **_write_rotary(config),
    }


def _write_rotary(config: Config) -> Stored:
    """In the older form, which every version of transformers reads."""
    if config.rotary_stretch == 1:
        return {"rope_theta": config.rotary_base}
    first_context = round(config.rotary_stretched)
    scaling = {
        "rope_type": "llama3",
        "factor": float(config.rotary_stretch),
        "original_max_position_embeddings": first_context,
        "low_freq_factor": first_context / config.rotary_stretched,
        "high_freq_factor": first_context / config.rotary_kept,
    }
    return {"rope_theta": config.rotary_base, "rope_scaling": scaling}


def _read_qwen2(stored: Stored) -> Config:
    return replace(_read_llama(stored), qkv_bias=True, attention_output_bias=False, mlp_bias=False)


def _read_qwen3(stored: Stored) -> Config:
    return replace(_read_llama({"head_dim": 128} | stored), qk_norm=True, mlp_bias=False)


LLAMA = Family(
    model_type="llama",
    architecture="LlamaForCausalLM",
    read_config=_read_llama,
    write_config=_write_llama,
    prefix="model.",
    tokens="embed_tokens",
    final_norm="norm",
    blocks="layers",
    block_layers={
        "ln_1": ("input_layernorm",),
        "attn.c_attn": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
        "attn.c_proj": ("self_attn.o_proj",),
        "ln_2": ("post_attention_layernorm",),
        "mlp.c_fc": ("mlp.gate_proj", "mlp.up_proj"),
        "mlp.c_proj": ("mlp.down_proj",),
    },
)
QWEN2 = replace(LLAMA, model_type="qwen2", architecture="Qwen2ForCausalLM", read_config=_read_qwen2)
QWEN3 = replace(
    LLAMA,
    model_type="qwen3",
    architecture="Qwen3ForCausalLM",
    read_config=_read_qwen3,
    block_layers={
        **LLAMA.block_layers,
        "attn.q_norm": ("self_attn.q_norm",),
        "attn.k_norm": ("self_attn.k_norm",),
    },
)
