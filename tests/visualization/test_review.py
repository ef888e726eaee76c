"""The review page in headless Chromium."""

import json

import pytest
import torch

from tests.video.builders import make_event
from tests.visualization.browser import CHROMIUM, launch_browser
from textcrf_torch.video import read_events, write_events
from textcrf_torch.video.thumbnails import encode_thumbnail

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")

THUMBNAIL = encode_thumbnail(torch.zeros(3, 48, 200, dtype=torch.uint8))
EVENTS = [
    make_event(0, 9, "NEWS", "graphic", top=10, clock_offset=1.5),
    make_event(1, 2, "Helo there", top=276, clock_offset=1.5)._replace(confidence=0.6),
    make_event(1, 2, "second row", clock_offset=1.5),
    make_event(3, 4, "xx", legible=False, clock_offset=1.5)._replace(confidence=0.2),
    make_event(3700, 3701.25, "Last words", clock_offset=1.5),
]


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with launch_browser(tmp_path_factory.mktemp("chromium")) as browser:
        yield browser


@pytest.fixture
def open_events(browser, tmp_path):
    def open_page(events, source="clip.mp4"):
        write_events(tmp_path / "page.html", [event._replace(thumbnail=THUMBNAIL) for event in events], source=source)
        browser.open_page(tmp_path / "page.html")

    yield open_page
    assert not [event for event in browser.events if event["method"] == "Runtime.exceptionThrown"]


def get_visible_texts(browser):
    return browser.evaluate_script("[...document.querySelectorAll('tbody [name=text]')].map(input => input.value)")


def select_option(browser, selector, value):
    browser.evaluate_script(
        f"{{const select = document.querySelector({selector!r}); select.value = {value!r};"
        "select.dispatchEvent(new Event('input', {bubbles: true}))}"
    )


def download_srt(browser):
    browser.evaluate_script("document.getElementById('download-srt').focus()")
    browser.send_key("Enter")
    return browser.wait_for_download().read_text("utf-8")


def format_srt(events, directory):
    write_events(directory / "expected.srt", events)
    return (directory / "expected.srt").read_text("utf-8")


def test_keyboard_edits_reach_both_downloads(browser, open_events, tmp_path):
    open_events(EVENTS)
    assert browser.evaluate_script("[...document.images].map(image => image.naturalWidth)") == [200] * 5
    assert download_srt(browser) == format_srt(EVENTS, tmp_path)
    for key in ("Escape", "Enter", "ArrowDown"):
        browser.send_key(key)
    browser.replace_text("Hello there")
    browser.send_key("Enter")
    browser.send_key("Enter")
    browser.replace_text("Übersee")
    browser.send_key("Tab")
    browser.replace_text("2,5")
    browser.send_key("s", control=True)
    expected = list(EVENTS)
    expected[1] = EVENTS[1]._replace(text="Hello there", confidence=1)
    expected[3] = EVENTS[3]._replace(text="Übersee", confidence=1, legible=True, start=2.5)
    assert read_events(browser.wait_for_download(), "clip.mp4") == expected
    assert download_srt(browser) == format_srt(expected, tmp_path)
    assert "00:00:04,000 --> 00:00:05,500\nÜbersee" in format_srt(expected, tmp_path)


def test_changed_kinds_and_times_regroup_cues(browser, open_events, tmp_path):
    open_events(EVENTS)
    select_option(browser, "tbody [name=kind]", "subtitle")
    select_option(browser, "tbody tr:nth-child(3) [name=end]", "2.9")
    expected = [EVENTS[0]._replace(kind="subtitle"), EVENTS[1], EVENTS[2]._replace(end=2.9), *EVENTS[3:]]
    assert download_srt(browser) == format_srt(expected, tmp_path)


def test_an_invalid_time_keeps_the_focus_until_it_is_corrected(browser, open_events):
    open_events(EVENTS)
    get_focused_row = "document.activeElement.closest('tr').sectionRowIndex"
    for key in ("Escape", "Enter", "Tab"):
        browser.send_key(key)
    for start, expected_row in (("10", 0), ("8", 1)):
        browser.replace_text(start)
        browser.send_key("Enter")
        assert browser.evaluate_script(get_focused_row) == expected_row


def test_search_kind_filter_and_confidence_order(browser, open_events):
    open_events(EVENTS)
    browser.evaluate_script("document.getElementById('uncertain-first').click()")
    assert get_visible_texts(browser) == ["xx", "Helo there", "NEWS", "second row", "Last words"]
    browser.send_key("Escape")
    browser.replace_text("W")
    assert get_visible_texts(browser) == ["NEWS", "second row", "Last words"]
    select_option(browser, "#kind", "graphic")
    assert get_visible_texts(browser) == ["NEWS"]


def test_recognized_text_stays_text_and_nothing_is_requested(browser, open_events, tmp_path):
    texts = ["</script><script>document.title = 'x'</script>", '"><img src=missing.png> <!--', "$data {\\an8} &lt; & $"]
    events = [make_event(index, index + 1, text) for index, text in enumerate(texts)]
    open_events(events, source="<b>clip</b>.mp4")
    assert get_visible_texts(browser) == texts
    assert browser.evaluate_script("[document.title, document.scripts.length]") == ["<b>clip</b>.mp4", 2]
    assert download_srt(browser) == format_srt(events, tmp_path)
    urls = [
        event["params"]["request"]["url"] for event in browser.events if event["method"] == "Network.requestWillBeSent"
    ]
    assert [url for url in urls if not url.startswith(("data:", "blob:"))] == [(tmp_path / "page.html").as_uri()]


def test_5000_events_keep_the_document_small(browser, open_events):
    open_events([make_event(index, index + 1, f"Line {index}") for index in range(5000)])
    assert browser.evaluate_script("document.querySelectorAll('*').length") < 2500
    browser.evaluate_script("document.querySelector('tbody tr:last-child [name=text]').focus()")
    browser.send_key("ArrowDown")
    assert browser.evaluate_script("document.activeElement.value") == "Line 100"
    browser.send_key("Escape")
    browser.replace_text("line 4999")
    assert get_visible_texts(browser) == ["Line 4999"]
    browser.send_key("s", control=True)
    lines = browser.wait_for_download().read_text("utf-8").splitlines()
    assert [json.loads(line)["start"] for line in lines] == list(range(5000))
