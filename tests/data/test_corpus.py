import shutil
import tracemalloc
from pathlib import Path

import pytest

import gpt_keras
from data.books import Book
from data.corpus import open_corpus, read_corpus, write_corpus
from data.download import SAMPLE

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
        ("corpus.json", lambda raw: b'{"version": 2}', "version 2"),
    ],
)
def test_refuses_a_damaged_corpus(tmp_path, stored_tokenizer, name, damage, message):
    folder = shutil.copytree(FIXTURES / "corpus-v1", tmp_path / "corpus")
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    with pytest.raises(ValueError, match=message):
        read_corpus(folder, stored_tokenizer)
