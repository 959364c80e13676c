"""People and places, and what the model reads. The tiny model's note has room for 16 tokens."""

import json

import pytest
from playwright.sync_api import expect

from tests.server.client import refusal_of
from tests.server.page.browser import (
    FIXTURES,
    MARKUP,
    answer_with,
    choose_file,
    store,
    story,
    wait_for_status,
    write,
)


def entry(names, facts, **more):
    return {"names": names, "facts": facts, "always": False, "off": False, "rank": 100, "extra": {}} | more


def test_an_entry_is_written_by_keyboard_and_read_while_its_name_is_recent(page, begin, passage):
    begin("The Armyworm")
    page.get_by_role("button", name="People and places").press("Enter")
    page.keyboard.press("Enter")
    page.keyboard.type("army, a soldier")
    page.keyboard.press("Tab")
    page.keyboard.type("It is good.")
    page.keyboard.press("Escape")
    page.reload()
    wait_for_status(page, "Ready")
    assert write(page)["note"] is None

    story(page).fill("A Soldier's day")
    assert write(page)["note"] == "army: It is good."
    expect(story(page)).to_have_value(
        "A Soldier's day" + passage("A Soldier's day", note="army: It is good.")
    )
    story(page).fill("The army." + " A day." * 300)
    assert write(page)["note"] is None


def test_the_latest_entries_get_the_room_and_the_page_shows_what_is_read(page, begin, tiny_model):
    entries = [
        entry(["moon"], "the moon is good and the moon is bad"),
        entry(["star"], "the star is good and the star is bad"),
        entry(["army"], "army", off=True),
        entry([], "A", always=True),
    ]
    text = "It was a day. " * 20 + "The army saw the moon and a star"
    begin(text, entries=entries, note="She")
    page.get_by_role("button", name="What the model reads").click()
    parts = page.locator("#reading-parts p")
    expect(parts).to_have_count(4)
    note, left_out, cut, read = parts.all_text_contents()
    assert (note, left_out) == ("She\nA\nthe star is good and the star is bad", "moon")
    assert text.endswith(cut.removeprefix("…") + read)
    expect(page.locator("#reading .prompt h3")).to_contain_text(
        f"{len(tiny_model.tokenizer.encode(read))} tokens"
    )
    page.keyboard.press("Escape")
    request = write(page)
    assert (request["note"], request["prompt"]) == (note, read)


@pytest.mark.parametrize("fields", [{"max_tokens": 1}, {"max_tokens": 9}, {"max_tokens": 2, "tone": "sad"}])
def test_the_context_route_says_what_the_request_itself_reads(server, tiny_model, fields):
    prompt, encode = "The army went to war. " * 40 + "It", tiny_model.tokenizer.encode
    fields = fields | {"prompt": prompt, "note": "She"}
    reply, written = server.post("/v1/context", json=fields).json(), server.post(json=fields).json()
    assert reply["cut"] + reply["prompt"] == prompt and reply["note"] == "She"
    assert len(reply["cut"]) == written["choices"][0]["left_out"]
    assert reply["tokens"]["prompt"] == len(encode(reply["prompt"]))
    assert sum(reply["tokens"].values()) == written["usage"]["prompt_tokens"]
    assert written["usage"]["prompt_tokens"] + fields["max_tokens"] == reply["limits"]["context"]


@pytest.mark.parametrize(
    ("body", "status", "said"),
    [
        ({"note": "moon " * 50}, 400, "the limit is 16"),
        ({"promt": "The"}, 400, "promt"),
        ({"entries": ["a"] * 101}, 400, "100"),
        ({"prompt": "\ud800"}, 400, "JSON"),
        ({"prompt": "a" * 2**20}, 413, "bytes"),
    ],
)
def test_the_context_route_refuses_bad_requests(server, body, status, said):
    got, message = refusal_of(server.post("/v1/context", json=body))
    assert got == status and said in message


def test_world_info_is_imported_once_as_text_and_exported_whole(page, begin):
    given = [
        {"uid": 0, "key": ["Smith, Jr.", MARKUP], "content": MARKUP, "constant": False, "disable": False},
        {"uid": 1, "key": [], "content": "It rains.", "constant": True, "disable": True, "comment": "Sky"},
    ]
    given[0] |= {"order": 7, "keysecondary": ["forge"], "sticky": 3}
    content = json.dumps({"entries": {str(each["uid"]): each for each in given}}).encode("utf-8-sig")
    card = {"data": {"character_book": {"entries": [{"keys": ["inn"], "content": "Old.", "enabled": False}]}}}
    begin("The")
    for file, said in [
        (content, "Added 2 of the 2 in w.json. The second keys"),
        (content, "Added 0 of the 2"),
        (b'{"entries": [1]}', "is not SillyTavern's world info"),
        (json.dumps(card).encode(), "Added 1 of the 1"),
    ]:
        choose_file(page, "w.json", file, "#entries-file")
        expect(page.locator("#people-said")).to_contain_text(said)
    expect(page.locator("#entry-list summary")).to_have_text([f"Smith, Jr., {MARKUP}", "Sky off", "inn off"])
    page.locator("#entry-list summary").first.click()
    expect(page.get_by_label("Names")).to_have_value(f'"Smith, Jr.", {MARKUP}')
    assert page.locator("img").count() == 0

    with page.expect_download() as download:
        page.get_by_role("button", name="Export").click()
    exported = json.loads(download.value.path().read_bytes())["entries"]
    assert list(exported) == ["0", "1", "2"] and exported["2"]["key"] == ["inn"]
    for each in given:
        assert {name: exported[str(each["uid"])][name] for name in each} == each

    page.once("dialog", lambda question: question.accept())
    page.get_by_role("button", name="Delete").click()
    expect(page.locator("#entry-count")).to_have_text("2")


def test_stored_entries_open_whole(page, server):
    stored = (FIXTURES / "page-story-v1-entries.json").read_text("utf-8")
    store(page, "a", stored)
    page.goto(server.url)
    wait_for_status(page, "Ready")
    answer_with(page, " It rose.")
    assert write(page)["note"] == "Zoë: a soldier"
    page.reload()
    now = json.loads(page.evaluate("localStorage['gpt-keras/story/a']"))
    assert now["settings"]["entries"] == json.loads(stored)["settings"]["entries"]
