"""The figures that the page, the notebook and the terminal share, against known answers."""

import pytest

from rungwise.ui import curves
from rungwise.views import text, time_use
from rungwise.views.importance import importance
from tests.unit.cli.helpers import manifest, save_run

UNPRUNED = {"scheduler": {"algorithm": "none"}}


def shares(results):
    return {each.parameter: each for each in importance(results)}


def test_importance_is_the_share_of_the_variance(tmp_path):
    found = shares(save_run(tmp_path, manifest(maxTrials=300, **UNPRUNED), lambda p, _: 2 * p["x"] + p["idle"]))
    for name, truth in (("x", 0.8), ("idle", 0.2)):
        assert found[name].low < truth < found[name].high < found[name].low + 0.25
    assert shares(save_run(tmp_path, manifest("few", maxTrials=5))) == {}


def test_pruned_trials_count_and_an_outlier_drowns_nothing(tmp_path):
    def value(params, step):
        return 1e12 if params["idle"] > 0.97 else (params["x"] - 0.5) ** 2 + 1 / step

    found = shares(save_run(tmp_path, manifest(maxTrials=100), value))
    assert found["x"].share > 0.5 and found["idle"].share < 0.25


@pytest.mark.parametrize("others", [["adam"], ["adam", "lion", "rmsprop"]])
def test_a_conditional_parameter_that_hardly_moves_the_loss_has_no_importance(tmp_path, others):
    parameters = [
        {"name": "optimizer", "choice": ["sgd", *others]},
        {"name": "momentum", "float": {"min": 0, "max": 1}, "when": "optimizer == 'sgd'"},
    ]
    given = manifest(parameters=parameters, maxTrials=60, **UNPRUNED)
    found = shares(save_run(tmp_path, given, lambda p, _: 5 + p["momentum"] / 1000 if "momentum" in p else 0))
    assert found["momentum"].high < 0.01 and found["optimizer"].low > 0.99


def test_the_notebook_marks_infeasible_trials_and_unused_parameters(tmp_path):
    parameters = [{"name": "x", "float": {"min": 0, "max": 1}}, {"name": "y", "choice": [1, 2], "when": "x < 0.5"}]
    objective = {"metric": "loss", "mode": "min", "subjectTo": ["size < 0.7"]}
    given = manifest(parameters=parameters, objective=objective, **UNPRUNED)
    results = save_run(tmp_path, given, lambda p, _: {"loss": p["x"], "size": 1 - p["x"]})
    xs = [each.spec.params["x"] for each in results.trials]
    drawn = {each.name: each for each in results.plot("front").data}
    assert sorted(drawn["Infeasible"].y) == sorted(x for x in xs if x < 0.3)
    first, second, _ = results.plot("parallel").data[0].dimensions
    labels = dict(zip(second.tickvals, second.ticktext, strict=True))
    assert list(first.values) == xs
    assert [labels[each] == "not used" for each in second.values] == [x >= 0.5 for x in xs]


def test_trials_with_one_report_have_a_start_up_too(tmp_path):
    results = save_run(tmp_path, manifest(), startup=3)
    assert any(each.status.step == 1 for each in results.trials)
    for spent in time_use.by_outcome(results, 0).values():
        assert (spent.startup, spent.untimed) == (pytest.approx(3 * spent.trials), 0)


def test_thinning_keeps_every_spike():
    curve = [(step, {777: 50, 5001: -50}.get(step, 0)) for step in range(10_000)]
    thinned = curves._thinned(curve, 128)
    assert len(thinned["x"]) <= 128 and thinned["points"] == 10_000
    assert {(0, 0), (777, 50), (5001, -50), (9999, 0)} <= set(zip(thinned["x"], thinned["y"], strict=True))


@pytest.mark.parametrize(
    ("log", "shown"),
    [
        ("a\r\nb\r\n", "a\nb\n"),
        ("10%\r\x1b[K100%\r", "100%"),
        ("\x1b[38;5;2mgreen\x1b[0m \x1b]8;;http://x\x1b\\link\x1b]8;;\x1b\\\x1b[?25h", "green link"),
        ("\router 1\n\rinner 1\x1b[A\n\rinner 2\x1b[A\router 2\n\nend", "outer 2\ninner 2\nend"),
        ("a\nb\r\x1b[2K\x1b[1A\x1b[2Kc\nd", "c\nd"),
        ("1/2\b\b\b\r2/2", "2/2"),
        ("\x1b[9999Aa\x1b[9999Bb\x1b", "b"),
    ],
)
def test_a_log_reads_as_on_a_terminal(log, shown):
    assert text.as_on_a_terminal(log) == shown


def test_long_values_that_differ_at_their_end_stay_distinct():
    one, other = (text.brief("x" * 60 + end, 16) for end in "12")
    assert one != other and len(one) == 16


def test_the_terminal_gives_the_step_of_the_best_value(rungwise, tmp_path):
    given = manifest(objective={"metric": "loss", "mode": "min", "select": "best"}, maxTrials=1)
    save_run(tmp_path / ".rungwise", given, lambda _, step: abs(step - 4))
    row = dict(zip(*map(str.split, rungwise("trials", "--local").out.splitlines()), strict=True))
    assert (row["loss"], row["STEP"], row["BEST_STEP"]) == ("0", "9", "4")
