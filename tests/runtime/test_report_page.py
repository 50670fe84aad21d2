"""The report in a real browser, with a hundred long labels."""

from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from pgc_runtime.evaluation import compare, metrics
from pgc_runtime.evaluation.corruptions import Corruption
from pgc_runtime.evaluation.evaluate import Evaluation, Settings
from pgc_runtime.evaluation.report import as_html
from servers import program

LABELS = [
    f"a <b>delivery</b> van & its driver, waiting at the {'far ' * 9}gate {x}" for x in range(100)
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
    assert page.evaluate("[innerWidth, document.documentElement.scrollWidth]") == [width, width]
    assert page.locator("b").count() == 0
    assert page.locator("code").inner_text().startswith("--method pgc --threshold 0.4")
    for scale in page.evaluate("[...document.images].map(x => x.width / x.naturalWidth)"):
        assert 0.8 < scale < 1.5

    matrix = page.locator(".matrix").first
    matrix.evaluate("x => { x.scrollIntoView(); x.scrollTo(1e6, 1e6) }")
    frame, cell = matrix.bounding_box(), matrix.locator("svg").bounding_box()
    for axis, along, size in ((".rows", "y", "height"), (".columns", "x", "width")):
        assert matrix.locator(f"{axis} li").all_text_contents() == LABELS
        # The end of the last name is in sight, and in line with the last cell.
        end = matrix.locator(f"{axis} li span").last.bounding_box()
        assert end[size] >= 12
        assert end[along] + end[size] == pytest.approx(cell[along] + cell[size], abs=1)
        for start, length in (("x", "width"), ("y", "height")):
            assert frame[start] <= end[start] <= frame[start] + frame[length] - end[length] + 1
