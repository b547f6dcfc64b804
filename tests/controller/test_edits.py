"""Looking further: new ranges, choices and points for a Tuning that has results."""

import pytest

from tests.controller.training import Training, with_each_scheduler


def floats(low, high):
    return [{"name": "x", "float": {"min": low, "max": high}}]


def points(world, since=0):
    return [trial["spec"]["params"] for index, trial in sorted(world.trials.items()) if index >= since]


def towards(optimum):
    return lambda params, step: round((params["x"] - optimum) ** 2 + 1 / step, 5)


@with_each_scheduler
def test_a_wider_range_keeps_all_results_and_finds_what_lay_beyond_the_edge(world_of, scheduler):
    world = world_of(maxSteps=9, maxTrials=20, scheduler=scheduler, search={"seed": 1})
    training = Training(world, towards(1.5), saves=True)
    before, trials = training.run(), world.trials
    (advice,) = before["advice"]
    assert "crowd the upper edge of x (0 to 1)" in advice and "set max to 2," in advice

    world.kill_operator()
    world.edit(parameters=floats(0, 2), maxTrials=40)
    world.start_operator()
    world.settle(1)
    assert world.status["best"] == before["best"] and world.status["firstIndex"] == 0
    after = training.run()
    assert world.outcome == ("Succeeded", "MaxTrialsReached") and len(world.trials) == 40
    assert all(world[index]["rungs"][0]["value"] == old["status"]["rungs"][0]["value"] for index, old in trials.items())
    assert after["rungs"][0]["trials"] == 40
    assert after["best"]["params"]["x"] == pytest.approx(1.5, abs=0.15)
    assert after["advice"] == after["warnings"] == []
    assert sum(point["x"] < 0.5 for point in points(world, 20)) <= 2, "it still knows that these are bad"


def test_a_narrower_range_keeps_its_winner_and_learns_from_the_trials_outside(world_of):
    world = world_of(maxSteps=9, maxTrials=16, search={"seed": 3})
    training = Training(world, towards(0.7))
    best = training.run()["best"]
    after = training.carry_on(parameters=floats(0, 0.3), maxTrials=20)
    assert after["best"] == best
    xs = [point["x"] for point in points(world, 16)]
    assert max(xs) <= 0.3 and sum(xs) / len(xs) > 0.18


def test_a_grid_runs_just_the_new_points(world_of):
    def grid(xs, kinds):
        return [{"name": "x", "choice": xs}, {"name": "kind", "choice": kinds}]

    world = world_of(parameters=grid([1, 2], ["a", "b"]), search={"algorithm": "grid"}, maxTrials=None)
    training = Training(world, steps=1)
    training.run()
    training.carry_on(parameters=grid([1, 2, 3], ["b"]))
    assert points(world, 4) == [{"x": 3, "kind": "b"}]
    world.restart_operator()
    training.carry_on(parameters=grid([3], ["a", "b"]))
    assert points(world, 5) == [{"x": 3, "kind": "a"}]
    assert world.outcome == ("Succeeded", "SpaceExhausted")


def test_added_points_run_next_and_once_however_often_the_operator_restarts(world_of):
    world = world_of(initialPoints=[{"x": 0.5}], maxTrials=3, parallelism=1)
    training = Training(world, steps=1)
    training.run()
    more = [{"x": 0.25}, {"x": 0.5}, {"x": 0.7}, points(world)[1]]
    status = training.carry_on(initialPoints=more)
    assert status["warnings"] == ["spec.initialPoints[0] has not run, because maxTrials is used up. Raise it by 2."]
    training.carry_on(maxTrials=4)
    world.restart_operator()
    status = training.carry_on(maxTrials=7)
    xs = [point["x"] for point in points(world)]
    assert xs[3:5] == [0.25, 0.7] and len(set(xs)) == 7
    assert status["warnings"] == [] and status["best"]["params"] == {"x": 0.7}


def test_a_point_outside_the_range_is_skipped_with_a_word_unless_it_has_run(world_of):
    world = world_of(initialPoints=[{"x": 0.9}])
    training = Training(world, steps=1)
    training.run()
    assert training.carry_on(parameters=floats(0, 0.5), maxTrials=3)["warnings"] == []
    (warning,) = training.carry_on(initialPoints=[{"x": 0.9}, {"x": 7}], maxTrials=4)["warnings"]
    assert warning.startswith("spec.initialPoints[1].x: 7 is outside the range") and "skipped" in warning
    assert world.outcome == ("Succeeded", "MaxTrialsReached")


@pytest.mark.parametrize(
    "parameters",
    [
        [{"name": "y", "choice": [1, 2, 3]}],
        [{"name": "x", "choice": [1, 2, 3]}, {"name": "y", "value": 1}],
        [{"name": "x", "int": {"min": 1, "max": 3}}],
        [{"name": "x", "choice": [1, 2, 2.5]}],
    ],
    ids=["renamed", "added", "other kind", "1 would become 1.0"],
)
def test_an_edit_that_changes_what_results_mean_is_refused_and_names_warm_start(world_of, parameters):
    world = world_of(parameters=[{"name": "x", "choice": [1, 2, 3]}], maxTrials=3)
    world.complete(0, 0.5)
    world.edit(parameters=parameters)
    world.settle()
    assert world.status["reason"] == "InvalidSpec" and "warmStart" in world.status["message"]
    assert world.status["best"]["value"] == 0.5 and 1 in world.running


def test_a_new_range_ends_no_trial_that_has_yet_to_report(world_of):
    world = world_of()
    world.edit(parameters=floats(0, 2))
    world.settle()
    assert world.running == [0, 1] and world.status["firstIndex"] == 0


def test_narrowing_away_from_the_failures_lets_a_failed_tuning_carry_on(world_of):
    points = [{"x": x} for x in (0.1, 0.8, 0.9)]
    world = world_of(initialPoints=points, maxTrials=5, parallelism=1, failurePolicy={"maxFailedTrials": 1})
    world.complete(0, 0.5)
    for index in (1, 2):
        world.exit(index, 1)
        world.settle()
    assert world.outcome == ("Failed", "TooManyFailures")
    Training(world, steps=1).carry_on(parameters=floats(0, 0.5))
    assert world.outcome == ("Succeeded", "MaxTrialsReached") and len(world.trials) == 5


def test_an_edit_cannot_take_a_search_past_the_size_limit(world_of, monkeypatch):
    world = world_of(parameters=[{"name": "x", "choice": [1, 2, 3]}], maxTrials=3)
    world.complete(0, 0.5)
    monkeypatch.setattr("rungwise.validation.limits.MAX_KIB", 1)
    world.edit(parameters=[{"name": "x", "choice": list(range(1000))}])
    world.settle()
    assert world.status["reason"] == "InvalidSpec" and "the limit is 1 KiB" in world.status["message"]
    world.edit(parameters=[{"name": "x", "choice": [1, 2, 3, 4]}])
    Training(world, steps=1).run()
    assert world.outcome == ("Succeeded", "MaxTrialsReached") and world.status["firstIndex"] == 0


def test_an_initial_point_does_not_run_again_when_its_trial_has_been_deleted(world_of):
    world = world_of(initialPoints=[{"x": 0.5}])
    training = Training(world, steps=1)
    training.run()
    world.delete_trials(0)
    world.restart_operator()
    status = training.carry_on(maxTrials=3)
    assert {"x": 0.5} not in points(world) and status["warnings"] == []


@pytest.mark.parametrize("scheduler", ["asha", "forecast"])
def test_the_sampler_forgets_deleted_trials_at_once_as_it_does_after_a_restart(world_of, scheduler):
    def next_points(restarts):
        world = world_of(
            search={"seed": 1}, maxSteps=9, maxTrials=20, parallelism=1, scheduler={"algorithm": scheduler}
        )
        training = Training(world)
        training.run(until=lambda: len(world.trials) == 15)
        world.delete_trials(*sorted(range(14), key=lambda index: world[index]["rungs"][0]["value"])[:4])
        world.settle()
        if restarts:
            world.restart_operator()
        training.run()
        return [world.trials[index]["spec"]["params"] for index in range(15, 20)]

    assert next_points(restarts=False) == next_points(restarts=True)
