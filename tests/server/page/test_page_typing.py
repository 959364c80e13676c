"""Nothing that a writer has typed is lost to a key or a click."""

import pytest
from playwright.sync_api import expect

from tests.server.page.browser import (
    answer_with,
    put_cursor,
    story,
    wait_for_status,
    write,
)


def test_typing_goes_to_the_story_after_a_click(page, begin):
    begin("One", goals=[{"field": "about", "text": "a war", "weight": 1}])
    page.keyboard.insert_text(" slip")
    text = "One"
    for name in ("Undo", "Save as file", "Remove this subject", "Keys"):
        page.get_by_role("button", name=name).click()
        if name == "Keys":
            page.get_by_role("button", name="Close").click()
        page.keyboard.type(" a b")
        expect(story(page)).to_have_value(text := text + " a b")

    answer_with(page, " went on and on")
    page.evaluate("holdStreams(2)")
    page.locator("#write").click()
    wait_for_status(page, "Writing")
    page.get_by_role("button", name="Stop").click()
    page.keyboard.type(" a b")
    page.get_by_label("Show the steering").click()
    page.keyboard.type("c d")
    expect(story(page)).to_have_value(text + " went on a bc d")


def test_undo_in_a_field_undoes_that_field_alone(page, begin):
    begin("One", goals=[{"field": "about", "text": "a war", "weight": 1}])
    page.keyboard.insert_text(" pasted")
    for label, key in [("Title", "x"), ("subject", "x"), ("Weight", "ArrowRight"), ("Note", "x")]:
        field = page.get_by_label(label, exact=True)
        before = field.input_value()
        field.press(key)
        after = field.input_value()
        for _ in range(3):
            page.keyboard.press("Control+z")
        assert field.input_value() == before != after
        page.keyboard.press("Control+y")
        assert field.input_value() == after
        page.keyboard.press("Control+z")
    page.get_by_role("button", name="Stories").click()
    page.keyboard.press("Control+z")
    page.reload()
    expect(story(page)).to_have_value("One pasted")
    expect(page.get_by_label("Weight")).to_have_value("1")


@pytest.mark.parametrize("second", ["gives nothing", "is waiting", "is not picked"])
def test_retry_never_replaces_a_passage_that_was_kept(page, begin, second):
    begin("One.")
    answer_with(page, " Kept.")
    write(page)
    if second == "gives nothing":
        answer_with(page, "")
        page.keyboard.press("F2")
        wait_for_status(page, "The model ended")
    elif second == "is waiting":
        answer_with(page, " Late.")
        page.evaluate("() => { window.unheld = fetch; holdStreams(0) }")
        with page.expect_response("**/v1/completions"):
            page.keyboard.press("F2")
        page.evaluate("() => { fetch = unheld }")
    else:
        answer_with(page, *[" No."] * 3)
        page.keyboard.press("F4")
        wait_for_status(page, "Pick one, or")
        answer_with(page, *[" New."] * 3)
        page.keyboard.press("Alt+Enter")
        expect(page.locator(".card .passage")).to_have_text(["New."] * 3)
        page.keyboard.press("Escape")
        expect(page.locator("#retry")).to_have_attribute("aria-disabled", "true")
        expect(story(page)).to_have_value("One. Kept.")
        return
    answer_with(page, " New.")
    write(page, "Alt+Enter")
    expect(story(page)).to_have_value("One. Kept. New.")


def test_a_key_in_a_story_of_50_000_words_draws_one_paragraph(page, begin):
    begin("\n\n".join(f"Day {n} came, and " + "the army went on " * 24 for n in range(500)))
    page.evaluate(
        """() => {
          window.drawn = 0;
          const count = (changes) => changes.forEach((change) => (drawn += change.addedNodes.length));
          new MutationObserver(count).observe(document.body, { childList: true, subtree: true });
        }"""
    )
    put_cursor(page, 100_000)
    page.keyboard.type("abc")
    assert 3 <= page.evaluate("drawn") <= 15
