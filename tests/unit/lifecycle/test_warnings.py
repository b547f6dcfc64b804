"""Closing results, targets, savings, and the warnings that come from reports or from a whole search."""

import math

import pytest

from rungwise.api.report import Report
from rungwise.api.spec import Objective
from rungwise.results.search_warnings import wrong_mode
from tests.unit.lifecycle.rig import Rig, exited

NONE = {"algorithm": "none"}


def train(rig, *losses, seconds=0, start_up=0):
    index = rig.start()
    rig.now += start_up
    for step, loss in enumerate(losses, 1):
        rig.now += seconds
        if rig.report(index, step, loss) != "continue":
            break
    return index


def closing(loss=None, **metrics):
    return Report(None, metrics | ({} if loss is None else {"loss": loss}), is_closing=True)


@pytest.mark.parametrize("select", ["last", "best"])
def test_a_closing_result_replaces_the_curves_enters_no_rung_and_ends_nothing(select):
    rig = Rig(objective={"metric": "loss", "mode": "min", "select": select}, maxSteps=3, maxTrials=2, scheduler=NONE)
    for curve, result in (((3, 2, 1), 5), ((3, 3, 3), 4)):
        index = train(rig, *curve)
        assert [rig.send(index, closing(result)).action for _ in range(2)] == ["continue"] * 2
        rig.end(index)
    summary = rig.summary()
    assert (summary.best.trial[-1], summary.best.value, summary.warnings, rig[0].curve) == ("1", 4, [], "1:3 2:2 3:1")


def test_a_closing_result_needs_no_curve_and_outlives_its_pod():
    rig = Rig(maxSteps=9)
    rig.report(rig.start(), 1, 0.1)
    assert rig.send(rig.start(), closing(7)).action == "continue"
    assert (rig.end(1, exited(143, deleted_at=5)), rig[1].value, rig[1].rungs) == ("Completed", 7, [])


def test_finishing_without_the_objective_makes_the_result_so_far_final():
    rig = Rig()
    rig.send(train(rig, 2, 1), closing(size=3))
    assert (rig[0].final, rig[0].value, rig[0].metrics) == (True, 1, {"loss": 1, "size": 3})


@pytest.mark.parametrize(
    ("reports", "value", "warning"),
    [
        ([Report(4, {"loss": 9})], 1, "kept coming after the final step: 1 from step 3 was taken, and the later 9"),
        ([Report(1, {"loss": 9})], 1, "steps of loss start again: 9 came for step 1 after step 3"),
        ([closing(5), closing(6)], 6, "two closing results"),
        ([closing(5), Report(4, {"loss": 9})], 5, "kept coming after the final step: 5"),
    ],
)
def test_a_dropped_objective_is_told_and_lets_the_trial_end(reports, value, warning):
    rig = Rig(maxSteps=3)
    verdict = rig.send(train(rig, 3, 2, 1), *reports)
    assert (verdict.action, rig[0].value) == ("continue", value)
    assert warning in verdict.warning
    rig.end(0, exited(0))
    summary = rig.summary()
    is_weak = reports[0].is_closing and not reports[-1].is_closing  # The closing result stands, whatever follows it.
    assert warning in (summary.warnings[0] if is_weak else summary.message)
    assert (summary.reason == "AmbiguousResult") != is_weak


def test_a_long_batch_that_is_sent_again_raises_no_warning():
    rig, batch = Rig(), [Report(step, {"loss": 1 / step}) for step in range(1, 1000)]
    rig.send(rig.start(), *batch)
    assert rig.send(0, *batch).warning is None


def test_a_closing_result_that_is_not_finite_diverges():
    rig = Rig()
    rig.send(train(rig, 1), closing(math.nan))
    assert (rig[0].reason, rig.summary().best) == ("Diverged", None)


def test_the_trial_that_meets_the_target_runs_to_its_end_unjudged_and_keeps_a_value_that_meets_it():
    rig = Rig(objective={"metric": "loss", "mode": "min", "target": 1}, maxSteps=9)
    index = train(rig, 2, 1, 0.5, 3, seconds=3600)
    assert (rig[index].value, len(rig[index].rungs), rig[index].phase) == (0.5, 1, "Running")
    assert "missed it again at step 4: it was 3" in rig.summary().warnings[0]
    assert rig.report(index, 9, 0.7) == "continue"
    rig.end(index)
    assert (rig.summary().reason, rig.summary().best.value, rig.summary().warnings) == ("TargetReached", 0.7, [])


def test_without_max_steps_a_script_that_trains_until_it_is_stopped_still_is():
    rig = Rig(objective={"metric": "loss", "mode": "min", "target": 1})
    index = train(rig, 2, *[1] * 99, seconds=30)
    assert rig[index].step == 22
    assert "Set maxSteps" in rig.summary().warnings[0]


def test_savings_count_what_a_whole_training_really_takes_and_no_start_up():
    rig = Rig(maxSteps=27, maxTrials=3)
    rig.end(train(rig, *[1] * 9, seconds=2, start_up=20))
    train(rig, 2, 2, 2, seconds=5, start_up=20)
    rig.report(rig.start(), 3, 2)  # Too early to be timed.
    summary = rig.summary()
    assert (summary.steps_saved, summary.gpu_seconds, summary.gpu_seconds_saved) == (12, 73, 6 * 5 + 6 * 3.5)
    assert "No trial reaches maxSteps (27)" in summary.warnings[0]


@pytest.mark.parametrize(("results", "is_warned_of"), [((1, 1, 1), True), ((1, 1, 2), False), ((1,), False)])
def test_every_result_the_same_is_a_warning(results, is_warned_of):
    rig = Rig(maxTrials=len(results))
    for result in results:
        rig.end(train(rig, result))
    assert ["gave the same loss" in each for each in rig.summary().warnings] == [True] * is_warned_of


def test_a_winner_among_failures_comes_with_a_word_of_them():
    rig = Rig(maxTrials=4)
    for code in (1, 1, 0, 1):
        rig.end(train(rig, 1), exited(code))
    assert rig.summary().warnings[0].startswith("3 of 4 trials failed (3 Error)")


def test_too_many_metrics_is_advice_and_no_warning():
    rig = Rig()
    rig.send(rig.start(), Report(1, {f"metric-{number}": 1 for number in range(200)}))
    assert (rig.summary().warnings, len(rig.summary().advice)) == ([], 1)


def test_warnings_that_an_earlier_release_stored_without_codes_still_show():
    rig = Rig(maxSteps=3)
    rig.store(train(rig, 3, 2, 1), rig[0].model_copy(update={"warnings": ["An old one: as it was."]}))
    rig.report(0, 4, 9)
    assert sorted(each[:10] for each in rig.summary().warnings) == ["An old one", "loss kept "]


LOWER = ["loss", "val_loss", "eval/Loss", "validation_0-logloss", "valLoss", "RMSE", "top1_error", "dice_loss", "wer"]
HIGHER = ["accuracy", "val_acc", "Acc@1", "valid_0's auc", "f1", "macro_f1", "mAP50", "episode_reward"]
NEITHER = ["score", "neg_log_loss", "accuracy_drop", "acceleration", "terror", "size_mb", "remap"]


@pytest.mark.parametrize("metric", LOWER + HIGHER + NEITHER)
def test_a_mode_that_goes_against_the_metrics_name_is_noticed(metric):
    warned_of = [mode for mode in ("min", "max") if wrong_mode(Objective(metric=metric, mode=mode))]
    assert warned_of == (["max"] if metric in LOWER else ["min"] if metric in HIGHER else [])


def test_a_loss_whose_sign_the_script_has_turned_may_be_maximised():
    assert wrong_mode(Objective(metric="loss", mode="max"), best_value=-0.3) is None
