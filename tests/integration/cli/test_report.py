"""The page's views, in the offline report and a real browser."""

import time

import pytest
from playwright.sync_api import expect

from rungwise.ui.page import offline_page
from tests.browser import column, open_page, open_tab, traces
from tests.unit.cli.helpers import FORMULA, MARKUP, hostile_manifest, manifest, save_run

TABS = ("Parameters", "Result", "Time", "Curves")


def report_of(results, folder):
    (file := folder / "report.html").write_text(offline_page(results, time.time()), encoding="utf-8")
    return file.as_uri()


def test_it_works_offline_and_hostile_names_stay_text(browser, tmp_path):
    results = save_run(tmp_path, hostile_manifest(), failing={4})
    with open_page(browser, report_of(results, tmp_path), offline=True) as page:
        drawn = traces(page, "curves")
        assert drawn["Best"]["y"][:-1] == [value for _, value in results.trial("best").status.points()]
        assert drawn["Cut-off"]["x"] == [1, 3]
        expect(page.locator("#chart-curves .ytitle")).to_contain_text(MARKUP[:30])
        for tab in TABS:
            open_tab(page, tab)
            assert page.locator("img, main script").count() == 0
        assert any(cell.startswith(r"\u001b]0;title\u0007") for cell in column(page, "text"))
        page.get_by_label("Metric").select_option(FORMULA)
        expect(page.locator("#chart-curves .ytitle")).to_have_text(FORMULA)

        page.get_by_role("link", name="4", exact=True).click()
        expect(page.get_by_role("log")).to_contain_text(MARKUP)
        expect(page.get_by_text(f"Exited with code 1: {MARKUP}")).to_be_visible()
        assert page.locator("main button").count() == 0


def test_filters_brushes_order_and_zoom_live_in_the_address(browser, tmp_path):
    results = save_run(tmp_path, manifest())
    with open_page(browser, report_of(results, tmp_path)) as page:
        page.get_by_label("Filter").fill("pruned x > 0.5")
        kept = [each for each in results.trials if each.status.phase == "Pruned" and each.spec.params["x"] > 0.5]
        expect(page.get_by_text(f"{len(kept)} of 30 trials")).to_be_visible()
        page.get_by_label("Filter").fill("")
        page.get_by_role("button", name="x", exact=True).click()
        page.get_by_role("button", name="x", exact=False).and_(page.locator("[aria-sort] *")).click()
        expect(page.locator("[aria-sort=descending]")).to_have_text("x")

        open_tab(page, "Parameters")
        assert page.get_by_role("region", name="Importance").locator("td").first.text_content() == "x"
        area = page.locator("#chart-parallel .nsewdrag").bounding_box()
        axis = area["x"] + area["width"] * 0.15 / 2.55
        page.mouse.move(axis, area["y"] + area["height"] / 2)
        page.mouse.down()
        page.mouse.move(axis + 2, area["y"] + area["height"] - 2, steps=4)
        page.mouse.up()
        expect(page.get_by_role("button", name="Remove the brush on x")).to_be_visible()
        lower = sorted((each.spec.params["x"] for each in results.trials if each.spec.params["x"] < 0.5), reverse=True)
        assert [float(cell) for cell in column(page, "x")] == pytest.approx(lower, rel=1e-3)

        open_tab(page, "Curves")
        area = page.locator("#chart-curves .nsewdrag").bounding_box()
        page.mouse.move(area["x"] + 100, area["y"] + 60)
        page.mouse.down()
        page.mouse.move(area["x"] + 300, area["y"] + 200, steps=4)
        page.mouse.up()
        expect(page.get_by_role("button", name="Reset zoom")).to_be_visible()
        shared, steps = page.url, "document.getElementById('chart-curves').layout.xaxis.range"
        zoomed = page.evaluate(steps)

    with open_page(browser, shared) as page:
        traces(page, "curves")
        assert page.evaluate(steps) == pytest.approx(zoomed)
        assert [float(cell) for cell in column(page, "x")] == pytest.approx(lower, rel=1e-3)
        page.get_by_role("button", name="Reset zoom").click()
        page.wait_for_function(f"() => {steps}[0] < 1")


def test_it_works_by_keyboard_in_the_dark_and_in_a_narrow_window(browser, tmp_path):
    address = report_of(save_run(tmp_path, manifest()), tmp_path)
    with open_page(browser, address, color_scheme="dark", viewport={"width": 380, "height": 700}) as page:

        def press(key, on):
            for _ in range(60):
                page.keyboard.press("Tab")
                if on.evaluate("element => element === document.activeElement"):
                    return page.keyboard.press(key)
            raise AssertionError("Tab never gets there")

        for tab in TABS:
            open_tab(page, tab)
            assert page.evaluate("document.documentElement.scrollWidth") <= 380
        traces(page, "curves")
        assert page.evaluate("document.getElementById('chart-curves').layout.paper_bgcolor") == "#1d2129"
        first, second = column(page, "Trial")[:2]
        for index in first, second:
            press("Space", page.get_by_label(f"Compare trial {index}", exact=True))
        press("Enter", page.get_by_role("link", name="Compare the ticked trials"))
        assert set(traces(page, "first")) == {f"Trial {first}", f"Trial {second}"}
        press("Enter", page.get_by_role("link", name=f"Trial {second}"))
        expect(page.get_by_role("heading", level=1)).to_have_text(f"Trial {second}")


@pytest.mark.parametrize(
    ("trials", "size"), [(0, 1), (1, 1), (12, 0), (12, -1.7e308), (12, 5e-324), (12, float("nan"))]
)
def test_any_values_can_be_drawn(browser, tmp_path, trials, size):
    results = save_run(tmp_path, manifest(), lambda params, step: size * (1 if step % 2 else -1), trials=trials)
    with open_page(browser, report_of(results, tmp_path) + "#brush=[1&zoom=7&page=x&sort=no&x=no") as page:
        for tab in TABS:
            open_tab(page, tab)
            expect(page.locator(".chart:not(.js-plotly-plot)")).to_have_count(0)
        expect(page.get_by_text("No trial has started")).to_have_count(0 if trials else 1)
