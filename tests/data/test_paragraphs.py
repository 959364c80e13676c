import pytest
from hypothesis import given
from hypothesis import strategies as st

from data.paragraphs import split_paragraphs, split_pieces

LONG_LINE = "word " * 500 + "\n"


@pytest.mark.parametrize(
    "paragraphs",
    [
        ["One,\ntwo.\n\n", "Three.\n\n\n", "Four"],
        ["def f(x):\n    return  x\n\n\n", "\tf(1)"],
        ["\n\nAfter blank lines.\n\n", "Before one.\n"],
        [LONG_LINE + "A block of 4,000 characters or fewer stays whole."],
        [LONG_LINE, LONG_LINE, "A longer one has a paragraph on each line.\n\n", "The next\nis whole."],
    ],
    ids=["prose", "code", "edges", "short block", "long block"],
)
def test_text_splits_into_exactly_its_paragraphs(paragraphs):
    assert list(split_paragraphs("".join(paragraphs))) == paragraphs


@given(st.text("ab ,\n月"), st.integers(1, 9))
def test_pieces_are_short_and_join_up_again(text, longest):
    pieces = list(split_pieces(text, longest))
    assert "".join(pieces) == text and max(map(len, pieces)) <= longest
