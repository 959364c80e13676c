import pytest
from hypothesis import given
from hypothesis import strategies as st

from data.gutenberg import book_text, strip_boilerplate

HEADER = "The Project Gutenberg EBook of A Tale\n\nThis may be copied under the terms below.\n\n"
LICENCE = "\n\nUpdated editions will replace this one.\n\nSection 1. General Terms of Use\n"
SMALL_PRINT = (
    "***START**THE SMALL PRINT!**FOR PUBLIC DOMAIN ETEXTS**START***\nWhy is this here? Lawyers.\n"
    "*END*THE SMALL PRINT! FOR PUBLIC DOMAIN ETEXTS*Ver.04.29.93*END*\n\n"
)
START = "*** START OF THIS PROJECT GUTENBERG EBOOK A TALE ***\n\n"
END = "\n\n*** END OF THIS PROJECT GUTENBERG EBOOK A TALE ***"
STARLESS_END = "\n\nEnd of Project Gutenberg’s A Tale, by\nSome One"
CREDIT = "Produced by A. Volunteer and the Online\nDistributed Proofreading Team\n\n"

WRAPPINGS = {
    "markers": (HEADER + START, END + LICENCE),
    "credit and starless end": (HEADER + START + CREDIT, STARLESS_END + END + LICENCE),
    "no spaces": (
        HEADER + "***START OF THE PROJECT GUTENBERG EBOOK A TALE***\n\nE-text prepared by Some One\n\n",
        "\n\n***END OF THE PROJECT GUTENBERG EBOOK A TALE***" + LICENCE,
    ),
    "wrapped marker": (HEADER + START.replace("A TALE", "A TALE, BY\nSOME ONE"), END + LICENCE),
    "small print alone": (HEADER + SMALL_PRINT, ""),
    "small print and starless end": (HEADER + SMALL_PRINT, STARLESS_END),
    "small print, then markers": (HEADER + SMALL_PRINT + START, END + LICENCE),
    "small print after": (HEADER + START, END + LICENCE + SMALL_PRINT + "Write to us.\n"),
    "nothing but small print after": ("", "\n\n" + SMALL_PRINT),
    "header already removed": ("", END + LICENCE),
    "cut short": (HEADER + START, ""),
}

words = st.sampled_from(
    ["The", "End", "of", "the", "START", "small", "print!", "***", "*", "project", "é", "🐉"]
)
lines = st.lists(words, min_size=1, max_size=8).map(lambda line: " ".join([*line[:2], "tale", *line[2:]]))
paragraphs = st.lists(lines, min_size=1, max_size=3).map("\n".join)
stories = st.lists(paragraphs, min_size=1, max_size=5).map("\n\n".join)


@pytest.mark.parametrize("form", WRAPPINGS)
@given(stories)
def test_any_story_comes_out_of_any_wrapping(form, story):
    before, after = WRAPPINGS[form]
    assert strip_boilerplate(before + story + after) == story


@given(st.text() | stories)
def test_other_text_passes_through_whole(text):
    assert strip_boilerplate(text) == text


def test_writing_about_gutenberg_is_not_boilerplate():
    essay = (
        "Produced by me.\n\nI read Project Gutenberg books.\n\nEnd of Project Gutenberg? Not soon.\n\nMore."
    )
    assert strip_boilerplate(essay) == essay


def test_a_story_may_say_what_a_credit_says():
    story = "\n\n".join(["It rained."] * 10 + ["Produced by magic, the coin lay there."])
    assert strip_boilerplate(HEADER + START + CREDIT + story + END) == story


def test_books_joined_in_one_file_all_survive():
    early = "An early book.\n\n" * 2000
    joined = (
        f"{HEADER}{START}First.{END}{LICENCE}{HEADER}{SMALL_PRINT}{early}{HEADER}{START}Third.{END}{LICENCE}"
    )
    assert strip_boilerplate(joined) == f"First.\n\n{early}Third."


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (HEADER + START, LICENCE),
        (HEADER + START, "\n\nSection 1. General Terms of Use of Project Gutenberg works\n\nAgree first."),
        ("The Project Gutenberg eBook of A Tale\n\nTitle: A Tale\n\nLanguage: English\n\n", LICENCE),
        ("The Project Gutenberg eBook of A Tale\n\nThis ebook is for the use of anyone.\n\n", END + LICENCE),
        (HEADER + START, ""),
    ],
)
def test_without_its_markers_the_boilerplate_goes_and_a_notice_names_the_file(before, after):
    story = "\n\n".join(["It rained all day."] * 30)
    with pytest.warns(UserWarning, match="a.txt lacks Project Gutenberg's START or END"):
        assert book_text(before + story + after, "a.txt") == story


def test_a_header_of_an_unknown_form_draws_a_notice():
    with pytest.warns(UserWarning, match="a.txt lacks"):
        book_text("A Project Gutenberg of Australia eBook\n\nIt rained.", "a.txt")
