"""Writing at the cursor, and choosing among continuations."""

import json
import re
import subprocess

import pytest
from playwright.sync_api import expect

import gpt_keras
from decoding import About, Tone
from decoding.generate import main as generate
from gpt_keras.tokenizers import TextStream
from tests.server.page.browser import (
    answer_with,
    as_shown,
    put_cursor,
    story,
    wait_for_status,
    write,
)


def test_a_first_visit_has_a_steered_example_and_fetches_nothing_from_elsewhere(page, server, sample):
    page.goto(server.url)
    wait_for_status(page, "Ready")
    example = story(page).input_value()
    request = write(page, "F2")
    steer = [About("a storm at sea"), Tone("ominous", 0.6)]
    expected = sample(
        request["prompt"], steer=steer, seed=request["seed"], length=60, search=8, temperature=0.8
    )
    assert example.startswith("My grandmother's") and example.endswith(request["prompt"])
    expect(story(page)).to_have_value(example + as_shown(expected.text))
    fetched = page.evaluate("performance.getEntriesByType('resource').map((entry) => entry.name)")
    assert fetched and all(url.startswith(server.url) for url in fetched)


def test_tints_follow_the_pushes_and_stay_on_their_words(page, begin, sample, tiny_model):
    begin("The", goals=[{"field": "about", "text": "a war", "weight": 2}], length=30)
    write(page)
    expected = sample("The", steer=About("a war", 2), length=30)
    stream = TextStream(tiny_model.tokenizer)  # A broken character comes with the token after it.
    words = [as_shown(stream.push(token)).strip() for token in expected.token_ids]
    raised = [word for word, push in zip(words, expected.pushes, strict=True) if push >= 0.5 and word]
    tinted = page.locator("#backdrop .up")
    assert any(map(str.isalpha, raised))
    assert list(filter(str.isalpha, tinted.all_text_contents())) == list(filter(str.isalpha, raised))

    before = tinted.all_text_contents()
    put_cursor(page, 0)
    page.keyboard.insert_text("🐉 One\n\n")
    page.reload()
    assert tinted.all_text_contents() == before
    assert page.locator("#backdrop").text_content() == story(page).input_value() + "\n"


def test_a_passage_leads_into_the_text_after_it_and_can_be_retried_and_undone(page, begin):
    begin("The army went. A star")
    answer_with(page, " came and", " never")
    put_cursor(page, 5)
    request = write(page)
    assert (request["prompt"], request["suffix"], request["search"]) == ("The army", " went. A star", 2)
    assert not request["whole_sentences"]
    first, second = "The army came and went. A star", "The army never went. A star"
    expect(story(page)).to_have_value(first)
    again = write(page, "Alt+Enter")
    assert again["seed"] != request["seed"] and again == request | {"seed": again["seed"]}
    expect(story(page)).to_have_value(second)
    for key, text in [("z", first), ("z", "The army went. A star"), ("Shift+z", first), ("y", second)]:
        page.keyboard.press(f"Control+{key}")
        expect(story(page)).to_have_value(text)


@pytest.mark.parametrize(("key", "typed"), [("Escape", ""), ("!", "!")])
def test_escape_or_typing_stops_the_model_and_keeps_its_text(page, begin, passage, key, typed):
    begin("The")
    page.evaluate("holdStreams(3)")
    page.keyboard.press("F2")
    wait_for_status(page, "Writing")
    so_far = story(page).input_value()
    page.keyboard.press(key)
    wait_for_status(page, "Stopped")
    page.evaluate("releaseStream(), new Promise((resolve) => setTimeout(resolve))")
    assert so_far != "The" and f"The{passage('The')}".startswith(so_far)
    assert story(page).input_value() == so_far + typed


def test_an_input_method_composes_one_word_that_is_undone_whole(page, begin, context):
    begin("The ")
    keyboard = context.new_cdp_session(page)
    for stage in ("ｎ", "に", "にほ", "にほん"):
        place = {"selectionStart": len(stage), "selectionEnd": len(stage)}
        keyboard.send("Input.imeSetComposition", {"text": stage, **place})
    assert write_with_button(page)["prompt"] == "The にほん"
    page.keyboard.press("Control+z")
    expect(story(page)).to_have_value("The にほん")
    page.keyboard.press("Control+z")
    expect(story(page)).to_have_value("The ")


def write_with_button(page):
    page.locator("#write").focus()
    return write(page, "Enter")


def test_three_continuations_and_a_comparison_on_one_seed(page, begin, passage):
    begin("The", goals=[{"field": "about", "text": "a war", "weight": 2}])
    cards, steer = page.locator(".card .passage"), About("a war", 2)
    page.keyboard.press("F4")
    wait_for_status(page, "Pick one, or")
    three = [passage("The", steer=steer, seed=seed) for seed in (5, 6, 7)]
    assert cards.all_text_contents() == [text.lstrip() for text in three]
    page.keyboard.press("2")
    expect(story(page)).to_have_value("The" + three[1])
    expect(story(page)).to_be_focused()

    page.keyboard.press("Control+z")
    page.get_by_role("button", name="Compare").click()
    wait_for_status(page, "Pick one, or")
    assert cards.all_text_contents() == [three[0].lstrip(), passage("The").lstrip()]
    page.keyboard.press("Escape")
    expect(cards.first).to_be_hidden()
    expect(story(page)).to_have_value("The")


def test_a_passage_regrows_from_another_token(page, begin, passage):
    begin("The \n")
    put_cursor(page, 4)
    write(page)
    box = page.locator("#backdrop span").first.bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    expect(page.get_by_role("group", name="Other words")).to_be_visible()
    expect(story(page)).to_be_focused()

    put_cursor(page, 4)
    page.keyboard.press("F8")
    other = page.locator("#alternatives [aria-current=false]").first
    word = other.locator(".word").text_content()
    other.focus()
    prompt = write(page, "Enter")["prompt"]
    assert re.fullmatch(f"The ?{re.escape(word.removeprefix('…'))}", prompt)
    expect(story(page)).to_have_value(prompt + passage(prompt) + "\n")


def test_the_copied_command_goes_through_a_shell_and_writes_the_same_passage(
    page, begin, tiny_model, monkeypatch, capsys, tmp_path
):
    text = '-It\'s "$(touch a)"\n`touch b` \\ !! 🐉'
    begin(text, length=24)
    page.get_by_role("button", name="Add a subject").click()
    page.keyboard.type("-3:10; a'b")
    page.get_by_label("Weight").fill("-0.5")
    for choice in ("sky", "mood: positive", "calm"):
        page.get_by_label("Word lists, heads and controls").select_option(label=choice)
        page.get_by_role("button", name="Add", exact=True).click()
    page.get_by_label("Required").fill('"a, b"')
    page.get_by_label("Banned").fill("x.txt,--\n-y")
    page.get_by_label("Note").fill("A 'day'")
    request = write(page)
    assert request["about"] == [{"text": "-3:10; a'b", "weight": -0.5}] and request["prompt"] == text
    assert (request["require"], request["ban"]) == (["a, b"], ["x.txt", "--", "-y"])
    assert all(request[field] for field in ("bag_of_words", "discrim", "control", "note"))

    page.get_by_role("button", name="Copy as a command").click()
    expect(page.get_by_role("dialog")).to_contain_text("Copied")
    command = page.evaluate("navigator.clipboard.readText()")
    script = "gpt-keras() { printf '%s\\0' \"$@\"; }\n" + command
    _, *flags, _ = subprocess.check_output(["bash", "-c", script], cwd=tmp_path).decode().split("\0")
    assert not list(tmp_path.iterdir())
    monkeypatch.setattr(gpt_keras, "load", lambda *_, **__: tiny_model)
    monkeypatch.setattr("gpt_keras.quantized_model.tokenizer_of", lambda _: tiny_model.tokenizer)
    generate([*flags, "--json"])
    assert story(page).input_value() == text + as_shown(json.loads(capsys.readouterr().out)["text"])


def test_a_long_story_is_sent_from_a_beginning_that_seldom_moves(page, begin):
    text = " ".join(f"Day {n} came." for n in range(2000))
    begin("")
    prompts = page.evaluate(
        """async (text) => {
          const { draftFor, DEFAULT_SETTINGS } = await import("./request.js");
          const { placeIn } = await import("./insertion.js");
          const limits = { context: 1024, note_tokens: 256, max_tokens: 100 };
          const promptOf = (part) => draftFor(DEFAULT_SETTINGS, part, placeIn(part, part.length), 1, limits);
          const upTo = (end) => promptOf(text.slice(0, end)).request.prompt;
          return Array.from({ length: 20 }, (_, n) => upTo(text.length - 200 * n));
        }""",
        text,
    )
    for n, prompt in enumerate(prompts):
        assert text[: len(text) - 200 * n].endswith(prompt)
        assert prompt.startswith("Day") and 2000 < len(prompt) < 3600
    assert len({prompt[:10] for prompt in prompts}) <= 5


def test_the_command_for_the_unsteered_side_is_unsteered_and_on_its_seed(page, begin):
    begin("The", goals=[{"field": "about", "text": "a war", "weight": 2}], seed=None)
    requests = answer_with(page, " war came.", " day came.")
    page.keyboard.press("Alt+Shift+Enter")
    wait_for_status(page, "Pick one, or")
    page.keyboard.press("2")
    page.get_by_role("button", name="Copy as a command").click()
    expect(page.get_by_role("dialog")).to_contain_text("Copied")
    command = page.evaluate("navigator.clipboard.readText()")
    assert "--about" not in command and f"--seed {requests[1]['seed']} " in command
    assert command.endswith("--prompt The")


def test_continuations_can_be_picked_after_typing(page, begin):
    begin("The army went.\n\nA star")
    answer_with(page, *[" It rained."] * 3)
    put_cursor(page, 14)
    page.keyboard.press("F4")
    wait_for_status(page, "Pick one, or")
    page.keyboard.type(" We hid. ")
    put_cursor(page, 0)
    page.keyboard.type("So. ")
    page.keyboard.press("Tab")
    page.keyboard.press("3")
    expect(story(page)).to_have_value("So. The army went. We hid. It rained.\n\nA star")


def test_a_passage_joins_the_text_on_both_sides(page, begin):
    cases = [  # The cursor is at the bar.
        ("A pear tree|. On we go", " grew there.", "A pear tree grew there. On we go"),
        ("The creatures|, until now", ' said "no."', 'The creatures said "no", until now'),
        ("Is it here|? Yes", " or there?", "Is it here or there? Yes"),
        ("A well|-known man", " and rich.", "A well-known and rich man"),
        ("We |saw it", "ran, and.\n", "We ran, and saw it"),
        ('"Stop.|" We did', ' Now."', '"Stop. Now." We did'),
        ("It was late| (too late)", " at night.", "It was late at night (too late)"),
        ("Wait.|.. No", " Go.", "Wait... Go. No"),
        ("One. |Two.", "Half.", "One. Half. Two."),
        ("One|\nTwo", " more.", "One more.\nTwo"),
        ("one .| two .", " half .", "one . half . two ."),
        ("雨だ|。風だ", "った。", "雨だった。風だ"),
    ]
    begin("")
    for text, written, whole in cases:
        answer_with(page, written)
        story(page).fill(text.replace("|", ""))
        put_cursor(page, text.index("|"))
        write(page)
        expect(story(page)).to_have_value(whole)


def pick(page, at, word):
    """Pick another word for the one that begins `at` this text."""
    put_cursor(page, story(page).input_value().index(at) + 1)
    page.keyboard.press("F8")
    page.locator("#alternatives").get_by_role("button", name=word).focus()
    return write(page, "Enter")


def test_a_pick_replaces_earlier_picks_and_small_edits_but_not_the_writers_sentences(page, begin):
    begin("The")
    answer_with(page, " old man sat down.", " fell hard.", " shone on us all.", " came at last.", " set.")
    write(page)
    pick(page, "sat", "rain")
    pick(page, "man", "sun")
    expect(story(page)).to_have_value("The old sun shone on us all.")
    put_cursor(page, 21, 23)
    page.keyboard.type("them")
    pick(page, "old", "rain")
    expect(story(page)).to_have_value("The rain came at last.")
    own = ", as my grandmother had always said that it would,"
    put_cursor(page, 13)
    page.keyboard.insert_text(own)
    pick(page, "rain", "sun")
    expect(story(page)).to_have_value(f"The sun set{own} at last.")


def test_a_pick_keeps_the_guarantees_for_the_whole_passage(page, begin):
    begin("The", require="Anna, boat|ship, sun", ban="RAIN, dead calm, storm*")
    others = (" sun", " rain", " calm", " stormy", " rainbow")
    answer_with(page, " Anna lay dead still by a ship in the sun.", "on a boat.", others=others)
    write(page)
    put_cursor(page, story(page).input_value().index("still") + 1)
    page.keyboard.press("F8")
    expect(page.locator("#alternatives .word")).to_have_text(["still", "sun", "rainbow"])
    request = pick(page, "still", "sun")
    assert (request["prompt"], request["require"]) == ("The Anna lay dead sun ", ["boat|ship"])
