"""docs/recipes.md with --local. tests/e2e/test_recipes.py runs it on a cluster."""

import json
import signal

import pytest
from playwright.sync_api import expect

from tests import pages
from tests.browser import open_page, open_tab
from tests.controller.training import with_each_scheduler
from tests.e2e.harness import run

SCRIPT = """
    import random
    x, luck = trial.params()["x"], random.Random(trial.seed()).gauss(0, 0.001)
    for step in range((trial.restore_step() or 0) + 1, 4):
        time.sleep(0.02)
        trial.report(step=step, loss=(x - 3) ** 2 + 1 / step + luck, size=x, checkpoint=f"s3://saved/{step}")
"""
OBJECTIVE = {
    "metric": "loss",
    "mode": "min",
    "subjectTo": ["size < 2.5"],
    "tradeOffs": [{"metric": "size", "mode": "min"}],
}


def grid(*values):
    return {"parameters": [{"name": "x", "choice": list(values)}], "search": {"algorithm": "grid"}, "maxTrials": None}


def test_the_recipes_work_as_written(project, browser):
    pages.write_files(project.folder, ["recipes"])
    pages.check_recipes(project.store, [run("bash", "-ec", each).stdout for each in pages.blocks("recipes", "sh")])
    rows = json.loads(project.run("export", "limits", "-o", "json"))
    front = json.loads(project.run("best", "limits", "-o", "json"))["front"]
    assert {row["trial"] for row in rows if row["front"]} == {each["trial"] for each in front}
    assert {row["feasible"] for row in rows if row["params.width"] >= 112} == {False}
    for name, words in (("limits", "Pareto front"), ("search", "is better than the baseline")):
        project.run("report", name)
        with open_page(browser, (project.folder / f"{name}.html").as_uri()) as page:
            open_tab(page, "Result")
            expect(page.locator("#tab-result")).to_contain_text(words)


@with_each_scheduler
def test_a_wider_search_with_a_front_and_repeats_carries_on_after_a_kill(project, scheduler):
    common = {"objective": OBJECTIVE, "maxSteps": 3, "scheduler": scheduler, "parallelism": 2}
    project.write(SCRIPT, **common, **grid(0, 1))
    project.run("run", "tuning.yaml")
    project.write(SCRIPT, **common, **grid(0, 1, 2, 3), confirm={"top": 2, "repeats": 2})
    killed = project.start("run", "tuning.yaml")
    project.wait(lambda results: len(results.trials) > 4)
    killed.send_signal(signal.SIGKILL)
    killed.wait()
    assert "is better than the runner-up" in project.run("run", "tuning.yaml")
    results = project.results()
    assert [trial.spec.params["x"] for trial in results.trials] == [0, 1, 2, 3, 2, 1, 2, 1]
    assert ([each.params["x"] for each in results.front], results.best.runs, results.warnings) == ([2, 1, 0], 2, [])


@pytest.mark.slow
def test_add_runs_a_point_once_and_refuses_one_that_cannot_run(project):
    parameters = [{"name": "x", "float": {"min": 0, "max": 9}}, {"name": "kind", "choice": ["1"]}]
    project.write(SCRIPT, parameters=parameters)
    project.run("run", "tuning.yaml")
    assert "tries x=3 next" in project.run("add", "demo", "x=3")
    assert "outside the range" in project.run("add", "x=10", code=2)
    assert "Did you mean 'kind'" in project.run("add", "kinds=1", code=2)
    project.run("add", "kind=1")
    project.run("resume")
    xs = [trial.spec.params["x"] for trial in project.results().trials]
    assert (xs[1], len(set(xs))) == (3, 3)
    assert "has run already" in project.run("add", "x=3", code=2)


@pytest.mark.parametrize(
    ("edit", "error"),
    [(grid(0, 0.5), "Set type: mixed"), ({"maxSteps": 9} | grid(0), "warmStart"), ({}, "warmStart")],
)
def test_an_edit_that_changes_the_meaning_is_refused(project, edit, error):
    project.write(SCRIPT, **grid(0))
    project.run("run", "tuning.yaml")
    project.write(SCRIPT, **{"search": {"algorithm": "grid"}, "parameters": [{"name": "y", "value": 1}]} | edit)
    assert error in project.run("run", "tuning.yaml", code=2)


def test_warm_start_is_advised_finds_what_fits_and_says_what_it_took_over(project):
    project.write(
        SCRIPT, name="unlike", objective={"metric": "loss", "mode": "max"}, acceptWarnings=["WrongMode"], **grid(1)
    )
    project.run("run", "tuning.yaml")
    project.write(SCRIPT, name="first", **grid(1, 2, 7))
    project.run("run", "tuning.yaml")
    parameters = [{"name": "x", "float": {"min": 0, "max": 5}}]
    project.write(SCRIPT, name="cold", parameters=parameters, search={}, maxTrials=1)
    assert "Advice: first has results for this objective" in project.run("run", "tuning.yaml")
    project.write(SCRIPT, parameters=parameters, search={}, warmStart={"tunings": ["*"]})
    assert "3 results from first (trust 0." in project.run("run", "tuning.yaml")
    sources = project.results().manifest["status"]["warmStart"]
    assert [(each["tuning"], each["results"]) for each in sources] == [("cold", 1), ("first", 3)]


def test_a_folder_of_the_first_release_takes_a_wider_range(project):
    project.write(SCRIPT, **grid(0))
    project.run("run", "tuning.yaml")
    stored = json.loads((file := project.folder / ".rungwise/demo/tuning.json").read_text())
    del stored["status"]["meaningHash"]
    file.write_text(json.dumps(stored))
    project.write(SCRIPT, **grid(0, 1))
    project.run("run", "tuning.yaml")
    assert [trial.status.phase for trial in project.results().trials] == ["Succeeded"] * 2
