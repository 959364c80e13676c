import pytest

from data.books import Book
from data.corpus import read_corpus, write_corpus


@pytest.fixture
def make_corpus(tiny_model, tmp_path_factory):
    """Turns texts into a corpus with one book for each."""

    def make(*texts):
        folder = tmp_path_factory.mktemp("corpus")
        write_corpus([Book(f"{n}.txt", [text]) for n, text in enumerate(texts)], tiny_model.tokenizer, folder)
        return read_corpus(folder, tiny_model.tokenizer)

    return make
