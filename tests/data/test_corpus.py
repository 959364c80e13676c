import errno
import shutil
import tracemalloc
from pathlib import Path

import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

import gpt_keras
from data.books import Book
from data.corpus import corpus_in_memory, read_corpus, write_corpus
from data.corpus_cache import open_corpus
from data.download import SAMPLE
from data.vocabulary import train_vocabulary
from gpt_keras.tokenizers import END_OF_TEXT, BPETokenizer

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(scope="module")
def stored_tokenizer():
    return gpt_keras.load(FIXTURES / "checkpoint-v1" / "checkpoints" / "step-000000001").tokenizer


def test_books_and_paragraphs_decode_to_their_text(make_corpus, tiny_model):
    corpus, tokenizer = make_corpus("One,\ntwo.\n\nThree 🐉", "Four"), tiny_model.tokenizer
    paragraphs = [tokenizer.decode(corpus.tokens[start:end].tolist()) for start, end in corpus.paragraphs]
    assert paragraphs == ["One,\ntwo.\n\n", "Three 🐉", "Four"]
    second = corpus.books[1]
    assert corpus.tokens[second.start : second.end].tolist() == [
        tokenizer.start_id,
        *tokenizer.encode("Four"),
    ]


BITS = [
    "The end",
    " of it",
    ".",
    '."',
    ",",
    "\n",
    "\n\n",
    " \n\n",
    "\n\n\n",
    "\n\n    ",
    "12",
    "月。",
    "e\u0301",
]
# As in Qwen and Llama 3, punctuation and spaces take the line breaks after them.
JOINS_BREAKS = r"[^\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+\n*|\s*\n+|\s+(?!\S)|\s+"


@pytest.fixture(scope="module", params=["gpt2", "qwen", "llama 2", "ours", "gpt1"])
def family(request):
    """A small tokenizer that has learned whichever joins of BITS its family allows."""
    texts, steps = [a + b + c for a in BITS for b in BITS for c in BITS], tokenizers.pre_tokenizers
    if request.param == "ours":
        return train_vocabulary([Book("a", texts)], 300)
    made = {"gpt1": tokenizers.CharBPETokenizer, "llama 2": tokenizers.SentencePieceBPETokenizer}
    bpe = made.get(request.param, tokenizers.ByteLevelBPETokenizer)()
    if request.param == "qwen":
        split = steps.Split(tokenizers.Regex(JOINS_BREAKS), "isolated")
        bpe.pre_tokenizer = steps.Sequence([split, steps.ByteLevel(add_prefix_space=False, use_regex=False)])
    if request.param == "llama 2":  # Its pieces join no line breaks, and no letters to punctuation.
        bpe.pre_tokenizer = steps.Sequence(
            [steps.Metaspace(), steps.Split("\n", "isolated"), steps.Punctuation()]
        )
        texts = [*BITS[:-2], "月", "。", "é"]
    bpe.train_from_iterator(texts, 400, 1, show_progress=False, special_tokens=[END_OF_TEXT, "<unk>"])
    if request.param == "llama 2":
        bpe.model.byte_fallback = True
    return BPETokenizer(bpe.to_str().encode())


@given(bits=st.lists(st.lists(st.sampled_from(BITS), max_size=5).map("".join), min_size=1, max_size=12))
def test_a_corpus_has_the_ids_of_the_whole_text(family, bits):
    text = "The end" + "The end of it".join(bits)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("data.corpus._LONGEST_PIECE", 60)
        corpus = corpus_in_memory([Book("a", [text])], family)
    assert corpus.tokens[1:].tolist() == family.encode(text)
    starts, ends = corpus.paragraphs.T.tolist()
    assert [1, *ends] == [*starts, len(corpus.tokens)] and (corpus.paragraphs[:, 1] > starts).all()


def test_a_paragraph_ends_with_the_token_that_holds_its_last_break(family):
    paragraphs = ['The end."\n\n', "The end,\nThe end \n\n", "12"]
    corpus = corpus_in_memory([Book("a", ["".join(paragraphs)])], family)
    found = [family.decode(corpus.tokens[start:end]) for start, end in corpus.paragraphs]
    assert found == [family.decode(family.encode(paragraph)) for paragraph in paragraphs]


def test_raw_text_is_prepared_once_and_again_when_it_changes(tmp_path, tiny_model):
    book, readings = tmp_path / "book.txt", []

    def count_tokens():
        return len(
            open_corpus([book], tiny_model.tokenizer, lambda files: readings.append(files) or files).tokens
        )

    book.write_text("A short book.")
    assert count_tokens() == count_tokens()
    assert len(readings) == 1
    before = count_tokens()
    book.write_text("A short book, made longer.")
    assert count_tokens() > before


def test_memory_does_not_grow_with_the_corpus(tmp_path, tiny_model):
    text = SAMPLE.read_text(encoding="utf-8") * 3

    def peak(count):
        tracemalloc.start()
        write_corpus(
            (Book("b", [f"{n} {text}"]) for n in range(count)), tiny_model.tokenizer, tmp_path / str(count)
        )
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(40) < 1.2 * peak(4)


def test_a_failure_leaves_no_folder_and_a_full_folder_is_left_alone(tmp_path, tiny_model):
    def failing():
        yield Book("a", ["Some text."])
        raise ValueError("bad book")

    with pytest.raises(ValueError, match="bad book"):
        write_corpus(failing(), tiny_model.tokenizer, tmp_path / "shelf" / "out")
    assert not any((tmp_path / "shelf").iterdir())
    with pytest.raises(ValueError, match="exists already"):
        write_corpus([Book("a", ["Some text."])], tiny_model.tokenizer, tmp_path)


def test_reads_version_1(stored_tokenizer):
    corpus = read_corpus(FIXTURES / "corpus-v1", stored_tokenizer)
    start, end = corpus.paragraphs[0]
    assert stored_tokenizer.decode(corpus.tokens[start:end].tolist()) == "The bell rang in the fog.\n\n"
    assert [book.name for book in corpus.books] == ["bell.txt", "clock.txt"]


def test_refuses_another_tokenizers_corpus(tiny_model):
    with pytest.raises(ValueError, match="another tokenizer"):
        read_corpus(FIXTURES / "corpus-v1", tiny_model.tokenizer)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("tokens.bin", lambda raw: raw[:-4], "damaged"),
        ("tokens.bin", lambda raw: raw[::-1], "damaged"),
        ("paragraphs.bin", lambda raw: b"", "damaged"),
        ("corpus.json", lambda raw: raw[:50], "damaged"),
        ("corpus.json", lambda raw: b"[]", "damaged"),
        ("corpus.json", lambda raw: b'{"version": 1}', "damaged"),
        ("corpus.json", lambda raw: b'{"version": 3}', "version 3"),
    ],
)
def test_refuses_a_damaged_corpus(tmp_path, stored_tokenizer, name, damage, message):
    folder = shutil.copytree(FIXTURES / "corpus-v1", tmp_path / "corpus")
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    with pytest.raises(ValueError, match=message):
        read_corpus(folder, stored_tokenizer)


def test_a_book_on_one_line_is_tokenized_in_pieces_to_the_same_tokens(make_corpus, tiny_model, monkeypatch):
    tokenizer, sizes = tiny_model.tokenizer, []
    text = " ".join(SAMPLE.read_text(encoding="utf-8").split() * 60)
    encode_batch = tokenizer.encode_batch
    monkeypatch.setattr(
        tokenizer, "encode_batch", lambda texts: sizes.append(len("".join(texts))) or encode_batch(texts)
    )
    corpus = make_corpus(text)
    assert corpus.tokens[1:].tolist() == tokenizer.encode(text)
    assert corpus.paragraphs.tolist() == [[1, len(corpus.tokens)]]
    assert max(sizes) <= 220_000 < len(text)


def test_an_end_token_that_differs_from_the_start_token_closes_each_text(tmp_path, tiny_model):
    tokenizer = tiny_model.tokenizer.with_markers(1, 2)
    write_corpus([Book("a", ["The", "The"])], tokenizer, tmp_path)
    corpus = read_corpus(tmp_path, tokenizer)
    assert corpus.tokens.tolist() == [1, *tokenizer.encode("The"), 2] * 2
    assert corpus.paragraphs[-1, 1] == len(corpus.tokens)


@pytest.fixture
def marked(tmp_path, monkeypatch, tiny_model):
    """Opens a text with a marker in it, through an empty cache."""
    monkeypatch.setenv("GPT_KERAS_CACHE", str(tmp_path / "cache"))
    (tmp_path / "a.txt").write_text("One.<|startoftext|>Two.")
    return lambda **options: open_corpus([tmp_path / "a.txt"], tiny_model.tokenizer, **options)


def test_another_recipes_corpus_is_not_reused(marked, monkeypatch):
    readings = []
    for version in (2, 3, 3):
        monkeypatch.setattr("data.corpus_cache.RECIPE_VERSION", version)
        marked(progress=lambda files, version=version: readings.append(version) or files)
    assert readings == [2, 3]


def test_a_cached_corpus_repeats_its_notices(marked):
    for _ in range(2):
        with pytest.warns(UserWarning, match="typed start and end markers") as caught:
            assert len(marked().paragraphs) == 2
        assert len(caught) == 1


@pytest.mark.parametrize("name", ["tokens.bin", "paragraphs.bin", "corpus.json", "notices.json"])
@pytest.mark.parametrize("kept", [0, 7])
def test_a_damaged_cache_is_made_again_and_leftovers_are_cleared(marked, tmp_path, name, kept):
    checksum = marked().checksum
    [file] = tmp_path.glob(f"cache/corpora/*/{name}")
    whole = file.read_bytes()
    file.write_bytes(whole[:kept])
    leftover = tmp_path / "cache" / "corpora" / f".partial-999999999-{'a' * 16}"
    leftover.mkdir()
    assert marked().checksum == checksum
    assert file.read_bytes() == whole and not leftover.exists()


@pytest.mark.parametrize(
    ("call", "code"), [("os.fsync", errno.ENOSPC), ("tempfile.TemporaryFile", errno.EROFS)]
)
def test_a_cache_that_cannot_be_written_gives_the_same_corpus(marked, monkeypatch, call, code):
    def fail(*_, **__):
        raise OSError(code, "cannot write")

    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="could not keep anything in"):
        patch.setattr(call, fail)
        corpus = marked()
    cached = marked()
    assert (corpus.checksum, corpus.books) == (cached.checksum, cached.books)
    assert corpus.tokens.tolist() == cached.tokens.tolist()
    assert corpus.paragraphs.tolist() == cached.paragraphs.tolist()
