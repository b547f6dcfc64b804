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


def contest(ours, ray=(0.1, 0.3), optuna=(0.5, 0.5)):
    runs = {methods.OURS: ours, methods.RAY: ray, methods.OPTUNA: optuna, methods.CQR: (0, 0)}
    return scoring.Contest("made", {entrant: np.array(regrets) for entrant, regrets in runs.items()})


def test_a_table_is_searched_by_the_positions_of_its_varying_columns(table):
    assert [(column.count, column.ordered) for column in table.columns] == [(20, True), (2, False)]
    assert [table.nearest_row({"x0": 0, "x1": 1}, np.arange(40) >= used) for used in (40, 39)] == [39, 37]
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


@pytest.mark.parametrize(("start_up", "finishes"), [(0, True), (3, True), (4, False)])
def test_only_finished_trials_count_and_every_step_and_start_is_charged(table, start_up, finishes):
    class StopsTheBest:
        def __init__(self):
            self.jobs = iter([Job(0, {"x0": 0, "x1": 1}), Job(1, {"x0": 4, "x1": 0})])

        def next_job(self, now):
            return next(self.jobs, None)

        def report(self, job, loss, now):
            return job.trial == 1 or job.step < 3

    regret = replay(StopsTheBest(), table, Setting(workers=2, trainings=2, start_up=start_up))
    assert regret == (table.regrets()[30] if finishes else 1)


@pytest.mark.parametrize("scheduler", [{}, {"algorithm": "asha"}, {"mode": "promote"}], ids=str)
def test_the_engine_is_charged_for_the_steps_that_it_counts_itself(table, scheduler):
    setting, reports = Setting(workers=2, trainings=7), []
    method = Rungwise(tuning_for(table, setting, scheduler=scheduler), seed=0, saves_checkpoints="mode" in scheduler)
    report = method.report
    method.report = lambda *args: reports.append(args) or report(*args)
    regret = replay(method, table, setting)
    assert 6 * table.steps <= method.state.ledger.steps_used.total == len(reports) <= 7 * table.steps
    assert method.state.totals.count(TrialPhase.PRUNED) > 0
    assert regret == pytest.approx((method.state.best.value - table.losses[39, -1]) / 19)


def test_the_score_is_the_geometric_mean_against_the_better_of_two_peers():
    contests = [contest([0.0, 0.18]), contest([0.86, 0.86])]
    assert [each.score(methods.OURS) for each in contests] == pytest.approx([0.5, 4])
    assert scoring.overall(contests, methods.OURS) == pytest.approx(math.sqrt(2))
    assert [each.is_lost for each in contests] == [False, True]
    assert "| 1.41 (" in output.regret_table(contests)


def test_ray_is_refused_outside_its_sandbox(table, monkeypatch):
    monkeypatch.delenv(ray_sandbox.MARKER, raising=False)
    with pytest.raises(RuntimeError, match="sandbox"):
        methods.RAY.build(table, Setting(1, 1), 0)
