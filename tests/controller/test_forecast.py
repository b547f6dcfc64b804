"""The forecast scheduler under the real controller."""

import pytest

from tests.controller.training import Training

SPEC = {"maxSteps": 9, "maxTrials": None, "parallelism": 3, "budget": {"steps": 150}}


def slow_starters_win(params, step):
    """The higher x, the worse at first and the better in the end."""
    return round(params["x"] * (1 - step / 2.5) + 20 / step, 5)


@pytest.mark.parametrize("saves", [False, True], ids=["from-step-0", "from-its-checkpoint"])
def test_it_learns_that_slow_starters_win_and_goes_back_to_one_that_it_had_stopped(world_of, saves):
    world = world_of(failurePolicy={"trialTimeout": "112s"}, **SPEC)
    training = Training(world, slow_starters_win, saves)
    training.run(until=lambda: len(world.trials) > 14)
    world.restart_operator()
    status = training.run()
    assert status["best"]["params"]["x"] == max(trial["spec"]["params"]["x"] for trial in world.trials.values())
    assert status["stepsUsed"] == training.steps_trained <= 150

    again = [world[index] for index in world.trials if world[index]["attempts"] == 2]
    assert again
    assert status["trials"]["failed"] == 0
    for trial in again:
        (rung,) = [each for each in trial["rungs"] if "resumed" in each]
        assert rung["value"] > rung["cutoff"] if "cutoff" in rung else rung["chance"] <= rung["chanceNeeded"]
        assert trial["runs"][0]["reason"] == "BelowCutoff"
        assert trial["attempt"].get("restoreFrom") == (f"saved-{rung['step']}" if saves else None)


def test_each_verdict_has_its_numbers_and_losers_cost_less_than_under_asha(world_of):
    world, asha = world_of(**SPEC), world_of(scheduler={"algorithm": "asha"}, **SPEC)
    for each in (world, asha):
        Training(each).run()
    assert len(world.trials) > len(asha.trials)
    messages = [world[index]["message"] for index in world.trials if world[index]["phase"] == "Pruned"]
    assert "(cut-off " in messages[0]
    assert "its chance to beat the leader is" in messages[-1]


def test_it_ends_without_a_budget_and_stands_still_when_every_value_is_the_same(world_of):
    world = world_of(**SPEC | {"budget": None, "maxTrials": 14, "scheduler": {"algorithm": "forecast"}})
    status = Training(world, lambda params, step: 1e308).run()
    assert (status["reason"], status["trials"]["succeeded"]) == ("MaxTrialsReached", 14)
