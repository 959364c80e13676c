import pytest
from hypothesis import given
from hypothesis import strategies as st

from data.download import SAMPLE
from data.paragraphs import split_paragraphs, split_pieces

STORY = SAMPLE.read_text(encoding="utf-8").strip()


@pytest.mark.parametrize("text", [STORY, STORY.replace("\n\n", "\n"), "def f(x):\n    return  x\n\n\n\tf(1)"])
def test_text_splits_into_paragraphs_without_loss(text):
    paragraphs = list(split_paragraphs(text))
    assert len(paragraphs) > 1
    assert "".join(paragraph + "\n" * breaks for paragraph, breaks in paragraphs) == text


@given(st.text("ab ,\n月"), st.integers(1, 9))
def test_pieces_are_short_and_join_up_again(text, longest):
    pieces = list(split_pieces(text, longest))
    assert "".join(pieces) == text and max(map(len, pieces)) <= longest
