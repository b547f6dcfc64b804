"""The report in a real browser."""

import shutil
import time

import pytest
from playwright.sync_api import sync_playwright

from rungwise.cli.html_report.page import render
from tests.unit.cli.helpers import MARKUP, hostile_manifest, save_run


def test_the_report_works_offline_and_hostile_names_stay_text(tmp_path):
    programs = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    chromium = next(filter(None, programs), None) or pytest.fail("chromium is missing: run `make tools`")
    results = save_run(tmp_path, hostile_manifest(), failing={4})
    file = tmp_path / "report.html"
    file.write_text(render(results, time.time()), encoding="utf-8")
    troubles, requests = [], []

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--host-resolver-rules=MAP * ~NOTFOUND"])
        page = browser.new_page(offline=True)
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda trouble: troubles.append(trouble))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(file.as_uri())

        assert page.locator("#curves h2").inner_text() == f"Learning curves: {MARKUP}"
        assert MARKUP in page.locator("#failures pre").text_content()
        assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)
        shapes = {"curves path": 29, "curves .rung": 2, "best circle": 29, "parallel path": 29, "timeline rect": 30}
        assert {name: page.locator(f"#{name}").count() for name in shapes} == shapes
        assert page.locator("#importance .name").first.text_content() == "x"
        assert page.locator("#curves path.best").bounding_box()["width"] > 300

        page.locator("#trials tbody tr").first.hover()
        assert page.locator("#parallel .lit").get_attribute("data-trial") == str(results.trial("best").index)
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        browser.close()

    assert troubles == []
    assert requests == [file.as_uri()]
