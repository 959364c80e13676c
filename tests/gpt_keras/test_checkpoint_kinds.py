"""Checkpoints as people really make them, built by transformers."""

import json
import shutil
import warnings

import keras
import numpy as np
import pytest
import tokenizers
from numpy.testing import assert_allclose

import gpt_keras
from gpt_keras.formats.hugging_face import write_checkpoint
from gpt_keras.formats.pretrained import load_tokenizer
from gpt_keras.quantized_model import passes_of
from gpt_keras.tokenizers import END_OF_TEXT

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

IDS = np.array([[5, 9, 200, 31, 7, 64]])
SHAPE = {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 32, "initializer_range": 0.3}


@pytest.fixture
def words(tiny_tokenizer):
    """GPT-2's tokenizer class, with its defaults, on the tiny vocabulary."""
    bpe = json.loads(tiny_tokenizer.serialized)["model"]
    return transformers.GPT2Tokenizer(bpe["vocab"], [tuple(pair) for pair in bpe["merges"]])


@pytest.fixture
def save(words, tmp_path):
    """Saves `words` and a new model in tmp_path, and returns the model."""

    def save(kind="GPT2LMHeadModel", **config):
        transformers.set_seed(0)
        model_class = getattr(transformers, kind)
        peer = model_class(model_class.config_class(**{"vocab_size": len(words), **SHAPE, **config}))
        peer.save_pretrained(tmp_path)
        words.save_pretrained(tmp_path)
        return peer.eval()

    return save


def logits(peer):
    with torch.no_grad():
        return peer(torch.tensor(IDS)).logits.numpy()


def round_trips(model, folder):
    """The model after each way of saving and loading it. The export is left in folder/hf."""
    model.save(folder / "x.keras")
    (folder / "hf").mkdir()
    write_checkpoint(model, folder / "hf")
    copies = [gpt_keras.load(folder / "x.keras"), keras.saving.load_model(folder / "x.keras")]
    return [*copies, gpt_keras.load(folder / "hf")]


def markers(tokenizer):
    return tokenizer.name_of(tokenizer.start_id), tokenizer.name_of(tokenizer.end_id)


def test_start_and_end_tokens_survive_saving_export_and_added_tokens(save, words, tmp_path):
    words.add_special_tokens({"bos_token": "[BOS]", "eos_token": "[EOS]"})
    save()
    model = gpt_keras.load(tmp_path)
    for copy in (model, *round_trips(model, tmp_path)):
        assert markers(copy.tokenizer) == ("[BOS]", "[EOS]")
        assert copy.tokenizer.fingerprint == model.tokenizer.fingerprint
    assert markers(model.with_tokens(["<hero>"]).tokenizer) == ("[BOS]", "[EOS]")
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path / "hf")
    assert (theirs.bos_token, theirs.eos_token, theirs.model_max_length) == ("[BOS]", "[EOS]", 32)
    assert transformers.AutoConfig.from_pretrained(tmp_path / "hf").eos_token_id == words.eos_token_id


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"config": {"bos_token_id": "<a>", "eos_token_id": "<b>"}}, ("<a>", "<b>")),
        ({"generation_config": {"eos_token_id": ["<b>", "<a>"]}}, (END_OF_TEXT, "<b>")),
        ({"config": {"bos_token_id": 1, "eos_token_id": "Ċ"}}, (END_OF_TEXT, "Ċ")),
        ({"special_tokens_map": {"bos_token": {"content": "<a>"}}}, ("<a>", END_OF_TEXT)),
        ({"tokenizer_config": {"bos_token": None, "eos_token": "<b>"}}, ("<b>", "<b>")),
        ({"tokenizer_config": {"bos_token": "<absent>"}, "config": {"eos_token_id": -1}}, (END_OF_TEXT,) * 2),
    ],
)
def test_any_one_config_may_name_the_markers(save, words, tmp_path, files, expected):
    words.add_tokens(["<a>", "<b>"], special_tokens=True)
    save()
    for name, changes in files.items():
        file = tmp_path / f"{name}.json"
        stored = json.loads(file.read_text()) if file.exists() else {}
        for key, value in changes.items():
            needs_ids = key.endswith("_id") and not isinstance(value, int)
            stored[key] = words.convert_tokens_to_ids(value) if needs_ids else value
        file.write_text(json.dumps(stored))
    assert markers(load_tokenizer(tmp_path)) == expected


def test_the_default_id_is_no_marker_where_it_is_an_ordinary_token(tmp_path):
    vocabulary = {"</s>": 0} | {f"w{token}": token for token in range(1, 50_300)}
    (tmp_path / "vocab.json").write_text(json.dumps(vocabulary))
    (tmp_path / "merges.txt").write_text("#version: 0.2\n")
    transformers.GPT2Config(vocab_size=len(vocabulary)).save_pretrained(tmp_path)
    assert markers(load_tokenizer(tmp_path)) == ("</s>", "</s>")


@pytest.mark.parametrize("kind", ["GPT2LMHeadModel", "OpenAIGPTLMHeadModel"])
def test_a_padded_untied_model_keeps_its_logits_everywhere(save, words, tmp_path, kind):
    expected = logits(save(kind, vocab_size=len(words) + 3, tie_word_embeddings=False))
    model = gpt_keras.load(tmp_path)
    assert not model.config.tied_output and model.tokenizer.vocab_size == len(words)
    for copy in (model, *round_trips(model, tmp_path)):
        assert_allclose(copy(IDS), expected, atol=1e-4)
    exported = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "hf")
    assert_allclose(logits(exported), expected, atol=1e-4)

    grown = model.with_tokens(["<hero>"])
    assert grown.config == model.config and grown.tokenizer.encode("<hero>") == [len(words)]
    pieces = model.tokenizer.encode("<hero>")
    assert_allclose(grown(IDS)[..., len(words)], expected[..., pieces].mean(-1), atol=1e-4)


@pytest.mark.filterwarnings("ignore:converting the model")
def test_eight_bits_take_an_untied_output_matrix(make_model):
    model = make_model(layers=1, tied_output=False)
    hidden = model.hidden_states(IDS)[0].numpy()
    found, exact = passes_of(model, "int8").logits(hidden), model.logits(hidden)
    assert np.linalg.norm(found - exact) < 0.05 * np.linalg.norm(exact)


def test_an_output_that_differs_is_untied_whatever_the_config_says(save, tmp_path):
    expected = logits(save(tie_word_embeddings=False))
    config = json.loads((tmp_path / "config.json").read_text())
    del config["tie_word_embeddings"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert_allclose(gpt_keras.load(tmp_path)(IDS), expected, atol=1e-4)


def test_a_pad_token_that_the_model_lacks_is_read_as_text(save, words, tiny_tokenizer, tmp_path):
    size = len(words)
    words.add_special_tokens({"pad_token": "[PAD]"})
    words.backend_tokenizer.enable_padding(pad_id=size, pad_token="[PAD]", length=20)
    expected = logits(save(vocab_size=size))
    model = gpt_keras.load(tmp_path)
    assert_allclose(model(IDS), expected, atol=1e-4)
    for copy in (model, *round_trips(model, tmp_path)):
        assert copy.tokenizer.encode("The [PAD] potato") == tiny_tokenizer.encode("The [PAD] potato")
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path / "hf")
    assert len(theirs) == size and theirs.encode("The [PAD] potato") == model.tokenizer.encode(
        "The [PAD] potato"
    )


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ({"do_sample": True, "temperature": 0.7, "top_k": 20}, {"temperature": 0.7, "top_k": 20}),
        ({"do_sample": True, "top_k": 0, "top_p": 0.8, "min_p": None}, {"top_p": 0.8}),
        (
            {"do_sample": False, "top_p": 0.8, "no_repeat_ngram_size": 3},
            {"greedy": True, "no_repeat_ngram": 3},
        ),
    ],
)
def test_sampling_settings_and_the_pad_token_survive_saving_and_export(
    save, words, tmp_path, stated, expected
):
    words.add_special_tokens({"pad_token": "[PAD]"})
    save()
    (tmp_path / "generation_config.json").write_text(json.dumps(stated))
    model = gpt_keras.load(tmp_path).with_tokens(["<hero>"])
    for copy in (model, *round_trips(model, tmp_path)):
        assert copy.tokenizer.sampling == expected
    theirs = transformers.GenerationConfig.from_pretrained(tmp_path / "hf")
    assert (theirs.do_sample, theirs.pad_token_id) == (stated["do_sample"], words.pad_token_id)
    assert all(getattr(theirs, name) == expected.get(name) for name in ("temperature", "top_k", "top_p"))
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "hf").pad_token == "[PAD]"


def test_qwen_with_only_vocab_and_merges_splits_as_qwen_does(tmp_path):
    text, bpe = "IT'S 2024...\n\n(Zoe\u0308 said)<|im_end|>", tokenizers.ByteLevelBPETokenizer()
    bpe.train_from_iterator([text[:-10]] * 2, 300, show_progress=False, special_tokens=[END_OF_TEXT])
    bpe.save_model(str(tmp_path))
    added = {bpe.get_vocab_size(): {"content": "<|im_end|>", "special": True}}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"added_tokens_decoder": added}))
    transformers.Qwen2Config().save_pretrained(tmp_path)
    assert load_tokenizer(tmp_path).encode(text) == transformers.AutoTokenizer.from_pretrained(
        tmp_path
    ).encode(text)


def test_a_saved_models_tokenizer_neither_pads_nor_cuts_nor_opens(save, words, tiny_tokenizer, tmp_path):
    save()
    theirs = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    theirs.enable_padding(length=20)
    theirs.enable_truncation(3)
    theirs.post_processor = tokenizers.processors.TemplateProcessing(
        f"{END_OF_TEXT} $A", special_tokens=[(END_OF_TEXT, 0)]
    )
    theirs.save(str(tmp_path / "tokenizer.json"))
    exported = tokenizers.Tokenizer.from_buffer(load_tokenizer(tmp_path).exported())
    assert exported.padding is None and exported.truncation is None
    load_tokenizer(tmp_path).write(tmp_path)
    written, text = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json")), "The army went to war."
    assert written.encode(text).ids == tiny_tokenizer.encode(text)


def test_a_head_for_another_task_is_left_out_with_a_notice(save, tmp_path):
    expected = logits(save("GPT2DoubleHeadsModel"))
    with pytest.warns(UserWarning, match="other heads, which are not used: multiple_choice_head$"):
        assert_allclose(gpt_keras.load(tmp_path)(IDS), expected, atol=1e-4)


def test_one_copy_of_the_weights_is_read_and_the_main_one_first(save, tmp_path):
    peer = save()
    exact = logits(peer)
    peer.save_pretrained(tmp_path / "shards", max_shard_size="10KB")
    peer.bfloat16().save_pretrained(tmp_path / "half", variant="fp16")
    shutil.copy(tmp_path / "half/model.fp16.safetensors", tmp_path)
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert_allclose(gpt_keras.load(tmp_path)(IDS), exact, atol=1e-4)

    (tmp_path / "model.safetensors").unlink()
    assert_allclose(gpt_keras.load(tmp_path)(IDS), logits(peer.float()), atol=1e-4)

    shards = [shutil.copy(file, tmp_path) for file in (tmp_path / "shards").glob("model-*")]
    assert len(shards) > 1
    assert_allclose(gpt_keras.load(tmp_path)(IDS), exact, atol=1e-4)


def test_pickled_or_cut_weights_are_refused_with_what_to_do(save, tmp_path):
    torch.save(save().state_dict(), tmp_path / "pytorch_model.bin")
    weights = tmp_path / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(ValueError, match="model.safetensors is damaged or cut short"):
        gpt_keras.load(tmp_path)
    weights.unlink()
    with pytest.raises(
        ValueError, match="pickled weights .* convert them with transformers.*save_pretrained"
    ):
        gpt_keras.load(tmp_path)
