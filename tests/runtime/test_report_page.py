"""The report in a real browser, with a hundred long labels."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from pgc_runtime.evaluation import compare, metrics, summary
from pgc_runtime.evaluation.corruptions import Corruption
from pgc_runtime.evaluation.evaluate import Evaluation, Settings
from pgc_runtime.evaluation.report import as_html, shortened
from servers import program

LABELS = [
    f"a <b>delivery</b> van & its driver, at gate {x}, seen from {'far ' * 9}away"
    for x in range(100)
]


def evaluation():
    rng = np.random.default_rng(0)
    targets, quiet = np.arange(300) % 100, [rng.random(400) / 2]
    answers = np.where(rng.random((2, 300)) < 0.7, targets, rng.integers(100, size=(2, 300)))
    runs = [compare.Replay(x, rng.random(300), {}, 1, 1, 300) for x in answers]
    methods = {}
    for name, run in zip(["source", "pgc"], runs, strict=True):
        figures = methods[name] = compare.method_figures(
            run, runs[0], compare.Stream([], targets, np.arange(300))
        )
        figures.suggested_alarm, figures.alarms = metrics.alarms(
            run.answers == targets, run.scores, quiet, 1
        )
        figures.suggested_hysteresis = 0.2
    data = Path("recordings" * 12)
    settings = Settings(data, data, None, None, "shuffled", 0, 1, Corruption(), data, 1, None, None)
    views = {"fused": compare.ViewFigures(300, 70, None, [])}
    return Evaluation(
        "0", settings, "", "fp32", LABELS, 300, 300, 400, methods, {}, views, [], [], None
    )


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.mark.parametrize("width", [360, 1280])
def test_every_label_is_legible_and_nothing_runs_off_the_screen(browser, tmp_path, width):
    (tmp_path / "report.html").write_text(as_html(evaluation()), encoding="utf-8")
    page = browser.new_page(viewport={"width": width, "height": 740}, is_mobile=width < 500)
    page.goto((tmp_path / "report.html").as_uri())
    page.screenshot(path=tmp_path / "report.png", full_page=True)
    assert page.evaluate("[innerWidth, document.documentElement.scrollWidth]") == [width, width]
    assert page.locator("b").count() == 0
    assert page.locator("code").inner_text().startswith("--method pgc --threshold 0.4")
    for scale in page.evaluate("[...document.images].map(x => x.width / x.naturalWidth)"):
        assert 0.8 < scale < 1.5

    matrix = page.locator(".matrix").first
    matrix.evaluate("x => { x.scrollIntoView(); x.scrollTo(1e6, 1e6) }")
    frame, cell = matrix.bounding_box(), matrix.locator("svg").bounding_box()
    for axis, along, size in ((".rows", "y", "height"), (".columns", "x", "width")):
        names = matrix.locator(f"{axis} li")
        assert names.evaluate_all("names => names.map(x => x.title)") == LABELS
        assert names.all_text_contents() == [f"…{x}…" for x in range(100)]
        # The end of the last name is in sight, and in line with the last cell.
        end = matrix.locator(f"{axis} li").last.locator("span").first.bounding_box()
        assert end[size] >= 12
        assert end[along] + end[size] == pytest.approx(cell[along] + cell[size], abs=1)
        for start, length in (("x", "width"), ("y", "height")):
            assert frame[start] <= end[start] <= frame[start] + frame[length] - end[length] + 1


def test_no_two_shortened_names_look_alike():
    rng = np.random.default_rng(0)
    assert shortened(["cat", "a dog"]) == [("cat", ""), ("a dog", "")]
    for separator in (" ", "_", ""):
        for _ in range(50):
            words = rng.choice(["northern", "gate", "van", "7"], (rng.integers(2, 30), 9))
            names = list({separator.join(["delivery", *x, "waiting"]) for x in words})
            looks = {(x[:4], y) if len(x + y) > 16 else x + y for x, y in shortened(names)}
            assert len(looks) == len(names)


def test_a_threshold_that_finds_nothing_is_not_offered_and_a_missing_one_is_explained():
    found = evaluation()
    assert not summary.alarm_note(found)
    for figures in found.methods.values():
        hits, scores = np.ones(9, bool), np.full(9, 0.6)
        figures.suggested_alarm, figures.alarms = metrics.alarms(hits, scores, [scores + 0.1], 1)
    assert "pgc finds nothing" in (report := as_html(found))
    assert "0.7001" not in report
    assert "--threshold" not in report

    for figures in found.methods.values():
        figures.suggested_alarm, figures.alarms = None, []
    assert "add --background" in as_html(replace(found, background_frames=0))
