"""Filling, rewriting, writing toward an ending, and the search's care."""

import pytest
from playwright.sync_api import expect

from tests.server.page.browser import (
    MARKUP,
    answer_with,
    as_shown,
    put_cursor,
    story,
    wait_for_status,
    write,
)

TEXT = "The army went. It was a good day. A star fell."


def losers(page):
    return page.locator("#lost-list button")


def test_a_selection_stays_until_a_rewrite_is_picked_and_one_undo_brings_it_back(page, begin):
    begin(TEXT, goals=[{"field": "tone", "text": "sad", "weight": 1}], ban="gun", require="rain", care=8)
    requests = answer_with(page, *["The rain came."] * 6)
    put_cursor(page, 14, 34)
    page.get_by_role("button", name="Rewrite").click()
    wait_for_status(page, "Pick one, or")
    expect(story(page)).to_have_value(TEXT)
    assert sorted(request["seed"] for request in requests) == [5, 6, 7]
    asked = {"prompt": "The army went. ", "suffix": " A star fell.", "sentences": 1, "search": 8}
    asked |= {"tone": [{"text": "sad", "weight": 1}], "ban": ["gun"], "require": ["rain"]}
    assert {name: requests[0][name] for name in asked} == asked

    page.keyboard.type(" So.")
    assert page.evaluate("String(...CSS.highlights.get('rewritten'))") == "It was a good day."
    with page.expect_response("**/v1/completions"):
        page.keyboard.press("Alt+Enter")
    wait_for_status(page, "Pick one, or")
    page.keyboard.press("2")
    expect(story(page)).to_have_value("The army went. The rain came. So. A star fell.")
    page.keyboard.press("Control+z")
    expect(story(page)).to_have_value("The army went. It was a good day. So. A star fell.")


def test_a_part_of_a_sentence_is_rewritten_as_whole_words(page, begin):
    begin(TEXT)
    requests = answer_with(page, *["terrible"] * 3)
    put_cursor(page, TEXT.index("ood"), TEXT.index("d day"))
    page.keyboard.press("F4")
    wait_for_status(page, "Pick one, or")
    page.keyboard.press("Enter")
    expect(story(page)).to_have_value(TEXT.replace("good", "terrible"))
    assert (requests[0]["max_tokens"], requests[0]["whole_sentences"]) == (12, False)


def test_an_ending_stays_in_view_and_is_led_into_until_the_story_has_it(page, begin):
    ending = f"We went {MARKUP} home."
    page.set_viewport_size({"width": 360, "height": 640})
    begin("A day. " * 300 + "Then.", ending=ending)
    answer_with(page, " It rained.", " More.")
    assert write(page)["suffix"] == f" {ending}"
    expect(page.locator("#ending-text")).to_have_text(ending)
    expect(page.locator("#ending")).to_be_in_viewport(ratio=0.99)
    page.get_by_role("button", name="End with it").press("Enter")
    expect(page.locator("#ending")).to_be_hidden()
    assert story(page).input_value().endswith(f"Then. It rained. {ending}")
    assert "suffix" not in write(page)


def test_a_phone_shows_the_story_above_its_rewrites(page, begin):
    page.set_viewport_size({"width": 360, "height": 640})
    begin(TEXT, ending="We went home.")
    answer_with(page, *["It rained."] * 3)
    put_cursor(page, 15, 33)
    page.get_by_role("button", name="Rewrite").click()
    wait_for_status(page, "Pick one, or")
    assert page.locator("#scroller").bounding_box()["height"] > 150


def test_care_sets_the_width_and_stop_keeps_the_chosen_sentences(page, begin):
    begin("The")
    answer_with(page, " end.")
    assert "search" not in write(page)
    page.get_by_label("Care").press("End")
    requests = answer_with(page, " One came. Two came. Three came.", rejected=[])
    page.evaluate("holdStreams(6)")
    page.keyboard.press("F2")
    wait_for_status(page, "Choosing sentence 3")
    expect(page.get_by_role("progressbar")).to_have_attribute("value", "0.5")
    page.keyboard.press("Escape")
    expect(story(page)).to_have_value("The end. One came. Two came.")
    expect(page.get_by_role("progressbar")).to_be_hidden()
    page.get_by_role("button", name="Copy as a command").click()
    expect(page.get_by_role("dialog")).to_contain_text("Copied")
    assert requests[0]["search"] == 8 and "--search 8" in page.evaluate("navigator.clipboard.readText()")


def test_sentences_that_lost_are_shown_and_picked_within_the_guarantees(page, begin):
    def pick(at, sentence):
        put_cursor(page, story(page).input_value().index(at) + 1)
        page.keyboard.press("F8")
        losers(page).filter(has_text=sentence).press("Enter")

    begin("So.", care=4, ban="gun", require="Anna")
    answer_with(page, " Anna came. Two came.", rejected=[" It fell.", " A gun fell.", f" {MARKUP}"])
    write(page)
    page.reload()
    wait_for_status(page, "Ready")
    pick("Two", "It fell")
    expect(story(page)).to_have_value("So. Anna came. It fell.")
    put_cursor(page, 17)
    page.keyboard.press("F8")
    expect(losers(page)).to_have_text(["Two came.", MARKUP])
    page.keyboard.press("Escape")

    requests = answer_with(page, " Anna ran.", rejected=[])
    pick("came", "It fell")
    expect(story(page)).to_have_value("So. It fell. Anna ran.")
    assert [requests[0][name] for name in ("prompt", "sentences", "require")] == ["So. It fell.", 1, ["Anna"]]
    page.keyboard.press("Control+z")
    expect(story(page)).to_have_value("So. Anna came. It fell.")


@pytest.mark.parametrize("larger", [None, {"name": MARKUP, "command": "gpt-keras serve --model big"}])
def test_a_larger_model_is_named_with_its_command(page, begin, server, larger):
    offer = server.get("/v1/steering").json() | {"larger_model": larger}
    page.route("**/v1/steering", lambda route: route.fulfill(json=offer))
    begin("The")
    expect(page.locator("#larger")).to_be_visible(visible=bool(larger))
    expect(page.locator("#larger :is(span, code)")).to_have_text(
        list(larger.values()) if larger else ["", ""]
    )


def reply_to(server, request):
    return as_shown(server.post(json=request | {"stream": False}).json()["choices"][0]["text"])


@pytest.mark.parametrize(("text", "ending"), [(TEXT, ""), ("The army went.", "A star fell.")])
def test_the_server_leads_into_the_story_or_its_ending(page, begin, server, text, ending):
    begin(text, ending=ending)
    put_cursor(page, 14)
    written = reply_to(server, write(page))
    assert written.strip()
    expect(story(page)).to_have_value(text[:14] + written + text[14:])


def test_the_server_rewrites_a_selection(page, begin, server):
    begin(TEXT)
    put_cursor(page, 15, 33)
    with page.expect_request(lambda sent: '"seed":5,' in (sent.post_data or "")) as first:
        page.keyboard.press("F4")
    wait_for_status(page, "Pick one, or")
    page.keyboard.press("1")
    written = reply_to(server, first.value.post_data_json)
    expect(story(page)).to_have_value(TEXT[:15] + written + TEXT[33:])


def test_the_servers_search_gives_sentences_that_lost_and_its_offer_a_larger_model(page, begin, server):
    begin("The", care=3, length=24)
    write(page)
    put_cursor(page, 3)
    page.keyboard.press("F8")
    loser = losers(page).first.text_content()
    losers(page).first.press("Enter")
    expect(page.locator("#backdrop")).to_contain_text(loser)
    larger = server.get("/v1/steering").json()["larger_model"]
    expect(page.locator("#larger-command")).to_have_text(larger["command"] if larger else "")
