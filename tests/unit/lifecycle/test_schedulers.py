import math
import pickle
import random
from collections import Counter

import optuna
import pytest

from rungwise.api.errors import SpecError
from rungwise.api.reasons import TrialPhase
from rungwise.api.report import Action, Report
from rungwise.lifecycle import moves
from rungwise.lifecycle.state import TuningState
from rungwise.lifecycle.verdicts import apply_reports
from rungwise.schedulers import make_scheduler
from tests.unit.lifecycle.rig import Rig, spec_of

optuna.logging.set_verbosity(optuna.logging.ERROR)


def scheduler(**spec):
    return make_scheduler(spec_of(**spec))


@pytest.mark.parametrize("mode", ["min", "max"])
@pytest.mark.parametrize("seed", range(8))
def test_asha_decides_as_optunas_successive_halving_pruner(seed, mode):
    chance = random.Random(seed)
    first, factor, end = chance.randint(1, 3), chance.randint(2, 4), 40
    rig = Rig(
        objective={"metric": "loss", "mode": mode},
        maxSteps=end,
        scheduler={"minSteps": first, "reductionFactor": factor},
    )
    pruner = optuna.pruners.SuccessiveHalvingPruner(first, factor)
    oracle = optuna.create_study(direction=f"{mode}imize", pruner=pruner, sampler=optuna.samplers.RandomSampler())
    running, decisions = {}, Counter()
    while len(rig.state.trials) < 50:
        if len(running) < 5:
            running[rig.start()] = oracle.ask()
        index = chance.choice(sorted(running))
        step = int(rig[index].step or 0) + chance.choice([1, 1, 2, 7])  # Skips steps, and at times whole rungs.
        if step >= end:
            del running[index]
            continue
        value = chance.randint(0, 9) / 10  # Few values, so many ties.
        running[index].report(value, step)
        action = rig.report(index, step, value)
        assert (action is Action.STOP) == running[index].should_prune()
        decisions[action] += 1
        if action is Action.STOP:
            del running[index]
    assert min(decisions[Action.STOP], decisions[Action.CONTINUE]) > 10


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_a_non_finite_objective_never_wins_and_moves_no_cutoff(bad):
    rig = Rig(maxSteps=9)
    rig.report(rig.start(), 1, 0.5)
    before = rig.summary()
    diverged = rig.start()
    rig.report(diverged, 0.5, 0.01)
    assert rig.report(diverged, 1, bad) is Action.STOP
    after = rig.summary()
    assert (rig[diverged].reason, rig[diverged].value) == ("Diverged", None)
    assert (after.rungs, after.best, after.trials.failed) == (before.rungs, before.best, 0)


@pytest.mark.parametrize(
    ("spec", "rungs"),
    [
        ({"maxSteps": 27}, [(3, 9)]),
        ({"maxSteps": 100}, [(12, 36)]),
        ({"maxSteps": 1}, [()]),
        ({}, [()]),
        ({"maxSteps": 1, "scheduler": {"minSteps": 0.1}}, [(0.1, 0.3, 0.9)]),
        ({"maxSteps": 27, "scheduler": {"brackets": 3}}, [(3, 9), (9,), ()]),
        ({"maxSteps": 10, "scheduler": {"algorithm": "median", "minSteps": 3}}, [(3, 6, 9)]),
    ],
)
def test_rungs(spec, rungs):
    assert list(scheduler(**spec).brackets) == rungs


@pytest.mark.parametrize(
    ("spec", "path"),
    [
        ({"scheduler": {"algorithm": "median"}}, "spec.maxSteps"),
        ({"maxSteps": 9, "scheduler": {"minSteps": 9}}, "spec.scheduler.minSteps"),
        ({"maxSteps": 1e15, "scheduler": {"algorithm": "pbt", "minSteps": 1}}, "spec.scheduler.minSteps"),
        ({"maxSteps": 9, "scheduler": {"brackets": 4}}, "spec.scheduler.brackets"),
        ({"maxSteps": 9, "maxTrials": 4, "scheduler": {"algorithm": "pbt", "population": 4}}, "spec.maxTrials"),
    ],
)
def test_settings_that_do_not_fit_name_their_field(spec, path):
    with pytest.raises(SpecError) as error:
        scheduler(**spec).check_max_trials()
    assert error.value.path == path


def test_brackets_get_hyperbands_shares():
    asha = scheduler(maxSteps=27, scheduler={"brackets": 3})
    shares = Counter(map(asha.bracket, range(110)))
    assert [shares[bracket] for bracket in range(3)] == pytest.approx([60, 30, 20], abs=2)


def test_median_stops_the_worse_half_once_it_has_four_values():
    rig = Rig(maxSteps=9, scheduler={"algorithm": "median"})
    assert [rig.report(rig.start(), 1, loss) for loss in (1, 2, 3, 4, 2.5, 2.6)] == ["continue"] * 3 + [
        "stop",
        "continue",
        "stop",
    ]


def loss_of(trial, step):
    return trial.spec.params["x"] + 1 / step


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(
    "settings",
    [{}, {"brackets": 2}, {"mode": "promote"}, {"algorithm": "median"}, {"algorithm": "pbt", "population": 4}],
)
def test_every_scheduler_comes_to_an_end_within_its_limits(settings, seed):
    chance = random.Random(seed)
    limits = {"maxTrials": chance.randint(5, 14), "parallelism": chance.randint(1, 5)}
    rig = Rig(maxSteps=9, scheduler=settings, failurePolicy={"maxFailedTrials": 99}, **limits)
    for _ in rig.play(chance, loss_of, fail_chance=0.03 * (seed % 2)):
        assert len(rig.state.slots.active) <= limits["parallelism"]
    summary = rig.summary()
    assert summary.finished
    assert len(rig.state.trials) <= limits["maxTrials"]
    assert summary.trials.succeeded >= 1 or summary.trials.failed
    rebuilt = TuningState(rig.state.tuning, rig.state.trials.values())
    rig.state = rebuilt
    assert rig.summary() == summary


def test_promotion_pauses_until_a_trial_ranks_in_the_top_third():
    rig = Rig(maxSteps=3, scheduler={"mode": "promote", "minSteps": 1})
    assert [rig.report(rig.start(), 1, loss, "saved") for loss in (2, 3, 1)] == ["pause", "pause", "continue"]


def test_promotion_repeats_no_training_and_runs_the_best_to_the_end():
    rig = Rig(maxSteps=9, maxTrials=9, parallelism=1, scheduler={"mode": "promote"})
    list(rig.play(random.Random(0), loss_of))
    trials = rig.state.trials.values()
    assert rig.summary().best.params == min((trial.spec.params for trial in trials), key=lambda params: params["x"])
    assert all(trial.status.steps_used == trial.status.step for trial in trials)


def test_pbt_replaces_the_weakest_with_a_clone_of_the_strongest():
    rig = Rig(maxSteps=2, maxTrials=9, parallelism=2, scheduler={"algorithm": "pbt", "population": 4})
    list(rig.play(random.Random(0), loss_of))
    *founders, clone = rig.state.trials.values()
    strongest, *_, weakest = sorted(founders, key=lambda trial: trial.spec.params["x"])
    assert clone.spec.parent.to_dict() == {"trial": strongest.name, "step": 1, "checkpoint": f"{strongest.index}@1"}
    assert clone.status.attempt.restore_from == f"{strongest.index}@1"
    assert [trial for trial in founders if trial.status.phase is TrialPhase.PRUNED] == [weakest]


def test_a_search_keeps_the_scheduler_that_it_began_with_until_a_repair_starts_it_afresh():
    rig = Rig(maxSteps=9)
    assert rig.summary().scheduler == "asha"
    under_another_default = rig.summary().model_copy(update={"scheduler": "median"})
    for max_steps, name, rungs in ((9, "median", 8), (27, "asha", 2)):
        rig = Rig(maxSteps=max_steps)
        rig.state = TuningState(rig.state.tuning.model_copy(update={"status": under_another_default}))
        assert (rig.summary().scheduler, len(rig.summary().rungs)) == (name, rungs)


@pytest.mark.parametrize("settings", [{"brackets": 2}, {"mode": "promote"}, {"algorithm": "pbt", "population": 4}])
def test_reading_the_state_does_not_change_it(settings):
    rig = Rig(maxSteps=9, maxTrials=8, parallelism=2, scheduler=settings)
    for _ in rig.play(random.Random(0), loss_of, fail_chance=0.05):
        before = pickle.dumps(rig.state)
        rig.summary()
        moves.next_move(rig.state, rig.now)
        for index in rig.state.slots.active:
            apply_reports(rig.state, rig.state.trials[index], [Report(8, {"loss": 9.0}, "saved")], rig.now)
        assert pickle.dumps(rig.state) == before
