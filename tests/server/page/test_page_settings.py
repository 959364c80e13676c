"""The panel, and the page on small screens and in the dark."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.server.page.browser import (
    MARKUP,
    alerts,
    answer_with,
    story,
    wait_for_status,
    write,
)


def test_tab_leaves_the_story_and_a_phone_in_the_dark_has_everything_in_view(page, begin):
    begin("A" * 200)
    page.keyboard.press("Tab")
    expect(page.locator("#write")).to_be_focused()
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 360, "height": 640})
    assert page.evaluate(background) != light
    for name in ("write", "three", "compare", "retry", "undo", "redo", "show-stories", "show-panel"):
        expect(page.locator(f"#{name}")).to_be_in_viewport(ratio=0.99)
    assert story(page).evaluate("(area) => area.scrollHeight <= area.clientHeight && area.offsetWidth < 360")
    page.get_by_role("button", name="Steering").click()
    expect(page.get_by_label("Banned")).to_be_in_viewport(ratio=0.99)


def test_a_phone_on_its_side_shows_the_story_beside_the_continuations(page, begin):
    page.set_viewport_size({"width": 740, "height": 320})
    begin("The army went. " * 50)
    answer_with(page, *[" It rained."] * 3)
    page.keyboard.press("F4")
    wait_for_status(page, "Pick one, or")
    box = page.locator("#scroller").bounding_box()
    assert box["height"] > 220 and box["width"] > 370
    for part in (page.locator(".card").first, page.locator("#write"), page.locator("#redo")):
        expect(part).to_be_in_viewport(ratio=0.99)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_legend_and_the_hints_have_a_contrast_of_4_5(page, begin, scheme):
    def colour(selector, name):
        css = page.locator(selector).first.evaluate(f"(element) => getComputedStyle(element).{name}")
        *rgb, alpha = [*map(float, re.findall(r"[\d.]+", css)), 1][:4]
        return np.array(rgb) / 255, alpha

    def luminance(rgb):
        return np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4) @ [
            0.2126,
            0.7152,
            0.0722,
        ]

    page.emulate_media(color_scheme=scheme)
    begin("The")
    panel, _ = colour("#panel", "backgroundColor")
    for selector in ("#panel .up", "#panel .down", "#panel p.hint", "#panel .link"):
        (ink, _), (tint, alpha) = colour(selector, "color"), colour(selector, "backgroundColor")
        dark, light = sorted(map(luminance, (ink, alpha * tint + (1 - alpha) * panel)))
        assert (light + 0.05) / (dark + 0.05) >= 4.5, selector


def test_each_phrase_is_shown_as_it_is_read(page, begin):
    begin("The")
    page.get_by_label("Required").fill(f'1,000 crowns, 3,4; "yes, sir"\n{MARKUP}')
    page.get_by_label("Banned").fill("gun knife blood")
    required = ["1,000 crowns", "3", "4", "yes, sir", MARKUP]
    expect(page.locator("#require-read li")).to_have_text(required)
    expect(page.locator("#ban-read li")).to_have_text(["gun knife blood"])
    answer_with(page, " end.")
    request = write(page)
    assert (request["require"], request["ban"]) == (required, ["gun knife blood"])


def test_bad_settings_are_refused_in_the_pages_words(page, begin):
    begin("The")
    page.get_by_text("Decoder").click()
    for label, value, said in [
        ("Seed", "-1", "the seed, under Decoder, must be a whole number from 0"),
        ("Length in tokens", "2.5", "the length, under Decoder, must be a whole number from 1 to 2,048"),
        ("Top-p", "0", "top-p, under Decoder"),
        ("Repetition penalty", "0", "the repetition penalty, under Decoder"),
        ("Banned", "x" * 101, "a banned phrase can have 100 characters"),
    ]:
        field = page.get_by_label(label, exact=True)
        good = field.input_value()
        field.fill(value)
        page.keyboard.press("F2")
        expect(alerts(page)).to_contain_text(f"Nothing was written: {said}")
        field.fill(good)
    expect(story(page)).to_have_value("The")
