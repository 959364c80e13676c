"""The tokenizer inside TensorFlow gives the library's ids and texts, for every kind of vocabulary."""

import functools
import io
import json
import random
import sys

import pytest
import sentencepiece
import tensorflow as tf
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import decoders, models, normalizers, pre_tokenizers, trainers

from data.download import SAMPLE
from gpt_keras.formats.pretrained import load_tokenizer
from gpt_keras.formats.sentencepiece_json import translate
from gpt_keras.strings.graph_tokenizer import graph_tokenizer
from gpt_keras.tokenizers import END_OF_TEXT, BPETokenizer, SentencePieceTokenizer, TextStream

QWEN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
ADDED = ["<hero>", "<hero>s", " Eärendil", "a.b"]
FRAGMENTS = [
    *[" ", "  ", "\n", "\r\n", "\t", "\xa0", "\x85", "\u2028", "\u3000", "\x00", "\x1c", "\ufeff", "\ufffe"],
    *["the", " Alice", "aaa", "a", "'s", "'LL", "'ſ", "'", "!", "...", "“", "—", "…", "1", "2345", "²", "٣"],
    *["é", "e", "\u0301", "\u0323", "\u0302", "\u0344", "\u212b", "ᄒ", "ᅡ", "ᆫ", "한", "İ", "Σ", "東", "🐉"],
    *["\u0dd9", "\u0dcf", "\u0dca", "\ufffd", "\U000f0000", "\U00011f04", "\u2581", "<0x41>", "</w>"],
    *[END_OF_TEXT, "</s>", "<s>", "<unk>", "<HERO>", "<her", " Ea\u0308rendil", *ADDED],
]
TEXTS = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=4), max_size=12).map("".join)
PROSE = SAMPLE.read_text(encoding="utf-8")[:20_000]


def jumbles(count, seed=0):
    draw = random.Random(seed)
    return ["".join(draw.choices(FRAGMENTS, k=draw.randrange(12))) for _ in range(count)]


def trained(pre_tokenizer, normalizer=None, every_byte=True, **options):
    """The jumbles give it merges across every boundary that its pre-tokenizer does not forbid."""
    bpe = tokenizers.Tokenizer(models.BPE(**options))
    bpe.normalizer, bpe.decoder = normalizer, decoders.ByteLevel()
    bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet() if every_byte else []
    trainer = trainers.BpeTrainer(vocab_size=1500, initial_alphabet=alphabet, show_progress=False)
    bpe.train_from_iterator([*PROSE.splitlines(), *jumbles(500)], trainer)
    bpe.pre_tokenizer = pre_tokenizer
    bpe.add_special_tokens([END_OF_TEXT])
    return BPETokenizer(bpe.to_str().encode())


def by_pattern(pattern):
    split = pre_tokenizers.Split(tokenizers.Regex(pattern), "isolated")
    return pre_tokenizers.Sequence([split, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)])


def gpt_1():
    bpe = tokenizers.CharBPETokenizer()
    bpe.normalizer = normalizers.BertNormalizer()
    bpe.train_from_iterator([PROSE, *jumbles(500)], 600, show_progress=False)
    return BPETokenizer(bpe.to_str().encode())


@functools.cache
def pieces(opens_with_space=False, **changes):
    written = io.BytesIO()
    options = {"model_type": "bpe", "byte_fallback": True, "normalization_rule_name": "identity"} | changes
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*PROSE.splitlines(), *["aaaaaaa     aaa"] * 20]),
        model_writer=written,
        vocab_size=600,
        add_dummy_prefix=opens_with_space,
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        minloglevel=2,
        **options,
    )
    return SentencePieceTokenizer(written.getvalue())


def llama_2():
    """As older files have it, with a normalizer that marks the spaces."""
    layout = json.loads(translate(pieces().serialized))
    model = layout["model"]
    model["vocab"] = {name.replace(" ", "▁"): token for name, token in model["vocab"].items()}
    model["merges"] = [[name.replace(" ", "▁") for name in pair] for pair in model["merges"]]
    marking = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    layout["normalizer"] = json.loads(marking.__getstate__())
    return BPETokenizer(json.dumps(layout).encode())


def edited(tokenizer, edit):
    layout = tokenizer.layout()
    edit(layout)
    return BPETokenizer(json.dumps(layout).encode())


GPT_2 = pre_tokenizers.ByteLevel(add_prefix_space=False)
KINDS = {
    "gpt-2": lambda: trained(GPT_2),
    "prefix space": lambda: trained(pre_tokenizers.ByteLevel(add_prefix_space=True)),
    "merges out of order": lambda: edited(
        trained(GPT_2), lambda layout: random.Random(0).shuffle(layout["model"]["merges"])
    ),
    "smollm2": lambda: trained(
        pre_tokenizers.Sequence([pre_tokenizers.Digits(True), GPT_2]), every_byte=False
    ),
    "qwen": lambda: trained(by_pattern(QWEN), normalizers.NFC()),
    "llama 3": lambda: edited(
        trained(by_pattern(QWEN.replace(r"|\p{N}|", r"|\p{N}{1,3}|")), ignore_merges=True),
        lambda layout: layout["model"].update(merges=layout["model"]["merges"][::2]),
    ),
    "gpt-1": gpt_1,
    "llama 2": llama_2,
    "sentencepiece": pieces,
    "sentencepiece with a space": lambda: pieces(opens_with_space=True),
}


@functools.cache
def of_kind(kind):
    return KINDS[kind]().with_tokens(ADDED)


def assert_same_ids(tokenizer, texts):
    rows = graph_tokenizer(tokenizer).encode(tf.constant(texts, tf.string)).to_list()
    for text, row, expected in zip(texts, rows, tokenizer.encode_batch(texts), strict=True):
        assert row == expected, ascii(text[:200])


def assert_same_texts(tokenizer, rows, previous):
    def streamed(ids, earlier):
        stream = TextStream(tokenizer, None if earlier < 0 else earlier)
        return "".join(map(stream.push, ids)).encode()

    ids = tf.ragged.constant(rows, tf.int32, ragged_rank=1)
    texts = graph_tokenizer(tokenizer).decode(ids, tf.constant(previous))
    assert texts.numpy().tolist() == list(map(streamed, rows, previous))


def every_character(step):
    """In contexts that tell letters, digits, spaces and marks apart."""
    points = [point for point in range(0, sys.maxunicode + 1, step) if not 0xD800 <= point <= 0xDFFF]
    return [
        "".join(f"e{chr(p)}\u0323 1{chr(p)}!" for p in points[i : i + 16]) for i in range(0, len(points), 16)
    ]


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=20)
@given(st.lists(TEXTS, max_size=6))
def test_ids_are_the_librarys_on_any_unicode(kind, texts):
    assert_same_ids(of_kind(kind), texts)


@pytest.mark.parametrize("kind", KINDS)
def test_ids_are_the_librarys_on_long_and_awkward_texts(kind):
    long = [PROSE, "a" * 1001, " " * 300 + "a", "the" * 300]
    assert_same_ids(of_kind(kind), [*long, *FRAGMENTS, *jumbles(800, seed=1), *every_character(499)])
    for nothing in ([], [""], ["", ""]):
        assert_same_ids(of_kind(kind), nothing)


@pytest.mark.parametrize("kind", ["gpt-2", "gpt-1", "llama 2", "sentencepiece"])
def test_texts_are_those_of_a_stream(kind):
    tokenizer, draw = of_kind(kind), random.Random(0)
    tokens = [*range(260), *range(tokenizer.vocab_size - 9, tokenizer.vocab_size + 3)]  # Bytes, and padding.
    rows = [draw.choices(tokens, k=draw.randrange(6)) for _ in range(3000)]
    rows += [ids[: draw.randrange(len(ids) + 1)] for ids in tokenizer.encode_batch(jumbles(300))]
    assert_same_texts(tokenizer, rows, [draw.choice([-1, draw.choice(tokens)]) for _ in rows])
    assert_same_texts(tokenizer, [[]], [-1])
    spellings = graph_tokenizer(tokenizer).spellings.numpy().tolist()
    assert spellings == [tokenizer.spell(token, None) for token in range(tokenizer.vocab_size)]


def test_invalid_bytes_are_read_as_replacement_characters():
    tokenizer = of_kind("gpt-2")
    assert graph_tokenizer(tokenizer).encode([b"a\xffb\xe2\x82"]).to_list() == [
        tokenizer.encode("a\ufffdb\ufffd")
    ]


def test_it_runs_in_a_saved_model(tmp_path, grappler):
    tokenizer, module = of_kind("qwen"), tf.Module()

    def there_and_back(texts):
        ids = graph_tokenizer(tokenizer).encode(texts)
        return ids.values, graph_tokenizer(tokenizer).decode(ids, tf.fill(tf.shape(texts), -1))

    module.run = tf.function(there_and_back, input_signature=[tf.TensorSpec([None], tf.string)])
    tf.saved_model.save(module, tmp_path)
    ids, texts = tf.saved_model.load(tmp_path).run(["Cafe\u0301 🐉", ""])
    assert ids.numpy().tolist() == tokenizer.encode("Café 🐉")
    assert texts.numpy().tolist() == ["Café 🐉".encode(), b""]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda layout: layout.update(normalizer={"type": "NFKC"}), "normalizer is NFKC"),
        (lambda layout: layout.update(pre_tokenizer={"type": "Whitespace"}), "pre-tokenizer is .*Whitespace"),
        (lambda layout: layout["pre_tokenizer"]["pretokenizers"][0].update(pattern={"Regex": "x+"}), r"x\+"),
        (lambda layout: layout["pre_tokenizer"]["pretokenizers"].reverse(), "order ByteLevel, Split"),
        (lambda layout: layout["added_tokens"][0].update(lstrip=True), "added token .* sets lstrip"),
        (lambda layout: layout["model"].update(dropout=0.5), "dropout to 0.5"),
    ],
)
def test_a_setting_that_it_cannot_reproduce_is_named(edit, cause):
    with pytest.raises(ValueError, match=f"cannot run inside TensorFlow, since .*{cause}"):
        graph_tokenizer(edited(of_kind("qwen"), edit))


def test_a_unigram_vocabulary_is_refused():
    with pytest.raises(ValueError, match="not a SentencePiece BPE model"):
        graph_tokenizer(pieces(model_type="unigram", hard_vocab_limit=False))


@pytest.mark.real
@pytest.mark.parametrize("name", ["gpt2", "openai-gpt", "HuggingFaceTB/SmolLM2-135M"])
def test_real_vocabularies(name):
    tokenizer = load_tokenizer(name)
    texts = [PROSE, *jumbles(500), *every_character(499)]
    assert_same_ids(tokenizer, texts)
    assert_same_texts(tokenizer, tokenizer.encode_batch(texts[:50]), [-1, 300] * 25)
