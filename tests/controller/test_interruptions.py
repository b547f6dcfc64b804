"""A trial is finished only if it really finished, and its value competes only with values of its own kind."""

import json

import pytest

from rungwise.api.base import format_time
from rungwise.backend import Kind
from tests.controller.world import curve

ONE = {"maxSteps": 9, "maxTrials": 1}
SIGNALLED = json.dumps({"rungwiseReports": [{"interrupted": True}]})


def closing(loss, **more):
    return [{"metrics": {"loss": loss}, "final": True, **more}]


def runs_again(world, index=0):
    world.settle()
    return (world[index]["phase"], world[index]["attempts"], world[index].get("closing")) == ("Running", 2, None)


@pytest.mark.parametrize("steps", [0, 2])
@pytest.mark.parametrize("watch_lags", [False, True])
def test_a_closing_result_after_an_eviction_began_does_not_count(in_each_runtime, watch_lags, steps):
    world = in_each_runtime(**ONE)
    world.node.sigterm_exit_code = 0
    world.send(0, curve([2, 1][:steps]))
    world.held_events = events = []
    world.delete_pod(0)
    for event in () if watch_lags else events:
        world.deliver(*event)
    world.settle(0.1)
    world.send(0, closing(1))
    world.held_events = None
    assert runs_again(world)


@pytest.mark.parametrize("order", ["suspend", "timeout"])
def test_nor_does_one_after_the_tuning_stopped_the_trial(world_of, order):
    world = world_of(**ONE)
    world.send(0, curve([2, 1]))
    world.edit(**{order: order == "suspend" or "1s"})
    world.settle(0.5)
    world.send(0, closing(1))
    world.settle()
    world.edit(**{order: None})
    assert runs_again(world)


@pytest.mark.parametrize("evicted", [False, True])
def test_an_exit_0_is_not_trusted_if_the_pod_was_deleted_while_the_operator_was_away(world_of, evicted):
    world = world_of(**ONE)
    world.send(0, curve([2, 1]))
    world.kill_operator()
    world.exit(0)
    world.settle(2)
    pod = world.store.get(Kind.POD, world[0]["attempt"]["pod"])  # A finalizer keeps it, after the kubelet's deletion.
    pod["status"]["conditions"] += [{"type": "DisruptionTarget", "status": "True"}] * evicted
    pod["metadata"] |= {"deletionTimestamp": format_time(world.loop.wall_time()), "deletionGracePeriodSeconds": 0}
    world.store.put(pod)
    world.start_operator()
    assert runs_again(world)


@pytest.mark.parametrize(
    ("reports", "code", "message"),
    [
        (closing(1, interrupted=True), 0, ""),
        (closing(1), 0, SIGNALLED),
        ([], 0, SIGNALLED),
        ([], 1, SIGNALLED),
        ([], 143, ""),
        ([], 130, ""),
        ([{"step": 9, "metrics": {"loss": 1}, "interrupted": True}], 0, ""),
        (curve([1], 9) + closing(0.5, interrupted=True), 0, ""),
    ],
)
def test_a_signal_that_only_the_trial_saw_runs_it_again_and_uses_no_retry(in_each_runtime, reports, code, message):
    world = in_each_runtime(**ONE)
    world.send(0, curve([3, 2]) + reports)
    world.exit(0, code, message=message)
    assert runs_again(world)
    assert (world[0]["disruptions"], world[0]["retriesUsed"]) == (1, 0)


def test_a_step_that_a_signal_cut_short_is_not_judged(world_of):
    world = world_of(maxSteps=9)
    world.report(0, 1, 0.5)
    assert world.send(1, [{"step": 1, "metrics": {"loss": 9}, "interrupted": True}]) == "continue"
    assert world[1]["rungs"] == []


def test_the_signal_that_a_launcher_sends_after_a_crash_hides_no_crash(world_of):
    world = world_of(**ONE)
    log = "ValueError: bad shape\ntorch/distributed/elastic/api.py:1] failed (exitcode: 1) local_rank: 1 (pid: 7)"
    world.exit(0, 1, log, SIGNALLED)
    world.settle()
    assert (world[0]["phase"], world[0]["message"]) == ("Failed", "Exited with code 1: ValueError: bad shape")


@pytest.mark.parametrize("then", ["exits", "closes", "closes and is evicted"])
def test_a_script_that_stops_early_by_its_own_choice_is_finished(in_each_runtime, then):
    world = in_each_runtime(**ONE)
    world.send(0, curve([2, 1]) + closing(1) * (then != "exits"))
    world.settle(2)
    world.delete_pod(0) if "evicted" in then else world.exit(0)
    world.settle()
    assert (world[0]["phase"], world[0]["attempts"], world.status["best"]["provisional"]) == ("Succeeded", 1, False)


def close_off_the_curve(world, index, result):
    world.send(index, curve([0.3, 0.2, 0.1]) + closing(result))
    world.exit(index)
    world.settle()


@pytest.mark.parametrize("is_first", [False, True])
def test_a_trial_that_was_ended_before_its_closing_result_runs_again(world_of, is_first):
    world = world_of(maxSteps=3, scheduler={"algorithm": "none"})
    if not is_first:
        close_off_the_curve(world, 1, 0.6)
    world.send(0, curve([0.3, 0.2, 0.1]))
    world.delete_pod(0)
    world.settle()
    if is_first:
        close_off_the_curve(world, 1, 0.6)
    assert runs_again(world) and world.status["best"]["value"] == 0.6
    close_off_the_curve(world, 0, 0.9)
    assert (world.outcome[0], world.status["best"]["value"], world.status["warnings"]) == ("Succeeded", 0.6, [])


def test_the_end_of_a_curve_does_not_beat_the_closing_results_of_others(world_of):
    world = world_of(maxSteps=3, scheduler={"algorithm": "none"})
    world.complete(0, 0.1)
    close_off_the_curve(world, 1, 0.6)
    assert world.status["best"]["value"] == 0.6 and "gave no closing result" in world.status["warnings"][0]


def test_a_script_may_close_only_when_it_stops_early(world_of):
    world = world_of(maxSteps=9, scheduler={"algorithm": "none"})
    world.complete(0, 0.1)
    close_off_the_curve(world, 1, 0.6)
    assert (world.status["best"]["value"], world.status["warnings"]) == (0.1, [])


def test_only_the_objectives_steps_count_as_progress(world_of):
    world = world_of(maxSteps=27, budget={"steps": 200}, scheduler={"algorithm": "asha"})
    world.report(0, 3, 0.1)
    for epoch in (1, 2, 3):
        batches = [{"step": 9 * epoch - back, "metrics": {"train_loss": 1}} for back in range(8, -1, -1)]
        action = world.send(1, batches + curve([1], epoch))
    assert (action, world[1]["step"], world[1]["stepsUsed"]) == ("stop", 3, 3)


def test_batches_after_the_last_epoch_do_not_stop_a_script_that_saves_its_model(world_of):
    world = world_of(**ONE)
    world.report(0, 9, 1)
    assert world.send(0, [{"step": step, "metrics": {"train_loss": 1}} for step in range(900, 910)]) == "continue"


def test_closing_without_the_objective_keeps_its_checkpoint(world_of):
    world = world_of(**ONE)
    world.send(0, [*curve([2, 1]), {"final": True, "checkpoint": "model"}])
    world.exit(0)
    world.settle()
    assert world.status["best"]["checkpoint"] == "model"


def test_a_winner_names_no_folder_that_was_removed(world_of):
    world = world_of(maxTrials=3, parallelism=3, checkpoints={"claimName": "data", "keep": 1})
    for index in (0, 1):
        world.send(index, closing(index, checkpoint=f"model-{index}"))
        world.exit(index)
        world.settle()
    world.delete_trials(0)
    world.settle()
    assert world[1]["files"] == "Removed" and "checkpoint" not in world[1]["closing"]
    assert (world.status["best"]["value"], world.status["best"].get("checkpoint")) == (1, None)
