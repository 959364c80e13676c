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


def test_copies_stay_on_one_side(make_corpus):
    held_out = [int(name.removesuffix(".txt")) for name in split_corpus(make_corpus(*BOOKS, *BOOKS)).held_out]
    assert len(held_out) == 6 and held_out[3:] == [number + len(BOOKS) for number in held_out[:3]]


@pytest.mark.parametrize("texts", [BOOKS[:2], BOOKS[:3], BOOKS[:9], [*BOOKS[:12], "Long. " * 9000]])
def test_few_books_or_one_that_dwarfs_the_rest_give_their_tails(make_corpus, texts):
    corpus = make_corpus(*texts)
    split = split_corpus(corpus)
    assert [end for _, end in split.validation] == [book.end for book in corpus.books]
    assert split.training == [
        (book.start, cut) for book, (cut, _) in zip(corpus.books, split.validation, strict=True)
    ]
    assert sum(end - cut for cut, end in split.validation) / len(corpus.tokens) == pytest.approx(
        0.1, abs=0.01
    )


def test_a_single_book_gives_its_tail(make_corpus):
    corpus = make_corpus(" ".join(BOOKS))
    split, end = split_corpus(corpus), len(corpus.tokens)
    cut = end - round(end / 10)
    assert (split.training, split.validation) == ([(0, cut)], [(cut, end)])
    with pytest.raises(ValueError, match="too short"):
        split_corpus(make_corpus("a"))
