"""The web page in headless Chromium."""

import contextlib
import shutil
import time

import pytest
from playwright.sync_api import expect, sync_playwright

from rungwise.ui.page import offline_page

_ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"


@contextlib.contextmanager
def chromium():
    programs = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    found = next(filter(None, programs), None) or pytest.fail("chromium is missing: run `make tools`")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, args=[_ONLY_LOOPBACK])


@contextlib.contextmanager
def open_page(browser, address, **options):
    """A console error, an alert or a request to anywhere else fails the test, unless it leaves `page.troubles`."""
    with browser.new_context(**{"viewport": {"width": 1300, "height": 900}} | options) as context:
        page, own = context.new_page(), (address.split("?")[0].split("#")[0], "blob:", "data:")
        page.troubles = troubles = []
        page.on("console", lambda message: troubles.append(message.text))
        page.on("pageerror", lambda error: troubles.append(error.stack))
        page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith(own) or troubles.append(request.url))
        page.goto(address)
        try:
            yield page
        finally:
            assert not troubles, troubles


def expect_refusals(page, *causes):
    """Chromium itself logs each failed request."""
    page.troubles[:] = [each for each in page.troubles if not any(cause in each for cause in causes)]


def chart(page, name):
    """Charts of curves are named for their metric."""
    found = page.locator(f'[data-chart="{name}"]')
    found.locator(".main-svg").first.wait_for()
    return found


def traces(page, name):
    """What Plotly was given, by the name in the legend."""
    return {each["name"]: each for each in reversed(chart(page, name).evaluate("plot => plot.data"))}


def axis_range(page, name, side):
    return chart(page, name).evaluate(f"plot => plot.layout.{side}axis.range")


def drag(page, name, start, end):
    """Between two places in a chart, as shares of its width and height."""
    (plot := chart(page, name).locator(".nsewdrag")).scroll_into_view_if_needed()
    area = plot.bounding_box()
    for (x, y), act in ((start, page.mouse.down), (end, page.mouse.up)):
        page.mouse.move(area["x"] + x * area["width"], area["y"] + y * area["height"], steps=4)
        act()


def report_of(folder, *all_results):
    (file := folder / "report.html").write_text(offline_page(all_results, time.time()), encoding="utf-8")
    return file.as_uri()


def column(page, heading):
    """Of the table of trials."""
    table = page.get_by_role("region", name="Trials", exact=True)
    place = table.locator("th").all_text_contents().index(heading) + 1
    return table.locator(f"td:nth-child({place})").all_text_contents()


def open_tab(page, name):
    page.get_by_role("navigation", name="Views").get_by_role("link", name=name).click()
    page.locator(f"#tab-{name.lower()}").wait_for()
    expect(page.get_by_text("Loading…")).to_have_count(0)


def fill_in(page, opener, fields):
    page.get_by_role("button", name=opener).click()
    dialog = page.get_by_role("dialog")
    for label, value in fields.items():
        dialog.get_by_label(label, exact=True).fill(value)
    return dialog


def submit(page, opener, verb, fields=None):
    dialog = fill_in(page, opener, fields or {})
    dialog.get_by_role("button", name=verb, exact=True).click()
    expect(dialog).to_have_count(0)
