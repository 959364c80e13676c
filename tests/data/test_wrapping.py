import inspect
import textwrap

import pytest

from data import wrapping
from data.download import SAMPLE

STORY = SAMPLE.read_text(encoding="utf-8").strip()
VERSE = """The miller's boy went down the lane before the break of day,
And all the geese along the ditch came out to bar his way,
He had no stick, he had no crust, he had no word to say,
And so he sat upon the stile until they went away."""
HEADLINES = """Town library extends its opening hours for the summer
eBook lending doubles after the county lifts its fees
Bridge repairs will close the east road until October
Choir seeks new voices ahead of the harvest festival"""
CODE = """def area_of_rooms(rooms, wall_thickness, scale):
    total = sum(room.width * room.depth for room in rooms)
    return total * scale - wall_thickness * len(rooms)"""
STEPS = """- first take the flour and the butter and rub them well together
- then add the water a little at a time until the dough is firm
- and leave it to rest in a cool place for about half an hour."""


def unwrap(text, mode="auto", is_gutenberg=False):
    return wrapping.unwrap([text], mode, is_gutenberg)[0]


def wrap(width, between="\n\n", **options):
    return between.join(textwrap.fill(paragraph, width, **options) for paragraph in STORY.split("\n\n"))


@pytest.mark.parametrize("is_gutenberg", [False, True])
@pytest.mark.parametrize("width", [60, 72, 80])
def test_undoes_hard_wrapping(width, is_gutenberg):
    assert unwrap(wrap(width), is_gutenberg=is_gutenberg) == STORY


def test_in_a_gutenberg_book_verse_keeps_its_lines_and_a_broken_word_is_rejoined():
    ending = f"\n\n{VERSE}\n\n  The bell is rung,\n  The song is sung.\n\nHe looked at the hour-\nhand."
    assert unwrap(wrap(66) + ending, is_gutenberg=True).endswith(
        f"{VERSE}\n\nThe bell is rung,\nThe song is sung.\n\nHe looked at the hour-hand."
    )
    poem = VERSE.replace("\nHe", "\n\nHe")
    assert unwrap(poem, is_gutenberg=True) == poem


def test_finds_paragraphs_that_no_blank_line_parts():
    paragraphs = unwrap(wrap(70, between="\n")).split("\n")
    # One whose last line is nearly full cannot be told from the next.
    assert len(set(paragraphs) & set(STORY.split("\n\n"))) > 0.6 * STORY.count("\n\n")


@pytest.mark.parametrize(
    "text",
    [
        VERSE,
        VERSE.lower(),
        HEADLINES,
        HEADLINES.lower(),
        CODE,
        STEPS,
        inspect.getsource(wrapping).strip(),
        "```\n" + wrap(64)[:900] + ".\n```",
        "Each of these lines is a whole sentence of just the same length.\n" * 9,
        STORY,
        STORY.replace("\n\n", "\n"),
    ],
    ids=range(11),
)
def test_what_is_not_wrapped_prose_is_untouched_alone_and_amid_prose(text):
    assert unwrap(text) == text
    assert text in unwrap(f"{wrap(64)}\n\n{text}\n\n{wrap(64)}")


def test_the_user_has_the_last_word():
    assert unwrap(wrap(72), "never") == wrap(72)
    assert unwrap(wrap(30)) == wrap(30)
    assert unwrap(VERSE, "always") == VERSE.replace("\n", " ")
    assert unwrap("他走到海边，\n看见了灯塔。", "always") == "他走到海边，看见了灯塔。"
