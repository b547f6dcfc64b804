"""The replay benchmark's own arithmetic, on tables made up here. Ray is not needed."""

import json
import math

import numpy as np
import pytest

from benchmarks import ray_sandbox
from benchmarks.search import methods, output, scoring
from benchmarks.search.ours import Rungwise, tuning_for
from benchmarks.search.replay import Job, Setting, replay
from benchmarks.search.tables import TableError, read_tables
from rungwise.api.reasons import TrialPhase

HEADER = "config_id,rate,kind,constant,epoch,metric,seconds"


@pytest.fixture
def table(tmp_path):
    """Accuracy grows with the row's number; row 0 diverges."""
    lines = [
        f"{row},{10 ** -(row // 2)},{'ab'[row % 2]},7,{10 * step},{row + step if row else 'nan'},"
        for row in range(40)
        for step in range(1, 10)
    ]
    (tmp_path / "made.csv").write_text("\n".join([HEADER, *lines]))
    (tmp_path / "modes.json").write_text(json.dumps({"made": "max"}))
    return read_tables(tmp_path)[0]


def contest(table, ours, ray=(1, 1, 1, 0.2), random=(1, 1, 1, 0.5)):
    twice = {methods.RAY: ray, methods.OPTUNA: (1, 1, 1, 0.9), methods.RANDOM: random}
    curves = {methods.OURS: np.array(ours), **{entrant: np.array([run, run]) for entrant, run in twice.items()}}
    return scoring.Contest(table, Setting(1, 1), curves)


def test_a_table_is_searched_by_the_positions_of_its_varying_columns(table):
    assert [(column.count, column.ordered) for column in table.columns] == [(20, True), (2, False)]
    assert table.nearest_row({"x0": 0, "x1": 1}) == 39
    assert list(table.regrets()[[0, 10, 20, 39]]) == [1, 1, 1, 0]
    assert table.regrets()[30] == pytest.approx(9 / 19)


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({}, "no .csv"),
        ({"t.csv": HEADER}, "Cannot read"),
        ({"t.csv": HEADER, "modes.json": "{}"}, '"min" or "max"'),
        ({"t.csv": "config_id,epoch", "modes.json": '{"t": "min"}'}, "no column named metric"),
        ({"t.csv": HEADER, "modes.json": '{"t": "min"}'}, "no curve runs to the end"),
    ],
)
def test_a_bad_folder_is_explained(tmp_path, files, words):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(TableError, match=words):
        read_tables(tmp_path)


def test_only_finished_trials_count_and_every_workers_steps_are_charged(table):
    class StopsTheBest:
        def __init__(self):
            self.jobs = iter([Job(0, {"x0": 0, "x1": 1}), Job(1, {"x0": 4, "x1": 0})])

        def next_job(self):
            return next(self.jobs, None)

        def report(self, job, loss):
            return job.trial == 1 or job.step < 3

    curve = replay(StopsTheBest(), table, Setting(workers=2, trainings=2))
    assert list(curve) == [1] * 11 + [table.regrets()[30]] * 7


@pytest.mark.parametrize(("mode", "loser"), [("stop", TrialPhase.PRUNED), ("promote", TrialPhase.PAUSED)])
def test_the_engine_is_charged_for_the_steps_that_it_counts_itself(table, mode, loser):
    setting = Setting(workers=2, trainings=100)
    method = Rungwise(tuning_for(table, setting, scheduler={"mode": mode}, maxTrials=30), seed=0)
    losers_at_each_step = []
    report = method.report
    method.report = lambda job, loss: losers_at_each_step.append(method.state.totals.count(loser)) or report(job, loss)
    curve = replay(method, table, setting)
    assert method.state.totals.steps_used == len(losers_at_each_step) < 30 * table.steps
    assert max(losers_at_each_step) > 0
    assert curve[-1] == pytest.approx((method.state.best.value - table.losses[39, -1]) / 19)


def test_the_ratio_is_where_the_mean_meets_the_better_peers_final_regret(table):
    met = contest(table, [[1, 0.1, 0, 0], [1, 0.3, 0.3, 0.3]])
    assert (met.better_peer, met.ratio(), met.single_ratios()) == (methods.RAY, 0.5, [0.5, math.inf])
    assert scoring.shortfalls([met]) == []
    assert "1 of 2" in output.ratio_table([met])


def test_a_miss_is_kept_in_the_mean_and_fails_the_target(table):
    quick, missed = contest(table, [[0, 0, 0, 0]] * 2), contest(table, [[1, 1, 1, 0.3]] * 2)
    assert scoring.overall_ratio([quick, missed]) == pytest.approx(math.sqrt(0.25 * 2))
    assert len(scoring.shortfalls([quick] * 9 + [missed])) == 1


def test_losing_to_random_search_fails_the_target(table):
    [reason] = scoring.shortfalls([contest(table, [[0.1] * 4] * 2, random=(0, 0, 0, 0))])
    assert "worse than random" in reason


def test_ray_is_refused_outside_its_sandbox(table, monkeypatch):
    monkeypatch.delenv(ray_sandbox.MARKER, raising=False)
    with pytest.raises(RuntimeError, match="sandbox"):
        methods.RAY.build(table, Setting(1, 1), 0)
