"""The page's lists and dialogs, under a finger, beside busy cameras and over a slow link."""

import re
import signal
import time
from contextlib import closing
from datetime import datetime

import numpy as np
import pytest
from playwright.sync_api import expect

from browsers import PHONE, fits
from pgc_models import demo
from pgc_runtime.outputs.archive import Archive
from pgc_runtime.outputs.stills import Caption, Still, as_jpeg
from servers import Serve, wait_for

LONG = "a delivery van and its driver, waiting at the far gate beside the bins, number 12"
CORNER = 0.8, 0.1, 0.2, 0.2
NOON, PAST_EVENTS = datetime(2025, 3, 1, 12).timestamp(), 2100  # one a minute


@pytest.fixture(scope="module")
def run(demo_bundle, film, tmp_path_factory):
    """Serve two cameras that each raise an event a second, and a quiet one with a long past."""
    folder = tmp_path_factory.mktemp("busy")
    sources = {"door": demo.VIDEO, "yard": demo.VIDEO, "shed": film("1")}
    cameras = "".join(f'[cameras.{x}]\nsource = "{y}"\n' for x, y in sources.items())
    (folder / "site.toml").write_text(
        f'bundle = "{demo_bundle}"\nthreads = 1\npreview = 0\n{cameras}'
    )
    picture, ones = as_jpeg(np.full((540, 960, 3), 99, np.uint8)), np.ones((1, 8), np.float32)
    with closing(Archive(folder / "site-state/history.sqlite", 1e9)) as archive:
        archive._database.execute("PRAGMA synchronous = OFF")
        for index in range(PAST_EVENTS):
            label, start = LONG if index % 100 == 0 else "a dog", NOON + 60 * index
            caption = Caption(str(index), "shed", start, [(label, 1)], CORNER, 16 / 9, False)
            archive.start_event(Still(caption, picture, None, {"fused": ones}, ones[0]), label, 0.9)
            archive.end_event(str(index), label, 0.9, 149)
    with Serve(folder / "site.toml") as run:
        wait_for(lambda: len(run.lines) > 12)
        yield run


def places(page):
    return page.locator(".item").evaluate_all(
        "cards => cards.map(x => [x.item.number, JSON.stringify(x.getBoundingClientRect())])"
    )


def double_tap(page, control, between=lambda: None):
    """The touches are 150 ms apart by the screen's clock, however late the page hears of them."""
    control.scroll_into_view_if_needed()
    box, session = control.bounding_box(), page.context.new_cdp_session(page)
    point = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}

    def tap(timestamp):
        for kind, points in ("touchStart", [point]), ("touchEnd", []):
            touch = {"type": kind, "touchPoints": points, "timestamp": timestamp}
            session.send("Input.dispatchTouchEvent", touch)

    tap(start := time.time())
    between()
    tap(start + 0.15)


def slow_down(page):
    link = {"offline": False, "latency": 300, "downloadThroughput": 1e5, "uploadThroughput": 1e5}
    session = page.context.new_cdp_session(page)
    session.send("Network.enable")
    session.send("Network.emulateNetworkConditions", link)


def test_new_events_wait_behind_a_button_and_a_dialog_names_its_event(page, run, tmp_path):
    page.set_viewport_size(PHONE)
    page.goto(f"{run.address}#events")
    card, dialog = page.locator(".item").first, page.locator("#teach")
    expect(card).to_be_visible()
    before, label = places(page), card.locator("strong").inner_text()
    expect(page.locator("#fresh")).to_have_text(re.compile(r"Show ([3-9]|\d\d+) new"))
    expect(card).to_contain_text(re.compile(r"to \d.* s"))
    page.screenshot(path=tmp_path / "events.png")

    # The second tap falls on the dialog, where a button has been put under it.
    def put_a_label_under_the_finger():
        page.wait_for_function("() => document.querySelector('#teach').open")
        dialog.locator(".choices button").first.evaluate(
            "x => x.style.cssText = 'position: fixed; inset: 0; z-index: 1'"
        )

    double_tap(page, card.get_by_role("button", name="Teach"), put_a_label_under_the_finger)
    expect(dialog.locator("h2")).to_have_text(f"Event: {label}")
    expect(dialog).to_contain_text(card.locator(".words p").nth(1).inner_text())
    page.go_back()
    expect(dialog).to_be_hidden()
    assert page.url.endswith("#events")
    assert run.get("examples")["items"] == []
    expect(card.get_by_role("button", name="Teach")).to_be_focused()

    page.keyboard.press("Enter")
    page.get_by_label("Another label").fill(LONG)
    page.screenshot(path=tmp_path / "teach.png")
    page.keyboard.press("Enter")
    expect(card).to_contain_text(f"Corrected: {LONG}")
    assert places(page) == before
    page.get_by_role("button", name="Undo").tap()
    expect(card).not_to_contain_text("Corrected")
    page.locator("#fresh").tap()
    wait_for(lambda: places(page)[0][0] > before[0][0])
    page.go_back()  # a dialog that has closed leaves no step behind
    assert page.url == "about:blank"


def test_the_whole_past_can_be_reached_by_date_and_filters_outlast_a_reload(page, run, tmp_path):
    page.goto(f"{run.address}#events")
    cards = page.locator(".item")
    page.get_by_label("Camera", exact=True).select_option("shed")
    page.get_by_label("Go to a date").fill("2025-03-01")
    expect(cards.first).to_contain_text(re.compile(r"Mar 1, 2025, 11:59:00\sPM"))
    page.get_by_label("or a time").fill("12:30")
    page.reload()
    expect(cards.first).to_contain_text(re.compile(r"12:30:00\sPM.*to 12:32:29\sPM.*2 min 29 s"))
    expect(page.get_by_label("Camera", exact=True)).to_have_value("shed")
    expect(page.locator("#fresh")).to_have_text("Show 999+ later")

    # A slow phone hears of the second tap long after it has put a picture under the finger.
    def be_slow_to_draw():
        expect(cards).to_have_count(31)
        page.wait_for_timeout(1000)

    double_tap(page, page.get_by_role("button", name="Show more"), be_slow_to_draw)
    expect(cards).to_have_count(31)
    expect(page.locator("#more")).to_be_hidden()
    expect(cards.nth(24).get_by_role("button").first).to_be_focused()
    page.screenshot(path=tmp_path / "desktop.png")

    page.set_viewport_size(PHONE)
    title = cards.last.locator("strong")
    assert title.inner_text() == LONG
    assert title.evaluate("x => x.scrollHeight <= x.clientHeight")
    assert fits(page)
    small = cards.last.get_by_role("button", name="Enlarge")
    view, zone = (small.locator(x).bounding_box() for x in (".view", ".crop"))
    assert zone["width"] == pytest.approx(view["width"] / 2, abs=1)
    assert zone["x"] + zone["width"] == pytest.approx(view["x"] + view["width"], abs=1)
    small.tap()
    expect(small.locator("img")).to_have_js_property("naturalWidth", 400)
    expect(page.locator("#large img")).to_have_js_property("naturalWidth", 960)
    assert page.locator("#large img").bounding_box()["width"] > 0.95 * PHONE["width"]
    page.screenshot(path=tmp_path / "large.png")
    page.go_back()

    page.get_by_label("Go to a date").fill("2025-02-28")
    expect(page.locator("#list-empty")).to_have_text("Nothing matches these filters.")
    page.get_by_role("button", name="Clear").tap()
    expect(cards).to_have_count(24)


def test_no_tick_is_dropped_and_no_neighbour_removed_over_a_slow_link(page, run, tmp_path):
    for event in run.get("events", feed="door", count=3)["items"]:
        run.post("teach", id=event["caption"]["id"], label=event["label"])
    page.set_viewport_size(PHONE)
    page.goto(f"{run.address}#examples?feed=door")
    slow_down(page)
    cards = page.locator(".item")
    expect(cards).to_have_count(3)
    before, remove = places(page), cards.first.get_by_role("button", name="Remove")
    double_tap(page, remove)
    expect(cards.first).to_have_class(re.compile("gone"))
    expect(page.locator("#toast")).to_contain_text("Removed")
    double_tap(page, remove)
    expect(remove).to_be_focused()
    page.screenshot(path=tmp_path / "removed.png")
    assert places(page) == before

    page.get_by_role("link", name="Cameras").tap()
    page.get_by_text("Details").first.tap()
    page.get_by_role("button", name="Choose events").first.tap()
    for label in "12342":
        page.locator("#watch").get_by_label(label, exact=True).tap()
    expect(page.locator("#watch .progress")).to_have_text("Saved: “2” raises events.")
    page.screenshot(path=tmp_path / "ticks.png")
    assert run.get("labels", feed="door")["watched"] == list("0256789")
    assert len(run.get("examples", feed="door")["items"]) == 2


def test_the_badge_counts_the_unsure_frames_that_are_left(page, run, tmp_path):
    wait_for(lambda: len(run.get("doubts")["items"]) > 1)
    page.goto(f"{run.address}#doubts")
    cards, badge = page.locator(".item"), page.locator("#doubt-count")
    expect(cards.first).to_be_visible()
    expect(badge).to_have_text(str(count := cards.count()))
    cards.first.get_by_role("button", name="Teach").click()
    page.locator("#teach .choices button").first.press("Enter")
    expect(cards.first).to_contain_text("Taught")
    expect(badge).to_have_text(str(count - 1))
    page.screenshot(path=tmp_path / "unsure.png")


def test_no_event_is_said_to_last_while_pgc_is_silent(page, run):
    page.goto(f"{run.address}#events?feed=shed")
    expect(now := page.get_by_text("Now", exact=True)).to_be_visible()
    run.process.send_signal(signal.SIGSTOP)
    try:
        expect(now).to_be_hidden()
    finally:
        run.process.send_signal(signal.SIGCONT)


def test_durations_keep_two_units(page, run):
    page.goto(run.address)
    words = {0.42: "0.4 s", 9.96: "10 s", 59.6: "1 min", 3725: "1 h 2 min", 180_000: "2 d 2 h"}
    assert page.evaluate("x => x.map(duration)", list(words)) == list(words.values())
