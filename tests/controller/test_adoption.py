"""A Tuning beside ownerless Trials, in the orders in which a restore brings them."""

import pytest

from rungwise.backend import Kind
from tests.controller.world import NAME, NAMESPACE

VELERO = {"velero.io/restore-name": "monday"}


@pytest.fixture
def backup(world_of):
    """A world with nothing in it, and the Tuning and Trials that it had."""
    world = world_of(maxSteps=1)
    world.complete(0, 0.5)
    world.complete(1, 0.25)
    tuning, trials = world.tuning, list(world.trials.values())
    world.node.delete(Kind.TUNING, NAME)
    world.settle()
    return world, tuning, trials


def restore(world, saved, with_status=True, labels=None, **spec):
    metadata = {"name": saved["metadata"]["name"], "namespace": NAMESPACE}
    metadata["labels"] = saved["metadata"].get("labels", {}) | (labels or {})
    parts = {"metadata": metadata, "spec": saved["spec"] | spec}
    made = world.store.create({"apiVersion": saved["apiVersion"], "kind": saved["kind"]} | parts)
    world.settle(0.2)
    if with_status:
        world.store.put(world.store.get(made["kind"], metadata["name"]) | {"status": saved["status"]})


def assert_adopted(world, tuning, trials):
    assert world.outcome == ("Succeeded", "MaxTrialsReached")
    assert (world.status["best"], world.status["warnings"]) == (tuning["status"]["best"], [])
    assert [each["status"] for each in world.trials.values()] == [each["status"] for each in trials]
    assert {each["metadata"]["ownerReferences"][0]["uid"] for each in world.trials.values()} == {
        world.tuning["metadata"]["uid"]
    }


@pytest.mark.parametrize("with_status", [True, False])
def test_velero_restores_the_tuning_first_and_nothing_runs_again(backup, with_status):
    world, tuning, trials = backup
    restore(world, tuning, with_status, VELERO)
    for trial in trials:
        world.settle(3)
        restore(world, trial, labels=VELERO)
    world.settle(30)
    assert_adopted(world, tuning, trials)


def test_trials_from_an_earlier_release_are_judged_by_their_parameters(backup):
    world, tuning, trials = backup
    for trial in trials:
        del trial["status"]["searchHash"]
        restore(world, trial)
    restore(world, tuning, False, parameters=[{"name": "x", "float": {"min": 5, "max": 6}}])
    world.settle()
    assert world.outcome == ("Pending", "RestoreIncomplete")
    assert "outside the spec's range" in world.status["message"]
    world.edit(parameters=tuning["spec"]["parameters"])
    world.settle()
    assert_adopted(world, tuning, trials)


@pytest.mark.parametrize(
    ("with_status", "spec", "cause"), [(False, {}, "have no status"), (True, {"maxSteps": 9}, "of another search")]
)
def test_what_cannot_be_adopted_is_named_until_it_is_deleted(backup, with_status, spec, cause):
    world, tuning, trials = backup
    for trial in trials:
        restore(world, trial, with_status)
    restore(world, tuning, False, **spec)
    world.settle(600)
    assert (world.outcome, world.pods_with_a_gpu) == (("Pending", "RestoreIncomplete"), set())
    assert cause in world.status["message"]

    world.delete_trials(0, 1)
    world.settle()
    assert world.running == [0, 1]


def test_a_tuning_that_has_started_afresh_stops_when_its_old_trials_arrive(backup):
    world, tuning, trials = backup
    restore(world, tuning, False, maxTrials=9, parallelism=1)
    world.settle()
    restore(world, trials[0])
    world.settle()
    assert world.status["reason"] == "RestoreIncomplete"
    assert "restore it again after all of its Trials" in world.status["message"]


def test_an_operator_that_dies_while_it_adopts_finishes_later(backup):
    world, tuning, trials = backup
    for trial in trials:
        restore(world, trial)
    adopted = []

    def die_at_the_second(verb, _):
        adopted.extend([verb] if verb == "patch" else [])
        return "never arrives" if len(adopted) > 1 else None

    world.fault = die_at_the_second
    restore(world, tuning, False)
    world.settle()
    world.fault = lambda *_: None
    world.restart_operator()
    world.settle()
    assert_adopted(world, tuning, trials)


def test_a_backup_with_fewer_trials_than_its_counts_is_adopted_when_no_more_come(backup):
    world, tuning, trials = backup
    restore(world, tuning, labels=VELERO)
    restore(world, trials[1], labels=VELERO)
    world.settle(100)
    assert_adopted(world, tuning, trials[1:])


def test_a_restored_tuning_that_never_had_a_trial_waits_for_none(world_of):
    world = world_of(suspend=True)
    tuning = world.tuning
    world.node.delete(Kind.TUNING, NAME)
    restore(world, tuning, labels=VELERO)
    world.edit(suspend=None)
    world.settle()
    assert world.running == [0, 1]


def test_an_old_or_oversized_tuning_is_restored_and_gets_its_ttl_anew(backup, monkeypatch):
    world, tuning, trials = backup
    monkeypatch.setattr("rungwise.validation.limits.MAX_KIB", 0)
    world.settle(7200)
    for trial in trials:
        restore(world, trial)
    restore(world, tuning, labels=VELERO, ttlAfterFinished="1h")
    world.settle(3000)
    assert_adopted(world, tuning, trials)
    world.settle(700)
    assert world.tuning is None


def test_a_tuning_that_is_deleted_without_its_trials_does_not_take_them_back(world_of):
    world = world_of(maxSteps=1)
    world.complete(0, 0.5)
    world.complete(1, 0.25)
    world.held_events = []
    world.store.put(
        world.tuning | {"metadata": world.tuning["metadata"] | {"deletionTimestamp": "2026-01-01T00:00:00Z"}}
    )
    for trial in world.trials.values():  # Their watch is ahead of the Tunings'.
        world.deliver(world.store.put(trial | {"metadata": trial["metadata"] | {"ownerReferences": []}}), False)
    world.settle(3)
    assert [trial["metadata"]["ownerReferences"] for trial in world.trials.values()] == [[], []]


def come_back_alone(world, tuning, **spec):
    """As with `kubectl create` or server-side apply, which keep the annotations and drop the status."""
    metadata = {key: tuning["metadata"][key] for key in ("name", "namespace", "annotations")}
    parts = {"metadata": metadata, "spec": tuning["spec"] | spec}
    world.store.create({key: tuning[key] for key in ("apiVersion", "kind")} | parts)
    world.settle(90)


def test_a_saved_tuning_that_comes_back_alone_trains_nothing_and_adopts_its_trials_later(backup):
    world, tuning, trials = backup
    come_back_alone(world, tuning)
    assert (world.outcome, world.trials) == (("Pending", "RestoreIncomplete"), {})
    for trial in trials:
        restore(world, trial)
    world.settle(90)
    assert_adopted(world, tuning, trials)
    assert world.status["originUid"] == tuning["metadata"]["uid"]


def test_it_runs_again_when_the_annotation_is_removed(backup):
    world, tuning, _ = backup
    come_back_alone(world, tuning)
    assert "remove the annotation rungwise.dev/has-results" in world.status["message"]
    world.store.put(world.tuning | {"metadata": world.tuning["metadata"] | {"annotations": {}}})
    world.settle()
    assert world.running == [0, 1]


def test_a_copy_with_another_objective_is_a_new_search(backup):
    world, tuning, _ = backup
    come_back_alone(world, tuning, objective={"metric": "accuracy", "mode": "max"})
    assert world.running == [0, 1]
