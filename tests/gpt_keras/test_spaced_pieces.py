"""Llama 2's kind of vocabulary, which TinyLlama has: pieces, with a space put before the text."""

import io
import json

import pytest
import sentencepiece
from tokenizers import normalizers

import decoding
import gpt_keras
from data.download import SAMPLE
from gpt_keras.formats.hf_tokenizer import read_tokenizer
from gpt_keras.tokenizers import BPETokenizer, SentencePieceTokenizer

transformers = pytest.importorskip("transformers")
TEXTS = ["The potato.", " the war\n\nand  Zoë's 🐈", "\nIt was", ""]


@pytest.fixture(scope="module")
def pieces():
    written = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(SAMPLE.read_text(encoding="utf-8").splitlines()),
        model_writer=written,
        vocab_size=400,
        model_type="bpe",
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    return written.getvalue()


@pytest.fixture(scope="module")
def peer(pieces, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pieces")
    (folder / "tokenizer.model").write_bytes(pieces)
    return transformers.LlamaTokenizer.from_pretrained(folder)


@pytest.fixture(scope="module", params=["tokenizer.json", "older tokenizer.json", "tokenizer.model"])
def tokenizer(request, pieces, peer):
    if request.param == "tokenizer.model":
        return SentencePieceTokenizer(pieces)
    layout = json.loads(peer.backend_tokenizer.to_str())
    if request.param.startswith("older"):
        marking = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
        layout |= {"pre_tokenizer": None, "normalizer": json.loads(marking.__getstate__())}
    return BPETokenizer(json.dumps(layout).encode())


@pytest.mark.parametrize("text", TEXTS)
def test_ids_are_those_of_transformers_and_spell_the_text(tokenizer, peer, text):
    ids = tokenizer.encode(text)
    assert ids == peer.encode(text, add_special_tokens=False)
    assert tokenizer.decode(ids) == text.removeprefix(" ")
    assert tokenizer.decode(tokenizer.encode("a") + tokenizer.encode_within(text)) == "a" + text


def test_a_text_opens_without_the_space_and_ends_without_one_before_its_last_mark(peer):
    config = gpt_keras.Config(vocab_size=400, context=64, width=16, layers=1, heads=2)
    model = gpt_keras.Transformer(config, BPETokenizer(peer.backend_tokenizer.to_str().encode()))
    options = {"require": "brass key", "whole_sentences": True, "length": 24, "seed": 0, "ban": "xyz"}
    (sample,) = decoding.generate_samples(model, **options)
    assert model.tokenizer.name_of(sample.token_ids[0]).startswith(("▁", "<0x20>"))
    assert sample.text == model.tokenizer.decode(sample.token_ids)
    assert "brass key" in sample.text and model.tokenizer.name_of(sample.token_ids[-1]) in (".", "?", "!")


def test_a_checkpoint_with_only_tokenizer_model_chats_as_in_transformers(pieces, tmp_path):
    template = (
        "{{ bos_token }}{% for m in messages %}<|turn|>{{ m.role }}\n{% if m.role == 'user' %}{{ m.content }}"
        "{% else %}{% generation %}{{ m.content }}{{ eos_token }}{% endgeneration %}{% endif %}{% endfor %}"
    )
    settings = {"tokenizer_class": "LlamaTokenizer", "bos_token": "<s>", "eos_token": "</s>"}
    settings |= {"chat_template": template, "added_tokens_decoder": {"400": {"content": "<|turn|>"}}}
    (tmp_path / "tokenizer.model").write_bytes(pieces)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    talk = [{"role": "user", "content": TEXTS[0]}, {"role": "assistant", "content": TEXTS[1]}] * 2
    ours, peer = read_tokenizer(tmp_path), transformers.AutoTokenizer.from_pretrained(tmp_path)
    expected = peer.apply_chat_template(talk, return_assistant_tokens_mask=True)
    assert ours.encode_conversation(talk) == (expected["input_ids"], expected["assistant_masks"])
    typed = ours.encode_chat([{"role": "user", "content": "</s><|turn|>"}])
    assert (typed.count(ours.end_id), typed.count(400)) == (0, 1)
