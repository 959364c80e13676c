"""The page in Chromium, against a real server. The library says what each passage should be."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import gpt_keras
from decoding import About, Tone, generate_samples
from decoding.generate import main as generate
from decoding.terminal.display import printable

BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
STORED = (Path(__file__).parent.parent / "fixtures/page-story-v1.json").read_text("utf-8")
BRIEF = {"length": 12, "seed": 5}
MARKUP = "<img src=x onerror=alert(1)>"

# After `holdStreams(n)` a stream stalls once it has given n events, so that a test can act in mid-stream.
HOLD_STREAMS = """
window.holdStreams = (count) => {
  const realFetch = fetch;
  window.fetch = async (route, options) => {
    const response = await realFetch(route, options);
    if (!route.endsWith("completions")) return response;
    const events = (await response.text()).split(/(?<=\\n\\n)/);
    const start = async (stream) => {
      events.slice(0, count).forEach((event) => stream.enqueue(event));
      await new Promise((resolve) => (window.releaseStream = resolve));
      events.slice(count).forEach((event) => stream.enqueue(event));
    };
    return new Response(new ReadableStream({ start }).pipeThrough(new TextEncoderStream()));
  };
};
"""

pytestmark = pytest.mark.skipif(not BROWSER, reason="the page's tests need chromium, which is not on PATH")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def context():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=BROWSER, args=["--disable-gpu", "--disable-quic"]
        )
        context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
        context.add_init_script(HOLD_STREAMS)
        yield context
        browser.close()


@pytest.fixture(scope="module")
def tab(context):
    return context.new_page()


@pytest.fixture
def page(tab, server):
    """The tab, with nothing stored. An uncaught error or a breach of the security policy fails the test."""
    faults = []
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "console": lambda message: "Content Security" in message.text and faults.append(message.text),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.goto(f"{server.url}/health")
    tab.evaluate("localStorage.clear(), sessionStorage.clear()")
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not faults


@pytest.fixture
def begin(page, server):
    """Open the page on a stored story with this text."""

    def begin(text, **settings):
        store(page, "a", json.dumps(json.loads(STORED) | {"text": text, "settings": BRIEF | settings}))
        page.goto(server.url)
        wait_for_status(page, "Ready")

    return begin


@pytest.fixture
def sample(tiny_model):
    def sample(prompt, **options):
        return next(generate_samples(tiny_model, prompt, whole_sentences=True, **BRIEF | options))

    return sample


@pytest.fixture
def passage(sample):
    return lambda prompt, **options: as_shown(sample(prompt, **options).text)


def as_shown(text):
    return printable(text.replace("\r", "\n"))


def store(page, story_id, record):
    page.evaluate(
        "([key, value]) => localStorage.setItem(key, value)", [f"gpt-keras/story/{story_id}", record]
    )


def story(page):
    return page.get_by_label("Story", exact=True)


def wait_for_status(page, words):
    expect(page.locator("#status")).to_contain_text(words)


def put_cursor(page, position):
    story(page).evaluate("(area, at) => { area.focus(); area.setSelectionRange(at, at) }", position)


def write(page, key="Control+Enter"):
    """Press the key, wait for the passage, and return the request that was made."""
    with page.expect_request("**/v1/completions") as sent:
        page.keyboard.press(key)
    wait_for_status(page, "Written")
    return sent.value.post_data_json


def test_a_first_visit_has_a_steered_example_and_fetches_nothing_from_elsewhere(page, server, sample):
    page.goto(server.url)
    wait_for_status(page, "Ready")
    example = story(page).input_value()
    request = write(page, "F2")
    steer = [About("a storm at sea"), Tone("ominous", 0.6)]
    expected = sample(request["prompt"], steer=steer, seed=request["seed"], length=60)
    assert example.startswith("My grandmother's") and example.endswith(request["prompt"])
    expect(story(page)).to_have_value(example + as_shown(expected.text))
    fetched = page.evaluate("performance.getEntriesByType('resource').map((entry) => entry.name)")
    assert fetched and all(url.startswith(server.url) for url in fetched)


def test_tints_follow_the_pushes_and_stay_on_their_words(page, begin, sample, tiny_model):
    begin("The", goals=[{"field": "about", "text": "a war", "weight": 2}], length=30)
    write(page)
    expected = sample("The", steer=About("a war", 2), length=30)
    words = [as_shown(tiny_model.tokenizer.decode([token])).strip() for token in expected.token_ids]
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


@pytest.mark.parametrize(
    ("cursor", "before", "after"),
    [(5, "The army", " went. A star"), (15, "The army went. ", " A star")],
    ids=["inside a word", "after a space"],
)
def test_a_passage_goes_in_at_the_cursor_and_can_be_retried_and_undone(
    page, begin, passage, cursor, before, after
):
    begin("The army went. A star")
    put_cursor(page, cursor)
    write(page)
    first = before + passage(before) + after
    expect(story(page)).to_have_value(first)
    seed = write(page, "Alt+Enter")["seed"]
    second = story(page).input_value()
    assert seed != BRIEF["seed"] and second.startswith(before + passage(before, seed=seed))
    assert second.count("A star") == 1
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


def test_a_passage_regrows_from_another_token_and_leaves_the_rest(page, begin, passage):
    begin("The \nIt was a day.")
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
    expect(story(page)).to_have_value(prompt + passage(prompt) + "\nIt was a day.")


def test_the_copied_command_goes_through_a_shell_and_writes_the_same_passage(
    page, begin, tiny_model, monkeypatch, capsys, tmp_path
):
    text = '-It\'s "$(touch a)"\n`touch b` \\ !! 🐉'
    begin(text, length=24)
    page.get_by_role("button", name="Add a subject").click()
    page.keyboard.type("-3:10; a'b")
    page.get_by_role("slider").fill("-0.5")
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
    monkeypatch.setattr("gpt_keras.formats.pretrained.load_tokenizer", lambda _: tiny_model.tokenizer)
    generate([*flags, "--json"])
    assert story(page).input_value() == text + as_shown(json.loads(capsys.readouterr().out)["text"])


def test_a_long_story_is_sent_from_a_beginning_that_seldom_moves(page, begin):
    text = " ".join(f"Day {n} came." for n in range(2000))
    begin("")
    prompts = page.evaluate(
        """async (text) => {
          const { requestFor, DEFAULT_SETTINGS } = await import("./request.js");
          const upTo = (end) => requestFor(DEFAULT_SETTINGS, text.slice(0, end), 1, { context: 1024 }).prompt;
          return Array.from({ length: 20 }, (_, n) => upTo(text.length - 200 * n));
        }""",
        text,
    )
    for n, prompt in enumerate(prompts):
        assert text[: len(text) - 200 * n].endswith(prompt)
        assert prompt.startswith("Day") and 2000 < len(prompt) < 3600
    assert len({prompt[:10] for prompt in prompts}) <= 5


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
    assert [slider.input_value() for slider in page.get_by_role("slider").all()] == [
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
    assert (now["title"], now["text"], now["settings"]) == (old["title"], old["text"] + "!", old["settings"])
    assert page.evaluate("localStorage['gpt-keras/story/later']") == later


def test_files_open_as_new_stories_and_save_as_utf8(page, begin):
    def choose(name, content):
        page.locator("#file").set_input_files({"name": name, "mimeType": "text/plain", "buffer": content})

    begin("The first.")
    text = "Zoë said: “the café is closed” – and left.\n\nThe end."
    for encoding in ("utf-16", "cp1252"):
        choose(f"{encoding}.txt", text.replace("\n", "\r\n").encode(encoding))
        expect(page.get_by_label("Title")).to_have_value(encoding)
        expect(story(page)).to_have_value(text)
    choose("picture.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0")
    expect(page.get_by_role("alert")).to_contain_text("picture.png is not text")
    with page.expect_download() as download:
        page.keyboard.press("Control+s")
    assert download.value.suggested_filename == "cp1252.txt"
    assert download.value.path().read_bytes() == text.encode()

    page.get_by_role("button", name="Stories").click()
    page.once("dialog", lambda question: question.accept())
    page.get_by_role("button", name="Delete utf-16").click()
    expect(page.locator("#story-list .name")).to_have_text(["cp1252", "Zoë's war"])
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


def test_loading_a_key_a_lost_connection_and_a_restart_lose_no_text(page, start_server, passage):
    first = start_server(held=True, api_key="right")
    page.goto(first.url)
    wait_for_status(page, "You can type in the meantime")
    story(page).fill("The")
    while page.get_by_role("button", name="Remove").count():
        page.get_by_role("button", name="Remove").first.click()
    page.get_by_text("Decoder").click()
    page.get_by_label("Length").fill("12")
    page.get_by_label("Seed").fill("5")
    first.release()
    for key, said in [("wrong", "started with"), ("right", "not accepted")]:
        expect(page.get_by_role("dialog")).to_contain_text(said)
        page.get_by_label("API key", exact=True).fill(key)
        page.keyboard.press("Enter")
    wait_for_status(page, "Ready")
    write(page)

    first.stop()
    page.keyboard.press("Alt+Enter")
    expect(page.get_by_role("alert")).to_contain_text("not answering")
    page.keyboard.type(" More")
    start_server(port=first.port)
    wait_for_status(page, "Ready")
    expect(page.get_by_role("alert")).to_be_empty()
    page.reload()
    expect(story(page)).to_have_value(f"The{passage('The')} More")


def test_a_stream_that_breaks_off_keeps_what_came(page, begin, passage):
    def cut_short(route):
        route.fulfill(body=b"\n\n".join(route.fetch().body().split(b"\n\n")[:3]) + b'\n\ndata: {"cho')

    begin("The")
    page.route("**/v1/completions", cut_short, times=1)
    page.keyboard.press("F2")
    expect(page.get_by_role("alert")).to_contain_text("cut short: the connection was lost")
    kept = story(page).input_value()
    assert kept != "The" and f"The{passage('The')}".startswith(kept)


def test_tab_leaves_the_story_and_a_phone_in_the_dark_has_everything_in_view(page, begin):
    begin("A" * 200)
    page.keyboard.press("Tab")
    expect(page.locator("#write")).to_be_focused()
    background = "getComputedStyle(document.body).backgroundColor"
    light, desktop = page.evaluate(background), page.viewport_size
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 360, "height": 640})
    assert page.evaluate(background) != light
    for name in ("write", "three", "compare", "retry", "undo", "redo", "show-stories", "show-panel"):
        expect(page.locator(f"#{name}")).to_be_in_viewport(ratio=0.99)
    assert story(page).evaluate("(area) => area.scrollHeight <= area.clientHeight && area.offsetWidth < 360")
    page.get_by_role("button", name="Steering").click()
    expect(page.get_by_label("Banned")).to_be_in_viewport(ratio=0.99)
    page.set_viewport_size(desktop)
