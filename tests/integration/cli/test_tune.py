"""`rungwise.tune` on this machine, from a script and from a notebook."""

import os
import signal
import subprocess
import sys
import threading

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

import rungwise
from rungwise.sdk import FunctionError, NoResult, SpecError
from tests.e2e.harness import run, wait
from tests.pages import DOCS

pytestmark = pytest.mark.usefixtures("project")
X = {"x": rungwise.uniform(0, 1)}


def test_a_closure_gets_typed_parameters_and_a_fresh_process_each_time(capsys):
    data, calls = np.arange(4.0), []

    def objective(params):
        calls.append(1)
        sys.modules["json"].calls = getattr(sys.modules["json"], "calls", 0) + 1
        assert [type(params[name]) for name in ("whole", "real", "a.b")] == [int, np.float64, str]
        assert (params["model"], params["either"] in (1, 0.5)) == ({"sizes": (8, 4)}, True)
        return {"score": data.sum() * params["lr"], "calls": len(calls) * sys.modules["json"].calls, "pid": os.getpid()}

    space = {"lr": rungwise.log_uniform(1e-3, 1), "whole": range(2, 9, 2), "real": np.array([1.0, 2.0]), "a.b": "text"}
    space |= {"model": {"sizes": [(8, 4)]}, "either": [1, 0.5]}
    results = rungwise.tune(objective, space, metric="score", mode="max", trials=6, parallelism=2)

    frame = results.dataframe()
    assert list(frame["phase"]) == ["Succeeded"] * 6
    assert (set(frame["metrics.calls"]), frame["metrics.pid"].nunique()) == ({1}, 6)
    assert results.best.value == frame["value"].iloc[0] == 6 * frame["params.lr"].max()
    assert repr(results).startswith("<Results of objective-1 (Succeeded; 6 succeeded): best score ")
    assert "looks for the highest score" in capsys.readouterr().out
    assert rungwise.tune(objective, space, metric="score", mode="max", trials=1).tuning.name == "objective-2"


def test_a_function_that_yields_is_pruned_and_the_rest_of_the_spec_is_in_reach(capsys):
    def train(params):
        for epoch in range(1, 10):
            yield params["x"] + 1 / epoch

    more = {"initial_points": [{"x": 0.1}, {"x": 0.9}], "confirm": {"top": 1, "repeats": 2}}
    results = rungwise.tune(train, X, trials=2, max_steps=9, quiet=True, **more)
    assert [each.status.phase for each in results.trials] == ["Succeeded", "Pruned", "Succeeded", "Succeeded"]
    assert (results.best.value, results.best.runs) == (pytest.approx(0.1 + 1 / 9), 2)
    assert capsys.readouterr().out == ""


def test_failures_are_shown_with_their_traceback(capsys):
    results = rungwise.tune(lambda params: "0.5", X, trials=3)
    assert capsys.readouterr().out.count("Traceback") == 1
    with pytest.raises(NoResult, match="must give a number or a dict, got str"):
        results.best  # noqa: B018


LOCK = threading.Lock()


@pytest.mark.parametrize(
    ("function", "space", "options", "words"),
    [
        (lambda params, lock=LOCK: 1, X, {}, "cannot be pickled"),
        (lambda params: LOCK, X, {}, "uses `LOCK`, a lock"),
        (lambda x, y: 1, X, {}, "must take one argument"),
        (len, {"x": (0, 1)}, {}, r"space\['x'\]: a tuple could mean"),
        (len, {"x": [rungwise.uniform(0, 1)]}, {}, "cannot lie within a choice"),
        (len, {"x": [1], "y": rungwise.choice([1], when={"x": 2})}, {}, "not one of the values of x"),
        (len, X, {"gpus": 1.5}, "a share of one GPU"),
        (len, {"x": []}, {}, "from 1 to 1000 choices"),
        (len, {"x": rungwise.log_uniform(0, 1)}, {}, r"^space\['x'\]: a log scale needs"),
        (len, X, {"trials": None}, "how many"),
        (len, X, {"paralelism": 2}, "Did you mean .parallelism"),
        (len, X, {"image": "python"}, "is for a cluster"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(project, function, space, options, words):
    with pytest.raises((FunctionError, SpecError), match=words):
        rungwise.tune(function, space, **{"trials": 1} | options)
    assert not project.store.folder.exists()


def test_an_interrupt_keeps_the_results_and_the_name_carries_on(project):
    (project.folder / "helper.py").write_text("def square(x):\n    return x * x\n")
    (project.folder / "search.py").write_text("""
import os, time, rungwise, rungwise_trial, helper

def objective(params):
    while rungwise_trial.name().endswith("-2") and not os.path.exists("go"):
        time.sleep(0.05)
    return helper.square(params["x"])

print(repr(rungwise.tune(objective, {"x": rungwise.uniform(0, 1)}, trials=4, name="demo")))
""")
    with subprocess.Popen([sys.executable, "search.py"], stdout=subprocess.PIPE, text=True) as process:
        wait(lambda: project.store.tunings() and project.results().trials[2].status.phase == "Running")
        process.send_signal(signal.SIGINT)
        assert "(Suspended; 2 succeeded" in process.communicate()[0]
    earlier = project.results().trials[:2]
    (project.folder / "go").touch()
    assert "(Succeeded; 4 succeeded)" in run(sys.executable, "search.py").stdout
    assert (project.results().trials[:2], project.results().warnings) == (earlier, [])


def test_cells_of_a_real_notebook_travel_and_progress_shows_in_place():
    cells = [
        "import rungwise\nclass Model:\n    offset = 2",
        "def objective(params):\n    return Model.offset + 1 / params['n']",
        "rungwise.tune(objective, {'n': [0, 1, 2]}, search={'algorithm': 'grid'})",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    outputs = NotebookClient(notebook, timeout=90).execute().cells[-1].outputs
    (board,) = [each.data for each in outputs if each.output_type == "display_data"]
    assert "3/3 trials" in board["text/html"]
    assert "ZeroDivisionError" in "".join(each.get("text", "") for each in outputs)
    assert "best value 2.5 with {'n': 2}" in outputs[-1].data["text/plain"]


def test_the_manuals_notebook_goes_from_data_to_a_model_and_plots():
    notebook = nbformat.read(DOCS / "notebook.ipynb", as_version=4)
    views = ["curves", "progress", "parameters", "parallel", "importance", "timeline"]
    checks = f"""
assert model.score(X_valid, y_valid) == results.best.value == objective(results.best.params)
figures = {{view: results.plot(view) for view in {views}}}
dots = sorted(pair for trace in results.plot("parameters", parameter="C").data for pair in zip(trace.x, trace.y))
assert dots == sorted((row["params.C"], row["value"]) for row in results.rows())
assert figures["progress"].data[0].y[-1] == results.best.value and len(figures["timeline"].data[0].x) == 12
assert set(figures["importance"].data[0].y) >= {{"kernel", "C"}}
assert search.results_.plot().data[-2].y[-2] == float(f"{{search.best_score_:.6g}}")
"""
    notebook.cells.append(nbformat.v4.new_code_cell(checks))
    cells = NotebookClient(notebook, timeout=120).execute().cells
    shown = [each.data for cell in cells for each in cell.get("outputs", ()) if "data" in each]
    assert sum("application/vnd.plotly.v1+json" in each for each in shown) == 3
    assert any("<th>kernel</th>" in each.get("text/html", "") for each in shown)
    assert [float(each["text/plain"]) > 0.95 for each in shown if each.get("text/plain", "").startswith("0.")] == [
        True
    ] * 2


def test_the_import_loads_nothing():
    script = "import sys, rungwise; print([name for name in sys.modules if name.startswith(('rungwise.', 'pydantic'))])"
    assert run(sys.executable, "-c", script).stdout == "[]\n"


def test_searches_sample_on_one_core_and_leave_the_callers_threads_and_variables_as_they_were():
    script = """
import concurrent.futures, os, scipy.linalg, rungwise
from rungwise.search import Search
variables = dict(os.environ)
rungwise.tune(lambda params: 1, {"x": [1]}, trials=1, quiet=True)
assert dict(os.environ) == variables

from threadpoolctl import threadpool_info
def threads(): return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}
def tune(name): rungwise.tune(lambda params: 1, {"x": rungwise.uniform(0, 1)}, trials=8, name=name, quiet=True)
seen, suggest, before = set(), Search.suggest, threads()
Search.suggest = lambda *arguments: seen.update(threads()) or suggest(*arguments)
tune("alone")
print(seen)
with concurrent.futures.ThreadPoolExecutor() as pool: list(pool.map(tune, "abc"))
print(before, threads())
"""
    printed = run(sys.executable, "-c", script, env={"PATH": os.environ["PATH"], "OPENBLAS_NUM_THREADS": "2"}).stdout
    assert printed.splitlines() == ["{1}", "{2} {2}"]
