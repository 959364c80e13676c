"""What the page's tests do in the browser."""

import json
import re
from pathlib import Path

from playwright.sync_api import expect

from decoding.terminal.display import printable

FIXTURES = Path(__file__).parents[2] / "fixtures"
STORED = (FIXTURES / "page-story-v1.json").read_text("utf-8")
BRIEF = {"length": 12, "seed": 5}
MARKUP = "<img src=x onerror=alert(1)>"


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


def put_cursor(page, start, end=None):
    select = "(area, range) => { area.focus(); area.setSelectionRange(...range) }"
    story(page).evaluate(select, [start, end or start])


def write(page, key="Control+Enter"):
    """Press the key, wait for the passage, and return the request that was made."""
    with page.expect_request("**/v1/completions") as sent:
        page.keyboard.press(key)
    wait_for_status(page, "Written")
    return sent.value.post_data_json


def alerts(page):
    return page.get_by_role("alert")


def choose_file(page, name, content, field="#file"):
    page.locator(field).set_input_files({"name": name, "mimeType": "text/plain", "buffer": content})


def answer_with(page, *texts, others=(" sun", " rain"), rejected=None):
    """In the server's place, stream these texts in turn, a word or a mark at a time. Gives the requests.

    The sentences that were `rejected` come with each full stop.
    """
    requests = []

    def event(token):
        top = {other: -2.0 for other in others} | {token: -1.0}
        logprobs = {"tokens": [token], "token_logprobs": [-1.0], "top_logprobs": [top], "pushes": [0]}
        losers = {"rejected": rejected} if token == "." and rejected is not None else {}
        return {"choices": [{"index": 0, "text": token, "logprobs": logprobs, **losers}]}

    def answer(route):
        text = texts[len(requests)]
        requests.append(route.request.post_data_json)
        events = [json.dumps(event(token)) for token in re.findall(r" ?\w+|\W", text)]
        route.fulfill(body="".join(f"data: {data}\n\n" for data in [*events, "[DONE]"]))

    page.route("**/v1/completions", answer, times=len(texts))
    return requests
