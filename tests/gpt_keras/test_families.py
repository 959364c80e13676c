"""Llama and Qwen, as tiny random checkpoints that transformers writes."""

import json
import shutil
from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import decoding
import gpt_keras
from gpt_keras import Memory
from gpt_keras.formats.hf_config import family_of
from gpt_keras.formats.hugging_face import write_checkpoint

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500_000.0,
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 256,
}
VARIANTS = {
    "llama": ("Llama", {"tie_word_embeddings": False}),
    "llama with biases": ("Llama", {"attention_bias": True, "mlp_bias": True, "num_key_value_heads": 4}),
    "llama 3.2": ("Llama", {"tie_word_embeddings": True, "rope_parameters": LLAMA3_ROPE, "head_dim": 16}),
    "qwen2": ("Qwen2", {"tie_word_embeddings": True, "num_key_value_heads": 1}),
    "qwen3": ("Qwen3", {"head_dim": 16}),
}


@pytest.fixture(scope="module")
def saved(tiny_tokenizer, tmp_path_factory):
    """Each variant in transformers, and its folder."""
    shape = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "initializer_range": 0.2}
    shape |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 4096}
    shape |= {"vocab_size": tiny_tokenizer.vocab_size, "bos_token_id": 0, "eos_token_id": 0}
    made = {}
    for name, (family, changes) in VARIANTS.items():
        transformers.set_seed(0)
        config = getattr(transformers, f"{family}Config")(**shape | changes)
        peer, folder = transformers.AutoModelForCausalLM.from_config(config), tmp_path_factory.mktemp("peer")
        for weight in peer.requires_grad_(False).parameters():
            if weight.ndim == 1:  # Gains start at 1 and biases at 0, which would hide a mix-up.
                weight += 0.3 * torch.randn_like(weight)
        peer.save_pretrained(folder)
        tiny_tokenizer.write(folder)
        made[name] = peer.eval(), folder
    return made


def ids_of(model, count):
    return np.random.default_rng(0).integers(1, model.config.vocab_size, (1, count))


@pytest.mark.parametrize("variant", VARIANTS)
def test_logits_match_transformers_past_2048_positions_cached_or_not(saved, variant):
    peer, folder = saved[variant]
    model = gpt_keras.load(folder)
    ids = ids_of(model, 2100)
    expected = peer(torch.tensor(ids)).logits.numpy()
    hidden, read = model.forward(ids[:, :-3])
    assert np.abs(model.logits(hidden) - expected[:, :-3]).max() < 1e-3
    hidden, _ = model.forward(ids[:, -3:], Memory.empty(model.config, 1, 2112).append(read))
    assert np.abs(model.logits(hidden) - expected[:, -3:]).max() < 1e-3


@pytest.mark.parametrize("variant", VARIANTS)
def test_greedy_text_is_that_of_transformers(saved, variant):
    peer, folder = saved[variant]
    model = gpt_keras.load(folder)
    ids = [model.tokenizer.start_id, *model.tokenizer.encode("The potato")]
    expected = peer.generate(torch.tensor([ids]), max_new_tokens=8, do_sample=False)[0, len(ids) :]
    (sample,) = decoding.generate_samples(model, "The potato", length=8, greedy=True)
    assert sample.token_ids == expected.tolist()


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_model_survives_keras_and_goes_back_to_transformers(saved, variant, tmp_path):
    peer, folder = saved[variant]
    gpt_keras.load(folder).save(tmp_path / "x.keras")
    model = keras.saving.load_model(tmp_path / "x.keras")
    write_checkpoint(model, tmp_path)
    again, ids = transformers.AutoModelForCausalLM.from_pretrained(tmp_path), torch.tensor(ids_of(model, 300))
    assert type(again) is type(peer)
    assert_allclose(again(ids).logits.detach(), peer(ids).logits, atol=1e-5)


def test_padding_on_the_left_changes_nothing(saved):
    model = gpt_keras.load(saved["qwen3"][1])
    ids = ids_of(model, 6)
    padded = model(np.pad(ids, ((0, 0), (2, 0))), padding_mask=np.array([[0, 0, 1, 1, 1, 1, 1, 1]]))
    assert_allclose(padded[:, 2:], model(ids), atol=1e-4)


def test_attention_alone_counts_its_positions_from_0(saved):
    attention = gpt_keras.load(saved["llama"][1]).blocks[0].attn
    x = tf.random.stateless_normal([1, 5, 32], [0, 0])
    assert_allclose(attention(x)[1], attention(x, positions=tf.range(5)[None])[1])
    assert not np.allclose(attention(x)[1], attention(x, positions=tf.range(1, 6)[None])[1])


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ({"rope_scaling": {"type": "yarn", "factor": 4}}, "rope_type=yarn"),
        ({"rope_parameters": {"rope_type": "dynamic"}}, "rope_type=dynamic"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor=0.5"),
        ({"use_sliding_window": True}, "use_sliding_window=True"),
        ({"layer_types": ["full_attention", "sliding_attention"]}, "layer_types=sliding_attention"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"hidden_act": "relu2"}, "relu2"),
    ],
)
def test_a_setting_that_we_lack_is_refused_by_name(saved, tmp_path, setting, named):
    folder = shutil.copytree(saved["qwen2"][1], tmp_path / "copy")
    (folder / "config.json").write_text(
        json.dumps(json.loads((folder / "config.json").read_text()) | setting)
    )
    with pytest.raises(ValueError, match=named):
        gpt_keras.load(folder)


def test_a_mixture_that_transformers_lacks_is_not_exported_as_something_else():
    with pytest.raises(ValueError, match="transformers has no model"):
        family_of(replace(gpt_keras.Config(), rms_norm=True))
