import json
import math
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rungwise.api.report import Report, ReportError, parse_json, parse_reports
from rungwise.api.trial import MAX_TRIAL_BYTES
from rungwise.lifecycle.verdicts import apply_reports
from rungwise.reports import bounds
from tests.unit.lifecycle.rig import Rig, exited

PROMOTE = {"maxSteps": 9, "scheduler": {"mode": "promote"}}
TARGET = {"metric": "loss", "mode": "min", "target": 0}
seeded = settings(derandomize=True, max_examples=150, deadline=None)
json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.just(10**400)
    | st.floats()
    | st.text(st.characters())
    | st.just("\ud800"),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["step", "metrics", "checkpoint", "final", "warnings", "loss", "", "\ud800"]),
            inner,
            max_size=3,
        )
    ),
    max_leaves=8,
)
reports = st.builds(
    Report,
    st.none() | st.integers(0, 12) | st.floats(0, 1e15),
    st.dictionaries(st.sampled_from(["loss", "other"]), st.floats(-9, 9) | st.floats()),
    st.none() | st.sampled_from(["a", "b"]),
    st.sampled_from([False] * 7 + [True]),
)


@seeded
@given(st.binary(max_size=40) | json_values.map(json.dumps))
def test_any_body_is_reports_or_a_report_error(body):
    try:
        parsed = parse_reports(parse_json(body))
    except ReportError as error:
        assert 0 < len(str(error).encode()) < 400
    else:
        assert all(isinstance(value, float) for report in parsed for value in report.metrics.values())


def test_non_finite_values_are_accepted_bare_or_quoted():
    (report,) = parse_reports(parse_json('{"metrics": {"a": NaN, "b": "-Infinity", "c": "inf", "d": 1e999}}'))
    assert math.isnan(report.metrics.pop("a"))
    assert report.metrics == {"b": -math.inf, "c": math.inf, "d": math.inf}


@seeded
@given(st.lists(reports, max_size=8), st.sampled_from([{}, {"maxSteps": 9}, PROMOTE, {"objective": TARGET}]))
def test_a_batch_counts_the_same_in_one_request_or_in_many_and_is_storable(batch, spec):
    together, apart = Rig(**spec), Rig(**spec)
    verdict = together.send(together.start(), *batch)
    apart.start()
    for report in batch[:-1]:
        apart.send(0, report, may_stop=False)
    assert verdict.action == apart.send(0, *batch[-1:]).action
    fields = {"phase", "reason", "value", "last", "best", "rungs", "checkpoint", "final", "closing"}
    assert together[0].model_dump(include=fields) == apart[0].model_dump(include=fields)
    json.dumps(together.state.trials[0].to_dict(), allow_nan=False)


def test_steps_count_up_without_one_and_only_for_the_objective():
    rig = Rig()
    rig.send(rig.start(), Report(None, {"loss": 3}), Report(None, {"other": 1}), Report(None, {"loss": 2}))
    assert rig[0].curve == "1:3 2:2"


def test_a_report_that_overtakes_the_kubelet_still_records_the_node():
    rig = Rig()
    rig.store(rig.start(), rig.unstarted(0))
    status = apply_reports(rig.state, rig.state.trials[0], [Report(1, {"loss": math.nan})], rig.now, "gpu-7").status
    assert (status.attempt.node, [run.node for run in status.runs]) == ("gpu-7", ["gpu-7"])


def test_a_repeat_changes_no_value_and_warns_once_if_it_differs():
    rig = Rig(maxSteps=9)
    rig.report(rig.start(), 1, 0.5)
    warnings = [rig.send(0, Report(1, {"loss": loss})).warning for loss in (0.5, 0.1, 0.2)]
    assert [bool(warning) for warning in warnings] == [False, True, False]
    assert (rig[0].value, rig[0].metrics, len(rig[0].rungs)) == (0.5, {"loss": 0.5}, 1)


def test_the_final_objective_enters_no_rung_and_only_training_on_is_stopped():
    rig = Rig(maxSteps=9)
    rig.report(rig.start(), 1, 0.1)
    late = rig.start()
    assert rig.report(late, 9, 5) == rig.report(late, 9, test_accuracy=1) == "continue"
    assert [rig.report(late, step, 0) for step in (10, 10, 11, 12)] == ["continue"] * 3 + ["stop"]
    assert rig.end(late, exited(143)) == "Completed"
    assert (rig[late].value, rig[late].rungs, rig[late].metrics) == (5, [], {"loss": 5, "test_accuracy": 1})


def test_only_a_first_objective_beyond_max_steps_is_the_wrong_unit():
    rig = Rig(maxSteps=9)
    assert (rig.report(rig.start(), 10, 1), rig[0].reason) == ("stop", "WrongStepUnit")
    rig.report(rig.start(), 5, 1)
    assert (rig.report(1, 10, 1), rig[1].final) == ("continue", True)


@pytest.mark.parametrize(("select", "expected"), [("last", (3, 3, None)), ("best", (1, 2, "two"))])
def test_best_shows_the_checkpoint_of_the_very_step(select, expected):
    rig = Rig(objective={"metric": "loss", "mode": "min", "select": select})
    rig.send(rig.start(), Report(1, {"loss": 2}, "one"), Report(2, {"loss": 1}), Report(3, {"loss": 3}))
    rig.report(0, 2, checkpoint="two")  # A slow save.
    best = rig.summary().best
    assert (best.value, best.step, best.checkpoint) == expected


def test_a_new_attempt_rewinds_to_its_checkpoint_and_keeps_its_rungs():
    rig = Rig(maxSteps=9)
    rig.start()
    for step, loss, checkpoint in ((1, 0.5, None), (2, 0.6, "two"), (3, 0.1, None)):
        rig.report(0, step, loss, checkpoint)
    rig.disrupt(0)
    status = rig[0]
    assert (status.attempt.restore_from, status.step, status.value, status.best.value) == ("two", 2, 0.6, 0.5)
    assert status.curve == "1:0.5 2:0.6"
    rig.report(0, 3, 0.7)
    assert ([rung.value for rung in rig[0].rungs], rig[0].value, rig[0].steps_used) == ([0.5, 0.1], 0.7, 4)


def test_a_late_checkpoint_rewinds_to_a_best_that_thinning_took_off_the_curve():
    rig = Rig()
    losses = {303: 0.0123456789, 600: 0.001}
    rig.send(rig.start(), *(Report(step, {"loss": losses.get(step, 0.5)}) for step in range(1, 601)))
    rig.report(0, 599, checkpoint="late")
    rig.disrupt(0)
    assert (rig[0].best.step, rig[0].best.value) == (303, 0.0123456789)


def test_a_trial_that_has_its_final_objective_is_never_paused():
    rig = Rig(**PROMOTE)
    rig.report(rig.start(), 1, 0.5)
    assert rig.report(0, 9, 0.4, "saved") == rig.report(0, 9, test_loss=1) == "continue"


def test_a_pause_waits_for_the_checkpoint_from_a_repeat_or_another_rank():
    rig = Rig(**PROMOTE)
    assert rig.report(rig.start(), 1, 0.5) == rig.report(0, 1, 0.5) == "continue"
    assert rig.report(0, 1, checkpoint="saved") == rig.report(0, 1, 0.5) == "pause"
    rig.report(rig.start(), 1, 0.5)
    assert (rig.report(1, 2, 0.4), rig[1].reason) == ("stop", "NoCheckpoint")


def test_thinning_keeps_both_ends_and_even_spacing():
    curve = []
    for start in range(1, 10_000, 7):
        curve = bounds.thin(curve + [(step, 0) for step in range(start, start + 7)])
    steps = [step for step, _ in curve]
    assert (steps[0], steps[-1]) == (1, 10_003)
    assert 60 <= len(steps) <= bounds.MAX_CURVE_POINTS
    assert max(later - earlier for earlier, later in pairwise(steps)) < 10_000 / 40


def test_a_trial_at_many_limits_at_once_stays_under_16_kib():
    rig = Rig(maxSteps=1000, scheduler={"algorithm": "median", "minSteps": 16})
    rig.start({"x": "p" * 4000})
    for step in range(1, 1000):
        rig.report(0, step, 1 / 3 / step, f"{step}".ljust(200, "c"), **{f"{step}".ljust(128, "m"): 1 / 3})
    rig.end(0, exited(1), "<\x01é" * 9000)
    trial = rig.state.trials[0]
    stored = json.dumps(trial.with_status(bounds.fit(trial, trial.status)).to_dict(), separators=(",", ":"))
    assert len(stored.replace("<", "\\u003c")) < MAX_TRIAL_BYTES - 1000


def test_a_progress_bar_does_not_push_the_error_out_of_the_log_tail():
    assert bounds.log_tail("ValueError: no\r\n" + "\r 50%" * 5000 + "\r100%\n") == "ValueError: no\n100%\n"
