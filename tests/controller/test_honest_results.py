"""Printed metrics, targets and GPU time, as the whole controller handles them."""

import pytest

from rungwise.api.base import format_time, parse_time
from rungwise.backend import Kind
from tests.controller.backend import FAULTS
from tests.controller.node import Supervisor
from tests.controller.world import curve

PRINTS = {"metrics": {"source": "stdout", "step": "epoch"}, "maxSteps": 9}
TARGET = {"objective": {"metric": "loss", "mode": "min", "target": 1}, "maxSteps": 9, "maxTrials": 9}


def epoch(world, index, number, loss):
    world.print(index, f"Epoch {number}/9", f"loss: {loss}")
    world.settle(1)


def test_a_step_from_an_earlier_line_survives_a_restart(world_of):
    world = world_of(**PRINTS, maxTrials=1)
    epoch(world, 0, 2, 3)
    world.print(0, "Epoch 4/9", "lr: 0.1")
    world.settle()
    world.restart_operator()
    world.print(0, "loss: 2")
    world.settle()
    assert (world[0]["curve"], world.status["warnings"]) == ("2:3 4:2", [])


@pytest.mark.parametrize("fault", FAULTS)
def test_counted_lines_are_counted_once_whatever_becomes_of_a_write(world_of, fault):
    world = world_of(metrics={"source": "stdout"}, maxTrials=1)
    for loss in (3, 2, 1):
        pending = world.fail_next("status", Kind.TRIAL, fault)
        world.print(0, f"loss={loss}", "done")
        world.settle()
    assert (world[0]["curve"], pending, world.status["warnings"]) == ("1:3 2:2 3:1", [], [])


@pytest.mark.parametrize("first", [0, 1])
def test_a_curve_that_arrives_at_once_is_not_pruned_claims_no_saving_and_is_noticed(world_of, first):
    world = world_of(**PRINTS)
    for number in range(first, first + 9):
        epoch(world, 0, number, 1)
    world.exit(0)
    world.print(1, *(f"epoch={number} loss=2" for number in range(first, first + 9)))
    world.settle(1)
    world.exit(1)
    world.settle()
    assert (world.phases, world.status["stepsSaved"]) == (["Succeeded"] * 2, 0)
    (warning,) = world.status["warnings"]
    assert warning.startswith("9 values of loss arrived at once")


def test_no_objective_is_lost_in_a_flood_of_other_lines(world_of):
    world = world_of(**PRINTS, maxTrials=1, scheduler={"algorithm": "none"})
    for number in range(1, 10):
        world.print(0, *[f"epoch={number} train_loss=0.5"] * 1500, f"loss={10 - number}")
    world.exit(0)
    world.settle()
    assert world[0]["curve"] == " ".join(f"{number}:{10 - number}" for number in range(1, 10))


def test_a_log_that_was_rotated_past_the_cursor_is_said_to_have_a_gap(world_of):
    world = world_of(**PRINTS, maxTrials=1)
    epoch(world, 0, 1, 3)
    world.kill_operator()
    world.settle(60)
    world.node.logs[world[0]["attempt"]["pod"]].clear()
    epoch(world, 0, 5, 1)
    world.start_operator()
    world.settle()
    assert world.status["warnings"][0].startswith("Up to 1m1s of the log was rotated away")


@pytest.mark.parametrize(("stall", "gaps"), [(20, 1), (0, 0)])
def test_so_is_a_file_that_a_reader_who_fell_behind_skipped_but_not_a_pause(world_of, stall, gaps):
    world = world_of(**PRINTS, maxTrials=1)
    epoch(world, 0, 1, 3)
    world.settle(30)
    moment = format_time(world.loop.wall_time() - stall)
    world.node.logs[world[0]["attempt"]["pod"]] += [(moment, "." * 30_000)] * 40
    world.settle()
    assert sum("rotated away" in each for each in world.status["warnings"]) == gaps


@pytest.mark.parametrize(("code", "outcome"), [(0, ("Succeeded", "TargetReached")), (1, ("Running", "TrialsRunning"))])
def test_meeting_the_target_frees_the_other_gpus_at_once_and_they_go_on_if_that_trial_fails(world_of, code, outcome):
    world = world_of(**TARGET)
    world.report(0, 1, 2, saves=True)
    assert world.send(1, curve([1, 0.9, 0.8])) == "continue"
    world.settle(300)
    assert (world.phases, world.running, world.outcome) == (["Cancelled", "Running"], [1], ("Running", "Finishing"))
    world.exit(1, code)
    world.settle()
    assert (world.outcome, 0 in world.running) == (outcome, bool(code))


def test_the_timeout_ends_even_the_trial_that_met_the_target(world_of):
    world = world_of(**TARGET, timeout="1m")
    world.report(0, 1, 1)
    world.settle(60)
    assert (world.outcome, world.pods_with_a_gpu) == (("Succeeded", "TargetReached"), set())


def test_a_script_that_refuses_null_is_run_again_without_it(world_of):
    main = {"name": "main", "image": "train", "args": ["$(params.*)"]}
    world = world_of(parameters=[{"name": "depth", "value": None}], template={"spec": {"containers": [main]}})
    for expected in (["--depth=null"], []):
        assert world.store.get(Kind.POD, world[0]["attempt"]["pod"])["spec"]["containers"][0]["args"] == expected
        world.exit(0, 2, "train.py: error: argument --depth: invalid int value: 'null'")
        world.settle()
    assert (world[0]["phase"], world[0]["attempts"]) == ("Failed", 2)
    assert "refused null for depth" in world.status["warnings"][0]


def test_preloading_and_idling_in_a_reused_pod_count_as_gpu_time(world_of, monkeypatch):
    monkeypatch.setattr(Supervisor, "preload_seconds", 100)
    world = world_of(podReuse={}, parallelism=1)
    world.settle(100)
    world.report(0, 1, 1)
    world.kill_operator()
    world.exit(0)
    world.settle(50)
    world.start_operator()
    world.settle()
    world.complete(1, 2)
    held = world[1]["finishedAt"], world[0]["attempt"]["createdAt"]
    assert world.status["gpuSeconds"] == pytest.approx(parse_time(held[0]) - parse_time(held[1]) - 1, abs=1)
    assert world.status["gpuSeconds"] > 170
