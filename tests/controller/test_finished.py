"""A finished Tuning is kept as a summary, and one that cannot get pods makes few Trials."""

import pytest

from rungwise.backend import ApiError, Kind
from rungwise.controller.tenants import fair_parts


@pytest.fixture
def finished(in_each_runtime):
    world = in_each_runtime(maxSteps=1, ttlAfterFinished="1h")
    world.exit(0, 1)
    world.complete(1, 0.25)
    return world


def is_unloaded(world):
    return not world.controller.reconcilers and len(world.controller.finished_tunings) == 1


def test_it_is_let_go_and_taken_up_again_for_a_retry_or_more_trials(finished):
    world = finished
    assert is_unloaded(world)
    world.retry(0)
    world.settle()
    world.complete(0, 0.1)
    assert (is_unloaded(world), world.status["best"]["value"]) == (True, 0.1)

    world.restart_operator()
    assert is_unloaded(world)
    world.edit(maxTrials=3)
    world.settle()
    world.complete(2, 0.5)
    assert (is_unloaded(world), world.status["trials"]["succeeded"], world.status["best"]["value"]) == (True, 3, 0.1)


def test_a_retry_that_began_just_before_a_restart_is_carried_through(finished):
    world = finished
    world.retry(0)
    while not world.pods_with_a_gpu:
        world.settle(0.01)
    assert "tally" in world.status
    world.restart_operator()
    world.settle()
    world.complete(0, 0.1)
    assert world.status["best"]["value"] == 0.1


def test_the_deletion_of_its_winner_is_noted(finished):
    finished.delete_trials(1)
    finished.settle()
    assert (finished.status["best"]["trialDeleted"], is_unloaded(finished)) == (True, True)


def test_a_change_right_after_the_end_is_stored_before_it_rests(world_of):
    world = world_of(maxSteps=1, maxTrials=1)
    world.report(0, 1, 0.5)
    world.exit(0)
    while "tally" not in world.status:
        world.settle(0.05)
    world.delete_trials(0)
    world.settle(30)
    assert (world.status["best"].get("trialDeleted"), is_unloaded(world)) == (True, True)


def test_its_ttl_still_ends_it(finished):
    finished.settle(3500)
    assert finished.tuning
    finished.settle(200)
    assert finished.tuning is None


def test_one_from_an_earlier_release_is_read_once(finished):
    world, before = finished, finished.status
    world.kill_operator()
    world.store.put(world.tuning | {"status": {key: value for key, value in before.items() if key != "tally"}})
    world.start_operator()
    world.settle()
    assert (is_unloaded(world), world.status) == (True, before)


def test_its_results_are_read_for_a_warm_start(finished):
    state = finished.run(finished.controller.find_state("ns", "test"))
    assert (sorted(state.trials), state.best.value, is_unloaded(finished)) == ([0, 1], 0.25, True)


def test_refused_pods_stop_new_trials_until_one_is_made(world_of):
    def refuse_pods(verb, manifest):
        if (verb, manifest["kind"]) == ("create", Kind.POD):
            raise ApiError(403, 'pods "x" is forbidden: exceeded quota: none')

    world = world_of(maxTrials=100, parallelism=100, suspend=True)
    world.fault = refuse_pods
    world.edit(suspend=None)
    world.settle(30)
    assert world.status["reason"] == "QuotaExceeded"
    assert len(world.trials) <= 16
    world.fault = lambda *_: None
    world.settle(60)
    assert len(world.running) == 100


def test_a_search_past_the_size_limit_is_refused_unless_it_has_results(world_of, monkeypatch):
    world = world_of(maxSteps=1, maxTrials=3)
    world.complete(0, 0.5)
    monkeypatch.setattr("rungwise.validation.limits.MAX_KIB", 0)
    world.restart_operator()
    world.edit(maxTrials=4)
    world.complete(1, 0.5)
    assert world.running == [2, 3]
    assert world_of().outcome == ("Failed", "InvalidSpec")


def test_a_modest_namespace_gets_all_the_writes_it_wants_and_greedy_ones_share_the_rest():
    assert fair_parts({"a": 4, "b": 4000, "c": 900}, 50) == {"a": 4 / 50, "b": 23 / 50, "c": 23 / 50}
    assert fair_parts({"alone": 4}, 50) == {"alone": 1}
