"""The controller under faults of the store, the watches and the Lease."""

import asyncio
import random

import pytest

from rungwise.backend import ApiError, Kind
from rungwise.controller.tuning_reconciler import RESYNC_SECONDS, TuningReconciler
from tests.controller.backend import CONFLICT, FAULTS, LATE, LOST, UNANSWERED
from tests.controller.world import curve


def rung(world, index):
    (result,) = world[index]["rungs"]
    return result["rank"], result["of"], result["passed"]


def test_a_prune_is_stored_before_it_is_told_and_frees_the_gpu_for_a_successor(in_each_runtime):
    world = in_each_runtime(maxSteps=9, maxTrials=3)
    assert [world.report(index, 1, loss) for index, loss in enumerate((1, 2))] == ["continue", "stop"]
    assert world[1]["phase"] == "Pruned"
    world.settle(3)
    assert (world.running, len(world.pods_with_a_gpu)) == ([0, 2], 2)


def test_a_report_that_meets_a_conflict_is_judged_again_and_counted_once(world_of):
    world = world_of(maxSteps=9)
    world.report(0, 1, 1)
    pending = world.fail_next("status", Kind.TRIAL, CONFLICT)
    assert (world.report(1, 1, 2), pending) == ("stop", [])
    assert (rung(world, 1), world[1]["stepsUsed"]) == ((2, 2, False), 1)


@pytest.mark.parametrize("fault", [LOST, UNANSWERED, LATE])
def test_a_report_whose_write_has_no_answer_is_not_acknowledged_and_can_be_sent_again(world_of, fault):
    world = world_of(maxSteps=9)
    world.report(0, 1, 1)
    world.held_events = []
    world.fail_next("status", Kind.TRIAL, fault)
    with pytest.raises(ApiError):
        world.report(1, 1, 2)
    assert world.report(1, 1, 2) == "stop"
    world.settle()
    assert (rung(world, 1), world[1]["stepsUsed"], world.running) == ((2, 2, False), 1, [0])


def test_a_rung_value_whose_write_fails_is_rolled_back(world_of):
    world = world_of(maxSteps=9)
    world.fail_next("status", Kind.TRIAL, LOST)
    with pytest.raises(ApiError):
        world.report(0, 1, 1)
    assert (world.report(1, 1, 2), rung(world, 1)) == ("continue", (1, 1, True))


def test_reports_that_arrive_together_are_judged_one_after_the_other(world_of):
    world = world_of(maxSteps=9, maxTrials=3, parallelism=3)
    world.run(asyncio.gather(*(world.request(index, curve([loss])) for index, loss in enumerate((1, 2, 3)))))
    assert [rung(world, index) for index in range(3)] == [(1, 1, True), (2, 2, False), (3, 3, False)]


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(
    ("verb", "kind"),
    [
        ("create", Kind.TRIAL),
        ("create", Kind.POD),
        ("delete", Kind.POD),
        ("status", Kind.TRIAL),
        ("status", Kind.TUNING),
    ],
)
def test_a_handover_survives_any_one_bad_write(world_of, verb, kind, fault):
    world = world_of(parallelism=1)
    world.report(0, 1, 1)
    pending = world.fail_next(verb, kind, fault)
    world.exit(0)
    world.settle()
    assert (pending, world.running, len(world.store.list(Kind.POD))) == ([], [1], 1)
    world.complete(1, 2)
    assert (world.outcome, world.phases) == (("Succeeded", "MaxTrialsReached"), ["Succeeded"] * 2)
    assert [trial["status"]["attempts"] for trial in world.trials.values()] == [1, 1]


@pytest.mark.parametrize("seed", range(10))
def test_events_that_come_late_twice_or_out_of_order_change_nothing(world_of, seed):
    world = world_of(maxSteps=9, maxTrials=3)
    world.held_events = events = []
    world.report(0, 1, 1)
    world.report(1, 1, 2)
    world.report(0, 9, 0.5)
    world.exit(0)
    world.settle()
    world.held_events = None
    for event in random.Random(seed).sample(events * 2, 2 * len(events)):
        world.deliver(*event)
    world.settle()
    assert (world.phases, world.running) == (["Succeeded", "Pruned", "Running"], [2])
    assert [trial["status"]["attempts"] for trial in world.trials.values()] == [1, 1, 1]


def test_a_list_makes_up_for_missed_events(world_of):
    world = world_of(maxTrials=3, parallelism=3)
    world.report(0, 1, 1)
    world.held_events = []
    world.exit(0)
    world.delete_pod(1)
    world.delete_trials(2)
    world.settle()
    world.held_events = None
    world.relist()
    world.settle()
    assert (world.phases, world[1]["disruptions"], world.status["trials"]["running"]) == (
        ["Succeeded", "Running"],
        1,
        1,
    )


def test_a_replica_that_has_lost_the_lease_acknowledges_and_changes_nothing(world_of):
    world = world_of(maxSteps=9, maxTrials=3)
    world.report(0, 1, 1)
    world.settle()
    world.backend.holds_lease = False
    world.exit(0, 1)
    before = dict(world.store.objects)
    with pytest.raises(ApiError):
        world.report(1, 1, 2)
    world.settle(60)
    assert world.store.objects == before

    world.restart_operator()
    assert world.report(1, 1, 2) == "stop"
    world.settle()
    assert (world.phases, world.running) == (["Failed", "Pruned", "Running"], [2])


def test_a_leader_that_dies_between_a_verdict_and_the_deletion_leaves_that_to_the_next(in_each_runtime):
    world = in_each_runtime(maxSteps=9)
    world.report(0, 1, 1)
    world.fault = lambda verb, manifest: LOST if verb == "delete" else None
    assert world.report(1, 1, 2) == "stop"
    world.kill_operator()
    world.fault = lambda verb, manifest: None
    world.settle()
    assert len(world.pods_with_a_gpu) == 2
    world.start_operator()
    world.settle()
    assert world.pods_with_a_gpu == {world[0]["attempt"]["pod"]}


def test_a_write_that_keeps_failing_shows_in_the_status_until_it_works(world_of):
    world = world_of(parallelism=1)
    world.fault = lambda verb, manifest: LOST if (verb, manifest["kind"]) == ("create", Kind.TRIAL) else None
    world.complete(0, 1)
    world.settle()
    assert world.outcome == ("Running", "OperatorError")
    world.fault = lambda verb, manifest: None
    world.settle(30)
    assert (world.outcome, world.running) == (("Running", "TrialsRunning"), [1])


def test_silence_while_the_operator_is_away_does_not_count(world_of):
    world = world_of(failurePolicy={"progressTimeout": "1m"}, maxTrials=1)
    world.kill_operator()
    world.settle(3600)
    world.start_operator()
    world.settle(55)
    assert world.phases == ["Running"]
    world.settle()
    assert (world[0]["reason"], world.pods_with_a_gpu) == ("Stalled", set())


def test_a_change_that_wakes_nobody_is_a_delay_and_not_a_hang(in_each_runtime, monkeypatch):
    world = in_each_runtime(maxTrials=3, failurePolicy={"progressTimeout": "1d"})
    with monkeypatch.context() as forgetful:
        forgetful.setattr(TuningReconciler, "trial_changed", lambda *_: None)
        world.edit_trial(0, stop=True)
        world.settle(1)
    assert world.running == [0, 1]
    world.settle(RESYNC_SECONDS)
    assert world.running == [1, 2]


def test_the_report_handler_itself_starts_the_way_from_a_verdict_to_a_free_gpu(world_of, monkeypatch):
    world = world_of(maxSteps=9, maxTrials=3)
    world.report(0, 1, 1)
    monkeypatch.setattr(TuningReconciler, "trial_changed", lambda *_: None)
    assert world.report(1, 1, 2) == "stop"
    world.settle(2)
    assert (world.running, len(world.trials)) == ([0], 3)


@pytest.mark.parametrize("code", [0, 1, 143])
def test_a_trial_that_exits_because_its_pod_was_deleted_is_retried_whatever_its_exit_code(world_of, code):
    world = world_of(maxSteps=9)
    world.node.sigterm_exit_code = code
    world.report(0, 1, 1)
    world.delete_pod(0)
    world.settle(30)
    assert (world[0]["phase"], world[0]["attempts"]) == ("Running", 2)
