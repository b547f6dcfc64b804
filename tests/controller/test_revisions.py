"""A change of what trials run, and a result that is ambiguous, as they reach the operator."""

import pytest

from tests.controller.world import curve

WAITING, AMBIGUOUS = ("Failed", "RevisionChanged"), ("Failed", "AmbiguousResult")


def searched(world_of, **spec):
    world = world_of(maxTrials=4, parallelism=1, **spec)
    for index, loss in enumerate([0.4, 0.1, 0.3, 0.2]):
        world.complete(index, loss)
    world.settle()
    return world


def x_of(world, index):
    return world.trials[index]["spec"]["params"]["x"]


def test_a_change_waits_through_a_restart_and_undoing_it_brings_the_ending_back(world_of):
    world = searched(world_of, ttlAfterFinished="1h")
    before, template = world.status, world.tuning["spec"]["template"]
    world.delete_trials(0, 1)
    world.set_data("week2", maxTrials=9)
    world.settle()
    world.restart_operator()
    world.settle(7200)
    assert world.outcome == WAITING and "DATA changed from none to week2" in world.status["message"]
    assert list(world.trials) == [2, 3] and "not those of the present spec" in world.status["warnings"][0]
    world.edit(template=template, maxTrials=4, ttlAfterFinished=None)
    world.settle()
    assert (world.status["phase"], world.status["trials"]) == ("Succeeded", before["trials"])
    assert world.status["best"]["value"] == 0.1


@pytest.mark.parametrize("standing", [False, True])
def test_restart_counts_anew_tries_the_best_point_first_and_lets_no_old_result_win(world_of, standing):
    world = searched(world_of, budget={"steps": 5}, onChange="restart" if standing else "ask")
    world.delete_trials(0)
    world.set_data("week2")
    world.settle()
    if not standing:
        world.answer("restart")
        world.settle()
    assert "best" not in world.status and x_of(world, 4) == x_of(world, 1)
    for index in range(4, 8):
        world.restart_operator()
        world.settle()
        world.complete(index, index)
    world.settle()
    assert (world.status["best"]["value"], world.status["budget"]["spent"], len(world.trials)) == (4, 4, 7)
    assert world[4]["revision"] == world.status["revisions"][-1]["id"] != world[3]["revision"]


@pytest.mark.parametrize(
    ("before", "after", "asks"),
    [
        ({}, {"fingerprints": {"data": "week-2"}}, True),
        ({}, {"fingerprints": {"the data train": "1f"}}, True),
        ({"data": {"train": "/v1"}}, {"data": {"train": "/v2"}}, True),
        ({}, {"fingerprints": {"the file train.py": "1f"}}, False),
    ],
)
def test_naming_other_data_is_a_change_but_a_first_look_at_the_code_is_not(world_of, before, after, asks):
    world = searched(world_of, **before)
    world.edit(**after)
    world.settle()
    assert (world.outcome == WAITING) == asks


def test_keep_answers_one_change_and_going_back_needs_no_answer(world_of):
    world = searched(world_of)
    template = world.tuning["spec"]["template"]
    world.set_data("week2", maxTrials=5)
    world.settle()
    world.answer("keep")
    world.settle()
    world.complete(4, 0.5)
    assert (world.status["phase"], world.status["best"]["value"]) == ("Succeeded", 0.1)
    world.set_data("week3")
    world.settle()
    assert world.outcome == WAITING
    world.edit(template=template)
    world.settle()
    assert world.status["phase"] == "Succeeded"


def test_memory_and_placement_ask_nothing(world_of):
    world = searched(world_of)
    template = world.tuning["spec"]["template"]
    template["spec"]["containers"][0]["resources"] = {"limits": {"memory": "9Gi"}}
    template["spec"]["nodeSelector"], template["metadata"] = {"zone": "b"}, {"labels": {"team": "vision"}}
    world.edit(template=template, maxTrials=5)
    world.settle()
    assert world.running == [4] and world[4]["revision"] == world[0]["revision"]


def test_without_a_result_the_search_starts_again_and_no_old_trial_reports(world_of):
    world = world_of()
    world.set_data("week2")
    world.settle()
    assert world.phases == ["Cancelled", "Cancelled", "Running", "Running"]


@pytest.mark.parametrize("action, best", [("keep", 0.1), ("restart", 0.5)])
def test_a_tag_that_moves_is_a_change(world_of, action, best):
    world = world_of(maxTrials=2, parallelism=1)
    world.node.digest = "sha256:second"
    world.complete(0, 0.1)
    world.restart_operator()
    world.settle(60)
    assert world.outcome == WAITING and "sha256:second" in world.status["message"] and not world.pods_with_a_gpu
    world.answer(action)
    world.settle()
    while world.running:
        world.complete(world.running[0], 0.5)
    assert (world.status["phase"], world.status["best"]["value"]) == ("Succeeded", best)


def test_a_maximised_loss_stops_at_its_first_value_and_the_edit_carries_on(world_of):
    world = world_of(objective={"metric": "loss", "mode": "max"}, maxSteps=9)
    world.report(0, 1, 0.5)
    world.settle()
    world.restart_operator()
    world.settle()
    assert world.outcome == AMBIGUOUS and "Set objective.mode to min" in world.status["message"]
    assert "best" not in world.status and not world.pods_with_a_gpu
    world.edit(objective={"metric": "loss", "mode": "min"})
    world.settle()
    assert world.running == [2, 3]


def test_an_accepted_code_carries_on_with_a_warning(world_of):
    world = world_of(objective={"metric": "loss", "mode": "max"}, maxSteps=9)
    world.report(0, 1, 0.5)
    world.settle()
    world.edit(acceptWarnings=["WrongMode"])
    world.settle()
    world.report(0, 1, 0.5)
    world.settle()
    assert world.running == [0, 1] and "lower is better" in world.status["warnings"][0] and world.status["specLocked"]


@pytest.mark.parametrize("losses, outcome", [([3, 2, 1], "AmbiguousResult"), ([1, 1, 1], "MaxTrialsReached")])
def test_parameters_without_effect_stop_the_search_and_a_flat_objective_does_not(world_of, losses, outcome):
    world = world_of(maxTrials=6, parallelism=1)
    while world.running:
        world.send(index := world.running[0], curve(losses))
        world.exit(index)
        world.settle()
    assert world.status["reason"] == outcome


@pytest.mark.parametrize("slower", ["1.2 s", "2 minutes"])
def test_units_that_differ_between_trials_stop_the_search_and_the_setting_converts_them(world_of, slower):
    world = world_of(objective={"metric": "latency", "mode": "min"}, metrics={"source": "stdout"})

    def finish():
        for index, printed in zip(world.running, [slower, "900 ms"], strict=True):
            world.exit(index, log=f"latency: {printed}")
        world.settle()

    finish()
    assert world.outcome == AMBIGUOUS and '{"latency": "ms"}' in world.status["message"]
    world.edit(metrics={"source": "stdout", "units": {"latency": "ms"}})
    world.settle()
    finish()
    assert world.status["best"]["value"] == 900


def test_no_files_are_removed_while_the_ranking_is_in_doubt(world_of):
    spec = {"objective": {"metric": "latency", "mode": "min"}, "metrics": {"source": "stdout"}}
    world = world_of(checkpoints={"claimName": "data", "keep": 1}, **spec)
    for index, printed in zip(world.running, ["1.2 s", "900 ms"], strict=True):
        world.exit(index, log=f"latency: {printed}")
    world.settle()
    assert world.outcome == AMBIGUOUS and not any("files" in each["status"] for each in world.trials.values())


def test_a_timeout_keeps_the_blocker(world_of):
    world = world_of(timeout="1h", parallelism=1)
    world.node.room = 0
    world.exit(0, 1)
    world.settle(7200)
    assert world.status["reason"] == "TimedOut" and "held up by NoGPU" in world.status["message"]
