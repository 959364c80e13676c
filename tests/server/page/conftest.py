"""The page in Chromium, against a real server. The library says what each passage should be."""

import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from decoding import generate_samples
from tests.server.page.browser import BRIEF, STORED, as_shown, store, wait_for_status

BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)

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

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def context():
    if not BROWSER:
        pytest.skip("the page's tests need chromium, which is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=BROWSER, args=["--disable-gpu", "--disable-quic"]
        )
        context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
        context.add_init_script(HOLD_STREAMS)
        # This keeps interception on. If a test's route had to turn it on, a quick request could slip past.
        context.route("**/never-asked-for", lambda route: route.abort())
        yield context
        browser.close()


@pytest.fixture(scope="module")
def tab(context):
    """A file's tests share it, since a new one takes as long as a test. It is given with its faults."""
    page, faults = context.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
    return page, faults


@pytest.fixture
def page(tab, server):
    """The tab, with nothing stored. An uncaught error or a breach of the security policy fails the test."""
    page, faults = tab
    faults.clear()
    page.unroute_all(behavior="ignoreErrors")
    page.set_viewport_size({"width": 1280, "height": 720})
    page.emulate_media(color_scheme="light")
    page.goto(f"{server.url}/health")
    page.evaluate("localStorage.clear(), sessionStorage.clear()")
    yield page
    assert not faults


@pytest.fixture
def begin(page, server):
    """Open the page on a stored story with this text."""

    def begin(text, **settings):
        store(
            page,
            "a",
            json.dumps(json.loads(STORED) | {"text": text, "settings": BRIEF | {"care": 1} | settings}),
        )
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
