"""What the page's charts and tables say of searches whose truth is known."""

import math
import operator

import pytest
from playwright.sync_api import expect

from rungwise.sdk import Results
from tests.browser import axis_range, chart, column, drag, open_page, open_tab, report_of, traces
from tests.integration.client.stand_in import eventually
from tests.unit.cli.helpers import manifest, save_run

UNPRUNED = {"scheduler": {"algorithm": "none"}}


def hover(page, name, x, y):
    """Moves the pointer to these values, and returns the label that appears."""
    (plot := chart(page, name)).scroll_into_view_if_needed()
    area, ranges = plot.locator(".nsewdrag").bounding_box(), (axis_range(page, name, side) for side in "xy")
    across, up = ((value - low) / (high - low) for value, (low, high) in zip((x, y), ranges, strict=True))
    page.mouse.move(area["x"] + across * area["width"], area["y"] + (1 - up) * area["height"])
    return plot.locator(".hovertext")


def test_a_dot_gives_its_own_metric_and_a_trial_can_be_followed(browser, tmp_path):
    def metrics(params, step):
        return {"loss/val": params["x"] + abs(step - 4), "accuracy": step, "loss/train": 10 * params["x"] + 9 - step}

    objective = {"metric": "loss/val", "mode": "min", "select": "best"}
    results = save_run(tmp_path, manifest(objective=objective, maxTrials=3, **UNPRUNED), metrics)
    best = results.trial("best")
    x = best.spec.params["x"]
    with open_page(browser, report_of(tmp_path, results), viewport={"width": 1280, "height": 900}) as page:
        assert page.locator(".family h2").all_text_contents()[:3] == ["loss/val", "loss/train", "accuracy"]
        chart(page, "progress")
        expect(hover(page, "loss/train", 9, 10 * x)).to_contain_text(f"loss/train {10 * x:.6g} at step 9")
        expect(page.locator(f'.highlight [data-trial="{best.index}"]')).to_have_count(4)
        expect(page.locator("tr.hovered a")).to_have_text(str(best.index))
        label = hover(page, "loss/val", 9, x + 5)
        expect(label).to_contain_text(f"{x + 5:.6g} at step 9")
        expect(label).to_contain_text(f"Its result: {x:.6g} at step 4")
        assert column(page, "Step") == ["4 of 9"] * 3
        why = page.locator('td[data-column="trial.why"]').first.bounding_box()
        assert why["width"] > 300 and why["x"] + why["width"] < 1280

        page.get_by_label("Compare trial 1").check()
        open_tab(page, "Parameters")
        expect(page.locator('.highlight [data-trial="1"]')).to_have_count(3)
        page.get_by_text("Columns:").click()
        page.get_by_role("group", name="Columns").get_by_label("idle").uncheck()
        expect(page.locator('[data-column="params.idle"]')).to_have_count(0)


def test_curves_are_coloured_and_smoothed_and_nothing_is_dropped_without_a_word(browser, tmp_path):
    def metrics(params, step):
        return {"loss": 1 / step, "wild": 1e9 * step if params["x"] > 0.9 else step % 2}

    names = [f"a_checkpoint_with_a_very_long_name_that_goes_on_{end}" for end in ("v1", "v2")]
    parameters = [{"name": name, "float": {"min": 0, "max": 1}} for name in ("x", *(f"p{n}" for n in range(12)))]
    given = manifest(parameters=[*parameters, {"name": "model", "choice": names}], **UNPRUNED)
    results = save_run(tmp_path, given, metrics)
    wild = sum(each.spec.params["x"] > 0.9 for each in results.trials)
    with open_page(browser, report_of(tmp_path, results)) as page:
        panel = page.get_by_role("region", name="wild")
        assert axis_range(page, "wild", "y") == pytest.approx([-0.05, 1.05])
        expect(panel).to_contain_text(f"Off the scale: {wild} trial")
        page.get_by_label("Log values").check()
        expect(panel).to_contain_text(f"leaves out {4 * (30 - wild)} points")

        page.get_by_label("Colour by").select_option("model")
        page.get_by_label("Smoothing").fill("0.5")
        eventually(
            lambda: (
                next(iter(drawn := traces(page, "loss"))).endswith("v2, ends")
                and drawn[next(iter(drawn))]["y"][0] > 1 / 9
            )
        )
        for name, trace in traces(page, "loss").items():
            assert {results.trials[index].spec.params["model"][-2:] for index in trace["customdata"]} == {
                name.split(",")[0][-2:]
            }
            assert trace["mode"] == "markers" or trace["y"][1] == pytest.approx((0.5 * 1 + 1 / 2) / 1.5)
        assert len(set(column(page, "model"))) == 2
        open_tab(page, "Parameters")
        assert chart(page, "parallel").evaluate("plot => plot.layout.xaxis.ticktext")[-3:] == ["p11", "model", "loss"]


def test_a_brush_past_the_best_end_keeps_a_later_better_trial(browser, tmp_path):
    early = save_run(tmp_path / "early", manifest(**UNPRUNED), trials=4)
    later = save_run(tmp_path / "later", manifest(**UNPRUNED))
    assert later.best.value < early.best.value
    with open_page(browser, report_of(tmp_path, early) + "#tab=parameters") as page:
        drag(page, "parallel", (0.78, 0.5), (0.785, 0.995))
        expect(page.get_by_role("button", name="Remove the brush on loss")).to_be_visible()
        report_of(tmp_path, later)
        page.reload()
        expect(page.locator('td[data-column="trial.trial"]').first).to_have_text(str(later.trial("best").index))


def test_an_outlying_member_of_the_front_is_drawn_and_the_rank_is_the_winners(browser, tmp_path):
    def metrics(params, step):
        return {"loss": 1e6 if params["x"] == 0 else params["x"], "size": -1 if params["x"] == 0 else 1 - params["x"]}

    objective = {"metric": "loss", "mode": "min", "tradeOffs": [{"metric": "size", "mode": "min"}]}
    parameters = [{"name": "x", "float": {"min": 0, "max": 0.9, "step": 0.1}}]
    given = manifest(objective=objective | {"subjectTo": ["size < 0.75"]}, parameters=parameters, **UNPRUNED)
    results = save_run(tmp_path, given, metrics)
    infeasible = sum(0 < each.spec.params["x"] < 0.25 for each in results.trials)
    with open_page(browser, report_of(tmp_path, results) + "#tab=result") as page:
        assert 1e6 in traces(page, "front")["Pareto front"]["y"] and axis_range(page, "front", "y")[1] > 1e6
        assert infeasible
        expect(page.get_by_role("region", name="Did early").locator("td").last).to_have_text(f"{infeasible + 1} of 30")


def test_failures_start_up_and_importance(browser, tmp_path):
    crashes = {"key": "Exited with code 1: KeyError: 'y'", "nan": math.nan}

    def value(params, step):
        if params["kind"] == "shape":
            return f"Exited with code 1: RuntimeError: cannot view {params['x']} as 3"
        return crashes.get(params["kind"], params["x"] + 1 / step)

    parameters = [
        {"name": "x", "float": {"min": 0, "max": 1}},
        {"name": "kind", "choice": [*crashes, "shape", *"abcd"]},
    ]
    results = save_run(tmp_path, manifest(parameters=parameters, maxTrials=40), value, startup=2)
    with open_page(browser, report_of(tmp_path, results) + "#tab=time") as page:
        rows = page.get_by_role("region", name="Failures").locator("tbody tr")
        expect(rows).to_have_count(3)
        for kind, words in {"key": "KeyError", "shape": "cannot view", "nan": "NaN"}.items():
            indexes = [str(each.index) for each in results.trials if each.spec.params["kind"] == kind]
            assert rows.filter(has_text=words).get_by_role("link").all_text_contents() == indexes
        pruned = sum(each.status.reason == "BelowCutoff" for each in results.trials)
        spent = page.get_by_role("group", name="Time by outcome").locator("tr", has_text="pruned").locator("td")
        expect(spent.last).to_have_text(f"at least {2 * pruned}.0s")
        open_tab(page, "Parameters")
        assert page.get_by_role("region", name="Importance").locator("td").first.text_content() == "x"


def test_a_thinned_curve_is_smoothed_by_all_its_values(browser, project):
    losses = [10 if step % 50 == 0 else 1 for step in range(1, 4001)]
    project.store.run(
        project.write(f"for step, loss in enumerate({losses}, 1):\n    trial.report(step=step, loss=loss)")
    )
    weights = [0.99**age for age in range(len(losses))]
    truth = sum(map(operator.mul, weights, reversed(losses))) / sum(weights)
    with open_page(browser, report_of(project.folder, project.results()) + "#smooth=0.99") as page:
        drawn = traces(page, "loss")
        assert len(drawn["Best"]["y"]) < 130 and drawn["Best, ends"]["y"] == [pytest.approx(truth, rel=0.1)]


def test_choices_are_exact_unused_ones_can_be_brushed_and_earlier_trials_stand_apart(browser, tmp_path):
    parameters = [
        {"name": "x", "float": {"min": 0, "max": 1}},
        {"name": "beta", "choice": [0.9995, 0.99999], "when": "x < 0.5"},
    ]
    results = save_run(tmp_path, manifest(parameters=parameters, **UNPRUNED))
    results.manifest["status"]["firstIndex"] = 10
    results = Results(results.manifest, results.trials)
    unused = sum("beta" not in each.spec.params for each in results.trials[10:])
    with open_page(browser, report_of(tmp_path, results) + "#tab=parameters") as page:
        expect(page.get_by_text(f"beta={results.best.params['beta']}")).to_be_visible()
        assert set(column(page, "beta")) == {"", "0.9995", "0.99999"}
        drag(page, "parallel", (0.415, 0.93), (0.42, 0.995))
        expect(page.get_by_text(f"{unused} of 20 trials")).to_be_visible()
        assert "Before the restart" not in traces(page, "slice")
        page.get_by_label("Show 10 trials from before the restart").check()
        eventually(lambda: "Before the restart" in traces(page, "slice"))
