"""spec.confirm under the real controller."""

from collections import Counter
from random import Random
from statistics import mean

import pytest

from rungwise.backend import Kind
from tests.controller.training import Training, with_each_scheduler
from tests.controller.world import curve

POINTS = [{"x": 0.6}, {"x": 0.7}, {"x": 0.1}]


def noise(index):
    return Random(index).gauss(0, 0.001)


def repeats(world):
    return {index: each for index, each in world.trials.items() if {"repeatOf", "baseline"} & each["spec"].keys()}


def variables(world, index):
    pod = world.store.get(Kind.POD, world[index]["attempt"]["pod"])
    return {each["name"]: each["value"] for each in pod["spec"]["containers"][0]["env"]}


@with_each_scheduler
def test_the_best_and_the_baseline_run_again_unpruned_through_a_restart(world_of, scheduler):
    confirm = {"top": 2, "repeats": 3, "baseline": {"x": 1.5}}
    world = world_of(maxSteps=9, maxTrials=14, scheduler=scheduler, confirm=confirm)
    status = Training(world, saves=True, noise=noise).run_through_a_restart(lambda: len(repeats(world)) >= 4)

    assert world.outcome == ("Succeeded", "MaxTrialsReached") and status["warnings"] == []
    assert (len(world.trials), status["repeatsStarted"], status["rungs"][0]["trials"]) == (23, 9, 14)
    again = repeats(world).values()
    assert {(each["status"]["phase"], each["status"]["step"], len(each["status"]["rungs"])) for each in again} == {
        ("Succeeded", 9, 0)
    }
    for finalist in status["confirmation"]:
        values = [each["status"]["value"] for each in again if each["spec"]["params"] == finalist["params"]]
        assert finalist["runs"] == len(values) == 3
        assert finalist["low"] < finalist["mean"] == pytest.approx(mean(values)) and finalist["mean"] < finalist["high"]
    winner, _, baseline = status["confirmation"]
    assert (baseline["baseline"], baseline["params"]) == (True, {"x": 1.5})
    assert [status["best"][key] for key in ("trial", "value", "runs")] == [winner["trial"], winner["mean"], 3]
    assert "is better than the baseline" in status["message"] and "the runner-up" in status["message"]


def test_confirm_can_be_added_after_the_end_and_unseats_a_lucky_winner(world_of):
    world = world_of(initialPoints=POINTS, maxTrials=3, parallelism=1)
    training = Training(world, steps=1, noise=lambda index: -0.5 if index == 0 else noise(index))
    assert training.run()["best"]["params"] == {"x": 0.6}
    status = training.carry_on(confirm={"top": 2, "repeats": 4})
    assert status["best"]["params"] == {"x": 0.7}
    assert status["confirmation"][1]["searchValue"] == pytest.approx(0.51)
    assert status["confirmation"][1]["mean"] == pytest.approx(1.01, abs=0.005), "the lucky run is no part of it"
    assert "is better than the runner-up" in status["message"]

    status = training.carry_on(confirm={"top": 2, "repeats": 5}, maxTrials=4)
    assert Counter(each["runs"] for each in status["confirmation"])[5] >= 2
    assert len(world.trials) - len(repeats(world)) == 4

    world.delete_trials(*repeats(world))
    world.restart_operator()
    world.settle()
    assert (world.status["best"], world.status["confirmation"]) == (status["best"], status["confirmation"])


def test_the_search_shares_one_seed_and_every_repeat_has_its_own(world_of):
    world, seeds = world_of(confirm={"top": 2, "repeats": 2}, maxSteps=9, scheduler={"mode": "promote"}), {}

    def note():
        seeds.update({index: variables(world, index) for index in world.running})

    Training(world, saves=True, noise=noise).run(until=note)
    assert seeds[0]["RUNGWISE_SEED"] == seeds[1]["RUNGWISE_SEED"] == "1"
    assert len({each["RUNGWISE_SEED"] for each in seeds.values()}) == 5
    assert seeds[2]["RUNGWISE_DECISION_STEPS"] == "9" and "RUNGWISE_MAY_PAUSE" not in seeds[2]


def test_a_script_that_ignores_the_seed_is_named_and_no_difference_is_claimed(world_of):
    world = world_of(confirm={"top": 2, "repeats": 2})
    status = Training(world, steps=1).run()
    (warning,) = status["warnings"]
    assert "ignores the seed" in warning and "trial.seed()" in warning
    assert "is better than" not in status["message"]


@with_each_scheduler
def test_a_budget_pays_for_the_repeats_too(world_of, scheduler):
    confirm = {"top": 2, "repeats": 3}
    world = world_of(maxSteps=9, maxTrials=None, budget={"steps": 160}, scheduler=scheduler, confirm=confirm)
    training = Training(world, saves=True, noise=noise)
    status = training.run_through_a_restart(lambda: len(repeats(world)) >= 3)
    assert world.outcome == ("Succeeded", "BudgetSpent") and status["warnings"] == []
    assert [each["runs"] for each in status["confirmation"]] == [3, 3]
    assert 140 <= training.steps_trained <= 160


def test_a_budget_that_cannot_pay_says_so_and_can_be_raised(world_of):
    world = world_of(maxSteps=9, maxTrials=None, budget={"steps": 120})
    training = Training(world, noise=noise)
    best, trials = training.run()["best"], len(world.trials)
    status = training.carry_on(confirm={"top": 2, "repeats": 3})
    assert status["warnings"] == ["6 repeats of confirm have not run. Raise the budget or the timeout, and they will."]
    assert status["best"] == best
    status = training.carry_on(budget={"steps": status["budget"]["spent"] + 54})
    assert [each["runs"] for each in status["confirmation"]] == [3, 3] and status["warnings"] == []
    assert len(world.trials) == trials + 6


def test_a_met_target_ends_the_search_but_neither_the_tuning_nor_a_repeat(world_of):
    objective = {"metric": "loss", "mode": "min", "target": 0.3}
    world = world_of(
        objective=objective, maxSteps=9, maxTrials=9, initialPoints=POINTS, confirm={"top": 1, "repeats": 2}
    )
    status = Training(world, noise=noise).run()
    assert world.outcome == ("Succeeded", "TargetReached")
    assert len(world.trials) == 4 and [each["status"]["step"] for each in repeats(world).values()] == [9, 9]
    assert status["best"]["runs"] == 2


def test_a_partial_baseline_takes_the_rest_from_the_winner_and_may_win(world_of):
    parameters = [
        {"name": "x", "float": {"min": 0, "max": 0.2}},
        {"name": "y", "choice": ["a", "b"]},
        {"name": "twice", "expression": "2 * x"},
    ]
    world = world_of(parameters=parameters, confirm={"top": 1, "repeats": 2, "baseline": {"x": "7e-1"}})
    status = Training(world, steps=1, noise=noise).run()
    baseline, finalist = status["confirmation"]
    assert baseline["params"] == status["best"]["params"] == {"x": 0.7, "y": finalist["params"]["y"], "twice": 1.4}
    assert "The baseline, " in status["message"]


def test_a_baseline_that_is_a_finalist_is_run_only_once_over(world_of):
    world = world_of(initialPoints=POINTS, confirm={"top": 2, "repeats": 2, "baseline": {"x": 0.6}})
    status = Training(world, steps=1, noise=noise).run()
    assert [each.get("baseline") for each in status["confirmation"]] == [None, True] and len(repeats(world)) == 4


def test_a_repeat_that_is_lost_does_not_make_a_finalist_less_steady(world_of):
    world = world_of(initialPoints=POINTS[:2], confirm={"top": 2, "repeats": 4}, parallelism=8)
    world.complete(0, 0.5)
    world.complete(1, 0.1)
    for index in (2, 3):
        world.send(index, curve(["NaN"]))
    world.exit(4, 1)
    for index, loss in ((5, 0.5), (6, 0.1), (7, 0.51), (8, 0.11), (9, 0.52)):
        world.complete(index, loss)
    assert world.status["best"]["params"] == {"x": 0.7} and "is better than" in world.status["message"]


def test_repeats_that_fail_or_diverge_end_nothing_and_are_warnings(world_of):
    policy = {"maxFailedTrials": 0}
    world = world_of(initialPoints=POINTS[:2], confirm={"top": 2, "repeats": 3}, parallelism=6, failurePolicy=policy)
    world.complete(0, 0.5)
    world.complete(1, 0.1)
    world.send(2, curve(["NaN"]))
    world.exit(3, 1)
    for index, loss in ((4, 0.1), (5, 0.5), (6, 0.11), (7, 0.52)):
        world.complete(index, loss)
    assert world.outcome == ("Succeeded", "MaxTrialsReached")
    assert world.status["best"]["params"] == {"x": 0.6}, (
        "the other has the better mean, of the runs that did not diverge"
    )
    assert ["diverged" in each for each in world.status["warnings"]] == [True, False]
    assert "1 repeats failed" in world.status["warnings"][1] and "is steadier than" in world.status["message"]


def test_a_finalist_that_was_feasible_by_luck_does_not_win(world_of):
    objective = {"metric": "loss", "mode": "min", "subjectTo": ["latency < 5"]}
    world = world_of(objective=objective, initialPoints=POINTS, confirm={"top": 2, "repeats": 2})
    latencies = {0.6: iter([3, 3, 3]), 0.7: iter([4.9, 5.2, 5.4])}
    status = Training(
        world, steps=1, noise=noise, others=lambda params, _: {"latency": next(latencies[params["x"]])}
    ).run()
    assert (status["best"]["params"], status["best"]["metrics"]) == ({"x": 0.6}, {"latency": 3})
    assert "on average, latency 5.3 breaks latency < 5" in status["warnings"][0]


def test_a_winner_whose_repeats_gave_no_result_does_not_lose_to_the_baseline(world_of):
    world = world_of(maxTrials=1, confirm={"top": 1, "repeats": 2, "baseline": {"x": 2}}, parallelism=4)
    world.complete(0, 0.1)
    for index in (1, 3):
        world.edit_trial(index, stop=True)
    world.complete(2, 0.9)
    world.complete(4, 0.91)
    assert world.status["best"]["value"] == 0.1
    assert "gave a result, so the search's own winner is shown" in world.status["warnings"][0]


def test_a_target_that_the_repeats_miss_is_a_warning(world_of):
    world = world_of(objective={"metric": "loss", "mode": "min", "target": 0.2}, maxTrials=1, confirm={"repeats": 2})
    for index, loss in enumerate((0.1, 0.9, 0.91)):
        world.complete(index, loss)
    assert "the mean of fresh runs misses it with 0.905" in world.status["warnings"][0]


def test_a_baseline_that_has_been_replaced_cannot_win(world_of):
    parameters = [{"name": "x", "float": {"min": 0.1, "max": 0.2}}]
    world = world_of(parameters=parameters, confirm={"top": 1, "repeats": 2, "baseline": {"x": 0.7}})
    training = Training(world, steps=1, noise=noise)
    assert training.run()["best"]["params"] == {"x": 0.7}
    status = training.carry_on(confirm={"top": 1, "repeats": 2, "baseline": {"x": 0}})
    assert status["best"]["params"]["x"] <= 0.2 and len(status["confirmation"]) == 2


@pytest.mark.parametrize("deleted", ["all", "repeats", "one repeat", "the winner"])
@pytest.mark.parametrize(("new_x", "wins"), [(0.1, False), (0.7, True)])
def test_deleting_trials_loses_no_confirmed_winner(world_of, deleted, new_x, wins):
    points = [{"x": 0.6}, {"x": 0.4}]
    world = world_of(initialPoints=points, confirm={"top": 2, "repeats": 2})
    training = Training(world, steps=1, saves=True, noise=noise)
    before = training.run()
    world.delete_trials(
        *{"all": world.trials, "repeats": repeats(world), "one repeat": [2], "the winner": [0]}[deleted]
    )
    world.settle()
    world.restart_operator()
    after = training.carry_on(initialPoints=[*points, {"x": new_x}], maxTrials=3)
    assert after["warnings"] == [] and after["nextIndex"] == 7 + 2 * wins
    assert before["confirmation"][0] in after["confirmation"]
    if wins:
        assert (after["best"]["params"], after["best"]["runs"]) == ({"x": 0.7}, 2)
    else:
        assert after["best"] | {"trialDeleted": None} == before["best"] | {"trialDeleted": None}


@pytest.mark.parametrize("budget", [{"steps": 400}, {"gpuTime": "4000s"}])
def test_a_reserve_for_finalists_that_do_not_exist_goes_to_the_search(world_of, budget):
    objective = {"metric": "loss", "mode": "min", "subjectTo": ["size < 1"]}
    spec = {"maxSteps": 9, "maxTrials": None, "scheduler": {"algorithm": "none"}, "initialPoints": POINTS[:1]}
    world = world_of(objective=objective, budget=budget, confirm={"top": 3, "repeats": 5}, **spec)
    status = Training(world, noise=noise, others=lambda params, _: {"size": int(params["x"] != 0.6)}).run()
    assert (status["best"]["runs"], status["warnings"]) == (5, [])
    assert 0.95 < status["budget"]["spent"] / status["budget"]["total"] <= 1
