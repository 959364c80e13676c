import pytest

from data.split import split_corpus

BOOKS = [f"This is book {number}. " * 5 for number in range(10, 40)]


def test_holds_out_whole_books_whatever_their_order(make_corpus):
    def held_out(texts):
        corpus = make_corpus(*texts)
        split = split_corpus(corpus)
        spans = sorted(split.training + split.validation)
        assert [start for start, _ in spans] + [len(corpus.tokens)] == [0] + [end for _, end in spans]
        assert {start for start, _ in spans} <= {book.start for book in corpus.books}
        return {texts[int(name.removesuffix(".txt"))] for name in split.held_out}

    assert len(held_out(BOOKS)) == 3
    assert held_out(BOOKS) == held_out(BOOKS[::-1])


def test_copies_stay_on_one_side_and_the_bulk_is_trained_on(make_corpus):
    assert split_corpus(make_corpus("Short.", "Long. " * 99, "Short.")).held_out == ["0.txt", "2.txt"]


def test_a_single_book_gives_its_tail(make_corpus):
    corpus = make_corpus(" ".join(BOOKS))
    split, end = split_corpus(corpus), len(corpus.tokens)
    cut = end - round(end / 10)
    assert (split.training, split.validation) == ([(0, cut)], [(cut, end)])
    with pytest.raises(ValueError, match="too short"):
        split_corpus(make_corpus("a"))
