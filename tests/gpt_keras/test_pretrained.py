import json
import shutil
import zipfile

import keras
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import decoding
import gpt_keras
from gpt_keras.formats.pretrained import load_tokenizer

TEXT = "The quick brown fox, it is said, jumps over the lazy dog in 1910."


def peer_logits(peer, ids):
    import torch

    with torch.no_grad():
        return peer.eval()(torch.tensor([ids])).logits.numpy()


@pytest.fixture(scope="module", params=["GPT2", "OpenAIGPT"])
def saved_peer(request, tiny_tokenizer, tmp_path_factory):
    transformers = pytest.importorskip("transformers")
    transformers.set_seed(0)
    shape = {"n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 64, "initializer_range": 0.3}
    config = getattr(transformers, f"{request.param}Config")(vocab_size=tiny_tokenizer.vocab_size, **shape)
    peer, folder = transformers.AutoModelForCausalLM.from_config(config), tmp_path_factory.mktemp("peer")
    peer.save_pretrained(folder)
    (folder / "tokenizer.json").write_bytes(tiny_tokenizer.serialized)
    return peer, folder


def test_a_checkpoint_folder_matches_transformers(saved_peer):
    peer, folder = saved_peer
    model = gpt_keras.load(folder)
    ids = model.tokenizer.encode(TEXT)
    assert np.abs(model(np.array([ids])) - peer_logits(peer, ids)).max() < 1e-4


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda c, w: w.update(extra=np.zeros(2, "f")), "extra has no place"),
        (lambda c, w: w.pop("transformer.h.1.ln_2.bias"), "lacks the weight h.1.ln_2.bias"),
        (lambda c, w: c.update(n_positions=32), "does not have the shape"),
        (lambda c, w: w.update({"lm_head.bias": np.ones(2, "f")}), "lm_head.bias has no place"),
        (lambda c, w: c.update(n_layer=1), r"h\.1\..* has no place"),
        (lambda c, w: c.update(vocab_size=99), r"tokenizer has \d+ tokens but the model has 99"),
        (lambda c, w: c.update(model_type="bert"), "'bert' model"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused(saved_peer, tmp_path, damage, cause):
    folder = shutil.copytree(saved_peer[1], tmp_path / "copy")
    config, weights = (
        json.loads((folder / "config.json").read_text()),
        load_file(saved_peer[1] / "model.safetensors"),
    )
    damage(config, weights)
    (folder / "config.json").write_text(json.dumps(config))
    save_file(weights, folder / "model.safetensors")
    with pytest.raises(ValueError, match=cause):
        gpt_keras.load(folder)


def test_damaged_and_foreign_files_are_named(tiny_model_path, tiny_head_path, tmp_path):
    whole, path = tiny_model_path.read_bytes(), tmp_path / "x.keras"
    middle = len(whole) // 2
    for content in (b"", b"hello", whole[:middle], whole[:middle] + b"\xff" * 64 + whole[middle + 64 :]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"cannot load .*x\.keras: it is damaged"):
            gpt_keras.load(path)
    keras.Sequential([keras.Input((1,)), keras.layers.Lambda(lambda x: x)]).save(path)
    with pytest.raises(ValueError, match="foreign model"):
        gpt_keras.load(path)
    with pytest.raises(ValueError, match="holds a discriminator head"):
        gpt_keras.load(tiny_head_path)


def test_a_newer_format_asks_for_an_upgrade(tiny_model_path, tmp_path):
    with zipfile.ZipFile(tiny_model_path) as old, zipfile.ZipFile(tmp_path / "x.keras", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'"format_version": 4', b'"format_version": 9'))
    with pytest.raises(ValueError, match="version 9 .* upgrade"):
        gpt_keras.load(tmp_path / "x.keras")


@pytest.mark.real
@pytest.mark.parametrize("name", ["gpt2", "distilgpt2", "openai-gpt", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_real_checkpoints_match_transformers(name, request):
    import torch
    import transformers

    model = request.getfixturevalue("gpt2") if name == "gpt2" else gpt_keras.load(name)
    peer = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    assert model.tokenizer.encode(TEXT) == tokenizer.encode(TEXT)
    ids = [model.tokenizer.start_id, *tokenizer.encode(TEXT)]
    assert np.abs(model(np.array([ids])) - peer_logits(peer, ids)).max() < 1e-3

    for beams in (1, 3) if name == "distilgpt2" else (1,):
        expected = peer.generate(torch.tensor([ids]), max_new_tokens=16, do_sample=False, num_beams=beams)
        decoder = {"beams": beams} if beams > 1 else {"greedy": True}
        (sample,) = decoding.generate_samples(model, TEXT, length=16, **decoder)
        new = [token for token in expected[0, len(ids) :].tolist() if token != model.tokenizer.end_id]
        assert sample.token_ids == new
        assert sample.text.strip() == tokenizer.decode(new, clean_up_tokenization_spaces=False).strip()


@pytest.mark.real
@pytest.mark.parametrize("name", ["gpt2", "openai-gpt"])
def test_vocab_and_merges_stand_in_for_tokenizer_json(name, tmp_path):
    from huggingface_hub import hf_hub_download

    for file in ("config.json", "vocab.json", "merges.txt"):
        shutil.copy(hf_hub_download(name, file), tmp_path / file)
    old, new, text = load_tokenizer(tmp_path), load_tokenizer(name), TEXT + " “Café”—it’s\n\nso."
    assert (old.encode(text), old.start_id, old.vocab_size) == (
        new.encode(text),
        new.start_id,
        new.vocab_size,
    )


@pytest.mark.real
def test_gpt1_reads_curly_punctuation_as_plain():
    tokenizer = load_tokenizer("openai-gpt")
    assert tokenizer.encode("“It’s late”—he said…") == tokenizer.encode('"It\'s late"-he said...')
    assert tokenizer.decode(tokenizer.encode("The Potatoish end.")) == "the potatoish end ."
