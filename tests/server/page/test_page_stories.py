"""Stories in the browser's storage, in other tabs, and in files."""

import json
import re

from playwright.sync_api import expect

from tests.server.page.browser import (
    MARKUP,
    STORED,
    alerts,
    choose_file,
    store,
    story,
    wait_for_status,
)


def test_text_is_never_markup(page, begin):
    begin(MARKUP, goals=[{"field": "bag_of_words", "name": MARKUP, "weight": 1}])
    page.get_by_label("Title").fill(MARKUP)
    page.keyboard.press("F2")
    expect(page.get_by_role("alert")).to_contain_text(re.compile("Nothing was written.*<img"))
    page.get_by_role("button", name="Stories").click()
    expect(page.get_by_role("dialog")).to_contain_text(MARKUP)
    assert page.locator("img").count() == 0


def test_a_stored_story_of_version_1_opens_whole_and_a_later_one_is_left_alone(page, server):
    later = json.dumps(json.loads(STORED) | {"version": 99})
    store(page, "old", STORED)
    store(page, "later", later)
    page.goto(server.url)
    old = json.loads(STORED)
    expect(story(page)).to_have_value(old["text"])
    expect(page.get_by_label("Note")).to_have_value(old["settings"]["note"])
    assert [slider.input_value() for slider in page.get_by_label("Weight").all()] == [
        "-0.5",
        "1",
        "2",
        "1",
        "0.3",
    ]
    page.keyboard.type("!")
    page.get_by_role("button", name="Stories").click()
    expect(page.get_by_role("dialog")).to_contain_text("1 more cannot be read")
    now = json.loads(page.evaluate("localStorage['gpt-keras/story/old']"))
    assert (now["title"], now["text"]) == (old["title"], old["text"] + "!")
    assert {name: now["settings"][name] for name in old["settings"]} == old["settings"]
    assert page.evaluate("localStorage['gpt-keras/story/later']") == later


def test_files_open_as_new_stories_and_save_as_utf8(page, begin):
    begin("The first.")
    text = "Zoë said: “the café is closed” – and left.\n\nThe end."
    for encoding in ("utf-16", "cp1252"):
        choose_file(page, f"{encoding}.txt", text.replace("\n", "\r\n").encode(encoding))
        expect(page.get_by_label("Title")).to_have_value(encoding)
        expect(story(page)).to_have_value(text)
    choose_file(page, "picture.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0")
    expect(page.get_by_role("alert")).to_contain_text("picture.png is not text")
    with page.expect_download() as download:
        page.keyboard.press("Control+s")
    assert download.value.suggested_filename == "cp1252.txt"
    assert download.value.path().read_bytes() == text.encode()

    page.get_by_role("button", name="Stories").click()
    page.once("dialog", lambda question: question.accept())
    page.get_by_role("button", name="Delete utf-16").click()
    expect(page.locator("#story-list .name")).to_have_text(["cp1252", "Zoë's war", "The garden"])
    page.get_by_role("button", name="The first.").click()
    expect(story(page)).to_have_value("The first.")


def test_two_tabs_follow_each_other_and_a_clash_keeps_both_texts(page, begin, context, server):
    begin("One")
    with context.new_page() as other:
        other.goto(server.url)
        story(other).fill("One two")
        expect(story(page)).to_have_value("One two")
    # A tab is not told of its own writes, so this one is like another tab's that it has not heard of yet.
    store(page, "a", json.dumps(json.loads(STORED) | {"text": "Theirs"}))
    story(page).fill("Ours")
    expect(page.get_by_role("alert")).to_contain_text("Both versions are kept")
    page.get_by_role("button", name="Stories").click()
    expect(page.locator("#story-list .story")).to_contain_text(["Ours", "Theirs"])


def test_full_storage_is_said_and_the_story_is_kept_once_there_is_room(page, begin):
    begin("One")
    page.evaluate(
        """() => {
          for (let size = 2 ** 23; size >= 1; size /= 2) {
            try { localStorage[`filler ${size}`] = "x".repeat(size) } catch {}
          }
        }"""
    )
    story(page).fill("word " * 100)
    expect(page.get_by_role("alert")).to_contain_text("no room")
    page.evaluate(
        "Object.keys(localStorage).filter((key) => key[0] === 'f').forEach((key) => delete localStorage[key])"
    )
    page.reload()
    expect(story(page)).to_have_value("word " * 100)


def test_a_large_file_with_no_break_spaces_is_opened_and_saved_unchanged(page, begin):
    begin("")
    content = ("«\xa0Oui\xa0!\xa0» dit-il\u202f: " + "…" * 80 + "\n").encode() * 4000
    assert len(content) > 2**20
    choose_file(page, "long.txt", content)
    wait_for_status(page, "Opened")
    page.keyboard.type("x")
    with page.expect_download() as download:
        page.keyboard.press("Control+s")
    assert download.value.path().read_bytes() == content + b"x"


def test_a_story_that_another_tab_deletes_is_said_to_be_and_the_example_is_listed(
    page, begin, context, server
):
    begin("One")
    with context.new_page() as other:
        other.goto(server.url)
        other.get_by_role("button", name="Stories").click()
        other.once("dialog", lambda question: question.accept())
        other.get_by_role("button", name="Delete").click()
        expect(alerts(page)).to_contain_text("Another tab deleted")
        story(page).fill("One more")
        expect(alerts(page)).to_be_empty()
        expect(other.locator("#story-list .name")).to_have_text(["Zoë's war", "The garden"])
        other.get_by_role("button", name="An example").click()
        expect(story(other)).to_have_value(re.compile("My grandmother's"))
