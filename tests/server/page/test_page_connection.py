"""A server that is loading, wants a key, stops, or freezes."""

from playwright.sync_api import expect

from tests.server.page.browser import (
    alerts,
    story,
    wait_for_status,
    write,
)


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
    page.get_by_label("Temperature").fill("1")
    page.get_by_label("Care").fill("1")
    first.release()
    expect(page.get_by_role("dialog")).to_contain_text("started with")
    page.keyboard.type("wrong\nrig")
    expect(page.get_by_role("dialog")).to_contain_text("not accepted")
    page.keyboard.type("ht\n")
    wait_for_status(page, "Ready")
    write(page)

    first.stop()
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


def test_a_passage_cut_by_a_restart_is_said_until_the_server_is_back(page, begin):
    begin("The")
    stopping = 'data: {"choices": [{"text": " end"}]}\n\ndata: {"error": {"message": "it is stopping"}}\n\n'
    page.route("**/v1/completions", lambda route: route.fulfill(body=stopping))
    page.evaluate("holdStreams(1)")
    page.keyboard.press("F2")
    wait_for_status(page, "Writing")
    page.route("**/health", lambda route: route.abort())
    page.evaluate("releaseStream()")
    expect(alerts(page)).to_contain_text("not answering")
    expect(alerts(page)).to_contain_text("cut short: it is stopping")
    page.unroute("**/health")
    wait_for_status(page, "Ready")
    expect(alerts(page)).to_be_empty()
    expect(story(page)).to_have_value("The end")


def test_a_frozen_server_is_noticed_and_so_is_its_thaw(page, begin):
    begin("The")
    page.evaluate("() => { window.timeout = AbortSignal.timeout.bind(AbortSignal) }")
    page.evaluate("() => { AbortSignal.timeout = (ms) => timeout(ms / 20) }")
    page.route("**/health", lambda route: None)
    expect(alerts(page)).to_contain_text("not answering")
    page.evaluate("() => { AbortSignal.timeout = timeout }")
    page.unroute_all(behavior="ignoreErrors")
    expect(alerts(page)).to_be_empty()
    write(page)
