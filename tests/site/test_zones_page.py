"""Zones, their states and what is unused, in a real browser at a phone's width."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from browsers import DESKTOP, PHONE, fits
from servers import Serve, wait_for
from sites import tables


def drag(page, start, end):
    """Move a finger between two points, in fractions of the picture that a zone is drawn on."""
    box, touch = page.locator("#draw .view").bounding_box(), page.context.new_cdp_session(page)
    points = np.linspace(start, end, 3) * (box["width"], box["height"]) + (box["x"], box["y"])
    for kind, (x, y) in zip(["touchStart", "touchMove", "touchMove"], points, strict=True):
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y}]})
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def edges(page):
    fields = (page.get_by_label(x, exact=True) for x in ("Left", "Top", "Width", "Height"))
    return pytest.approx([float(x.input_value()) for x in fields], abs=1)


def tap(within, name):
    within.get_by_role("button", name=name).tap()


def test_a_car_park_is_set_up_moved_renamed_and_taken_up_again(page, site_file, film, tmp_path):
    draw, states, toast = (page.locator(x) for x in ("#draw", "#states", "#toast"))
    rows, notices = page.locator(".feed"), page.locator(".notice:visible")
    page.set_viewport_size(PHONE)
    with Serve(site_file(f"preview = 0\n{tables(lot=film('12'))}")) as run:
        page.goto(run.address)
        tap(page, "Draw a zone")
        expect(draw).to_be_visible()
        drag(page, (0.3, 0.3), (0.6, 0.9))
        drag(page, (0.45, 0.6), (0.05, 0.2))  # it stops at the picture's corner
        assert edges(page) == [0, 0, 30, 60]
        drag(page, (0.31, 0.62), (0.51, 1.05))
        assert edges(page) == [0, 0, 50, 100]
        page.get_by_label("In this zone").select_option("states")
        typed = {"State 1": "taken", "State 2": "free", "Group": "lot", "Name": "space 1"}
        for label, text in typed.items():
            page.get_by_label(label).fill(text)
        page.screenshot(path=tmp_path / "draw.png")
        tap(draw, "Save")
        expect(states.locator(".verdict")).to_have_text("Show it “taken” and “free”.")
        expect(rows.last).to_contain_text("Not taught yet")
        tap(states, "It is “taken” now")
        expect(states.locator(".verdict")).to_have_text("Show it “free”.")
        page.screenshot(path=tmp_path / "states.png")
        tap(states, "Draw another")
        expect(page.get_by_label("Name")).to_have_value("space 2")
        tap(draw, "Save")
        expect(states.locator("h2")).to_contain_text("space 2")
        tap(states, "It is “free” now")
        expect(states.locator(".verdict")).to_contain_text("Too few examples")
        tap(states, "Close")
        expect(rows.locator(".name")).to_have_text([re.compile("."), "taken", "free"])
        page.screenshot(path=tmp_path / "phone.png", full_page=True)
        assert fits(page)

        rows.last.get_by_text("Details").tap()
        tap(rows.last, "Edit zone")
        page.get_by_label("Name").fill("by the wall")
        tap(draw, "Save")
        wait_for(
            lambda: ("by the wall", "free") in [(x.get("zone"), x["label"]) for x in run.lines]
        )
        tap(rows.last, "Edit zone")
        tap(draw, "Remove zone")
        expect(rows).to_have_count(2)
        tap(toast, "Undo")
        expect(rows.last).to_contain_text(re.compile("by the wall.*free", re.DOTALL))

        page.get_by_role("link", name="Examples").tap()
        tap(page.locator(".item").filter(has_text="taken"), "Remove")
        expect(toast).to_contain_text("Removed")
        tap(toast, "Undo")
        expect(toast).to_contain_text("is back")
        assert sorted(x["label"] for x in run.get("examples")["items"]) == ["free", "taken"]

    with Serve(site_file(f"preview = 0\nhop = 60\n{tables(yard=film('21'))}")) as run:
        page.goto(run.address)
        expect(notices).to_contain_text("The camera “lot”, with 2 drawn zones, is not in use")
        page.screenshot(path=tmp_path / "unused.png", full_page=True)
        assert fits(page)
        tap(notices.first, "Use it there")
        expect(rows).to_have_count(3)
        expect(notices).to_have_count(0)
        expect(rows.locator(".name")).to_have_count(3, timeout=20_000)  # before the hop is over
        wait_for(lambda: (run.get("now")["feeds"][0]["health"]["result_age"] or 0) > 3)
        assert page.locator(".badge").inner_text() == "Live"
        page.set_viewport_size(DESKTOP)
        page.screenshot(path=tmp_path / "desktop.png")


def test_a_zone_keeps_its_place_when_it_is_edited_with_its_camera_down(page, site_file):
    with Serve(site_file(f"preview = 0\n{tables(door='/dev/video99')}")) as run:
        region = [0.125, 0.25, 0.3333, 0.5]
        assert run.post("draw", feed="door", name="step", region=region) == {}
        page.goto(run.address)
        page.get_by_text("Details").last.click()
        page.get_by_role("button", name="Edit zone").click()
        page.get_by_label("Name").fill("mat")
        page.keyboard.press("Enter")
        expect(page.locator("h3").last).to_have_text("mat")
        assert run.get("now")["feeds"][1]["region"] == pytest.approx(region)


def test_a_card_gives_the_present_answer_and_dims_what_no_zone_watches(page, site_file, film):
    def with_an_earlier_event(route):
        now = route.fetch().json()
        now["feeds"][0]["active"] = ["7"]
        route.fulfill(json=now)

    text = f"preview = 0\n{tables(door=film('12'))}zones.edge.region = [0, 0, 0.1, 1]"
    with Serve(site_file(text)) as run:
        page.route("**/now?*", with_an_earlier_event)
        page.goto(run.address)
        expect(page.locator(".answer").first).to_have_text(re.compile(r"^[12][1-9]\d+%Event: 7$"))
        is_dimmed = """canvas => [0.05, 0.2, 0.5, 0.9].map(x =>
            canvas.getContext("2d").getImageData(x * canvas.width, 9, 1, 1).data[3] > 0)"""
        assert page.locator("canvas").evaluate(is_dimmed) == [False, True, False, True]
        page.unroute_all(behavior="ignoreErrors")
