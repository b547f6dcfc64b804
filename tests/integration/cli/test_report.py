"""The page's views, in the offline report and a real browser."""

import pytest
from playwright.sync_api import expect

from tests.browser import axis_range, chart, column, drag, open_page, open_tab, report_of, traces
from tests.integration.client.stand_in import eventually
from tests.unit.cli.helpers import FORMULA, MARKUP, hostile_manifest, manifest, save_run

TABS = ("Parameters", "Result", "Time", "Curves")


def test_it_works_offline_and_hostile_names_stay_text(browser, tmp_path):
    results = save_run(tmp_path, hostile_manifest(), failing={4})
    with open_page(browser, report_of(tmp_path, results), offline=True) as page:
        drawn = traces(page, MARKUP)
        assert drawn["Best"]["y"][:-1] == [value for _, value in results.trial("best").status.points()]
        assert drawn["Cut-off"]["x"] == [1, 3]
        expect(chart(page, "progress").locator(".ytitle")).to_contain_text(MARKUP[:20])
        for tab in TABS:
            open_tab(page, tab)
            assert page.locator("img, main script").count() == 0
        assert any(cell.startswith(r"\u001b]0;title\u0007") for cell in column(page, "text"))
        expect(page.get_by_role("heading", name=FORMULA)).to_be_visible()

        page.get_by_role("link", name="4", exact=True).click()
        expect(page.get_by_role("log")).to_contain_text(MARKUP)
        expect(page.get_by_text(f"Exited with code 1: {MARKUP}")).to_be_visible()
        assert page.locator("main button").count() == 0


def test_filters_brushes_order_and_zoom_live_in_the_address(browser, tmp_path):
    results = save_run(tmp_path, manifest())
    with open_page(browser, report_of(tmp_path, results)) as page:
        page.get_by_label("Filter").fill("pruned x > 0.5")
        kept = [each for each in results.trials if each.status.phase == "Pruned" and each.spec.params["x"] > 0.5]
        expect(page.get_by_text(f"{len(kept)} of 30 trials")).to_be_visible()
        page.get_by_label("Filter").fill("")
        page.get_by_role("button", name="x", exact=True).click()
        page.get_by_role("button", name="x", exact=False).and_(page.locator("[aria-sort] *")).click()
        expect(page.locator("[aria-sort=descending]")).to_have_text("x")

        open_tab(page, "Parameters")
        assert page.get_by_role("region", name="Importance").locator("td").first.text_content() == "x"
        drag(page, "parallel", (0.055, 0.5), (0.057, 0.995))
        expect(page.get_by_role("button", name="Remove the brush on x")).to_be_visible()
        lower = sorted((each.spec.params["x"] for each in results.trials if each.spec.params["x"] < 0.5), reverse=True)
        assert [float(cell) for cell in column(page, "x")] == pytest.approx(lower, rel=1e-3)

        open_tab(page, "Curves")
        drag(page, "loss", (0.3, 0.2), (0.7, 0.6))
        expect(page.get_by_role("button", name="Reset zoom")).to_have_count(3)
        shared, zoomed = page.url, axis_range(page, "loss", "x")
        eventually(lambda: axis_range(page, FORMULA, "x") == zoomed)
        eventually(lambda: axis_range(page, "progress", "y") == axis_range(page, "loss", "y"))

    with open_page(browser, shared) as page:
        assert axis_range(page, "loss", "x") == pytest.approx(zoomed)
        assert [float(cell) for cell in column(page, "x")] == pytest.approx(lower, rel=1e-3)
        page.get_by_role("button", name="Reset zoom").first.click()
        eventually(lambda: axis_range(page, "loss", "x")[0] <= 1)


def test_it_works_by_keyboard_in_the_dark_and_in_a_narrow_window(browser, tmp_path):
    address = report_of(tmp_path, save_run(tmp_path, manifest()))
    with open_page(browser, address, color_scheme="dark", viewport={"width": 380, "height": 700}) as page:

        def press(key, on, move="Tab"):
            for _ in range(60):
                page.keyboard.press(move)
                if on.evaluate("element => element === document.activeElement"):
                    return page.keyboard.press(key)
            raise AssertionError("Tab never gets there")

        for tab in TABS:
            open_tab(page, tab)
            assert page.evaluate("document.documentElement.scrollWidth") <= 380
        assert chart(page, "loss").evaluate("plot => plot.layout.paper_bgcolor") == "#1d2129"
        best = page.locator('td[data-column="metrics.loss"]').first.bounding_box()
        assert best["x"] + best["width"] <= 380
        first, second = column(page, "Trial")[:2]
        for index in first, second:
            press("Space", page.get_by_label(f"Compare trial {index}", exact=True))
        press("Enter", page.get_by_role("link", name="Compare the ticked trials"), "Shift+Tab")
        expect(page.get_by_role("heading", name="Trials compared")).to_be_visible()
        assert set(traces(page, "loss")) > {f"Trial {first}", f"Trial {second}"}
        press("Enter", page.get_by_role("link", name=f"Trial {second}"))
        expect(page.get_by_role("heading", level=1)).to_have_text(f"Trial {second}")


@pytest.mark.parametrize(
    ("trials", "size"), [(0, 1), (1, 1), (12, 0), (12, -1.7e308), (12, 5e-324), (12, float("nan"))]
)
def test_any_values_can_be_drawn(browser, tmp_path, trials, size):
    results = save_run(tmp_path, manifest(), lambda params, step: size * (1 if step % 2 else -1), trials=trials)
    with open_page(browser, report_of(tmp_path, results) + "#brush=[1&zoom=7&page=x&sort=no&x=no") as page:
        for tab in TABS:
            open_tab(page, tab)
            expect(page.locator(".chart:not(.js-plotly-plot)")).to_have_count(0)
        expect(page.get_by_text("No trial has started")).to_have_count(0 if trials else 1)


def test_several_tunings_are_compared_in_one_report(browser, project):
    def metrics(params, step):
        return {"loss": params["x"] + 1 / step, "accuracy": step * params["x"]}

    sizes = {"a": 2, "b": 9}
    found = [save_run(project.folder / ".rungwise", manifest(name, maxTrials=sizes[name]), metrics) for name in sizes]
    project.run("report", "a", "b")
    with open_page(browser, (project.folder / "report.html").as_uri(), offline=True) as page:
        for results in found:
            best = results.trial("best")
            drawn = traces(page, "accuracy")[f"{results.tuning.name}, trial {best.index}"]
            assert drawn["y"][8] == pytest.approx(9 * best.spec.params["x"], rel=1e-5)
        page.get_by_role("link", name="b", exact=True).click()
        expect(page.get_by_text("9 trials", exact=True)).to_be_visible()
