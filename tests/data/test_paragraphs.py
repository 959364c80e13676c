import textwrap

import pytest

from data.download import SAMPLE
from data.paragraphs import split_paragraphs, unwrap

STORY = SAMPLE.read_text(encoding="utf-8").strip()


def wrap(width, between="\n\n"):
    return between.join(textwrap.fill(paragraph, width) for paragraph in STORY.split("\n\n"))


@pytest.mark.parametrize("width", [60, 72, 80])
def test_undoes_hard_wrapping(width):
    assert unwrap(wrap(width)) == STORY


def test_verse_keeps_its_lines_and_a_broken_word_is_rejoined():
    ending = "\n\n  The bell is rung,\n  The song is sung.\n\nHe looked at the hour-\nhand."
    assert unwrap(wrap(70) + ending).endswith(
        "The bell is rung,\nThe song is sung.\n\nHe looked at the hour-hand."
    )


def test_finds_paragraphs_that_no_blank_line_parts():
    paragraphs = [paragraph for paragraph, _ in split_paragraphs(unwrap(wrap(70, between="\n")))]
    # One whose last line is nearly full cannot be told from the next.
    assert len(set(paragraphs) & set(STORY.split("\n\n"))) > 0.6 * STORY.count("\n\n")


@pytest.mark.parametrize(
    "text",
    [
        STORY,
        STORY.replace("\n\n", "\n"),
        "def f(x):\n    return  x\n\n\n\tprint(f(1))",
        "Each of these lines is a whole sentence of just the same length.\n" * 9,
    ],
    ids=["paragraphs", "a paragraph a line", "code", "a sentence a line"],
)
def test_text_that_was_not_wrapped_is_untouched_and_splits_without_loss(text):
    assert unwrap(text) == text
    assert "".join(paragraph + "\n" * breaks for paragraph, breaks in split_paragraphs(text)) == text
