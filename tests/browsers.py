"""Fixtures and helpers for the tests that use a real browser."""

import pytest
from playwright.sync_api import expect, sync_playwright

from servers import program

PHONE, DESKTOP = {"width": 360, "height": 640}, {"width": 1200, "height": 750}
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    flags = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield (
            opened := playwright.chromium.launch(executable_path=program("chromium"), args=flags)
        )
        opened.close()


@pytest.fixture
def page(browser):
    """It fails on an error in a script, and on a request to anywhere else."""
    page, faults = browser.new_page(viewport=DESKTOP, has_touch=True), []
    page.on("pageerror", faults.append)
    own = ("http://127.0.0.1:", "blob:", "data:")
    page.on("request", lambda x: x.url.startswith(own) or faults.append(x.url))
    yield page
    page.close()
    assert faults == []


def tab_to(page, name):
    """Press Tab until the focus is on a control with this name or text."""
    words = "(x => x.ariaLabel ?? (x.labels?.[0] ?? x).innerText)(document.activeElement).trim()"
    for _ in range(60):
        page.keyboard.press("Tab")
        if page.evaluate(words).startswith(name) and not page.locator("body:focus").count():
            return
    raise AssertionError(f"no Tab reaches {name}")


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
