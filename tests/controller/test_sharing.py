"""gpus.trialsPerGpu, and the account of GPU time that goes to training."""

import pytest

from tests.controller.training import Training, with_each_scheduler

FOUR = {"gpus": {"trialsPerGpu": 4}}
OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory."


def places(world):
    return [(world[index]["attempt"]["pod"], world[index]["attempt"]["slot"]) for index in world.running]


@with_each_scheduler
def test_trials_share_pods_and_together_are_charged_what_the_pods_held(world_of, scheduler):
    world = world_of(maxSteps=9, maxTrials=30, parallelism=8, scheduler=scheduler, **FOUR)
    assert (len(set(places(world))), len(world.pods_with_a_gpu)) == (8, 2)
    training = Training(world, saves=True)
    status = training.run_through_a_restart(lambda: len(world.trials) > 15)
    assert (world.outcome[0], status["trials"]["failed"], world.pods_with_a_gpu) == ("Succeeded", 0, set())
    assert status["gpuSeconds"] == pytest.approx(training.gpu_seconds, rel=0.1)


def test_ending_one_trial_leaves_its_neighbours_alone_and_an_empty_pod_goes(world_of):
    world = world_of(maxTrials=5, parallelism=5, maxSteps=9, **FOUR)
    world.report(0, 1, 0.1)
    assert world.report(1, 1, 0.9) == "stop"
    world.exit(2, 3, "ValueError: its own")
    world.settle()
    assert (world.running, world[2]["exitCode"], world[2]["logTail"]) == ([0, 3, 4], 3, "ValueError: its own")
    world.complete(4, 0.5)
    assert world.pods_with_a_gpu == {world[0]["attempt"]["pod"]}


def test_a_trial_that_runs_out_of_memory_beside_others_runs_again_alone(world_of):
    world = world_of(maxTrials=9, parallelism=4, failurePolicy={"maxFailedTrials": 1}, **FOUR)
    for index in (1, 2):
        world.exit(index, 1, OUT_OF_MEMORY)
    world.settle()
    assert world.running == [0, 1, 2, 3] and world[1]["retriesUsed"] == 0
    world.complete(0, 0.5)
    pods = [pod for pod, _ in places(world)]
    assert world.running == [1, 2, 3, 4] and [pods.count(pod) for pod in pods] == [1, 1, 2, 2]
    world.complete(1, 0.4)
    world.exit(2, 1, OUT_OF_MEMORY)
    world.settle()
    assert (world.phases[1:3], world[2]["reason"]) == (["Succeeded", "Failed"], "GPUOutOfMemory")


def test_the_end_of_a_shared_pod_is_no_trials_fault(world_of):
    world = world_of(maxTrials=3, parallelism=3, **FOUR)
    world.node.exit(world[0]["attempt"]["pod"], 1)
    world.settle()
    assert [(each["status"]["attempts"], each["status"]["disruptions"]) for each in world.trials.values()] == [
        (2, 1)
    ] * 3
    assert (world.running, len(world.pods_with_a_gpu)) == ([0, 1, 2], 1)


def test_the_number_may_change_but_not_whether_pods_are_reused(world_of):
    world = world_of(maxTrials=9, parallelism=4, **FOUR)
    world.report(0, 0, 0.5)
    world.settle()
    world.edit(gpus=None)
    world.settle()
    assert "whether pods are reused" in world.status["message"] and world.running == [0, 1, 2, 3]
    Training(world, steps=2).carry_on(gpus={"trialsPerGpu": 2})
    assert world.phases == ["Succeeded"] * 9


@pytest.mark.parametrize("reuse", [None, {}], ids=["own-pod", "pool"])
def test_a_slow_start_is_stored_and_shown_and_brings_advice_unless_pods_are_reused(world_of, reuse):
    world = world_of(maxTrials=6, parallelism=1, podReuse=reuse)
    for index in range(6):
        world.settle(20)
        for step in (1, 2):
            world.settle(5)
            world.report(index, step, 1 / (step + index))
        world.exit(index)
    world.settle()
    assert world[3]["runs"][0]["startupSeconds"] == pytest.approx(20, abs=2)
    assert world.status["trainingShare"] == pytest.approx(0.31, abs=0.03)
    assert ["`podReuse: {}`" in each for each in world.status["advice"]] == ([True] if reuse is None else [])


@pytest.mark.parametrize("log", [OUT_OF_MEMORY, "Bus error. It is possible that workers are out of shared memory."])
def test_a_neighbour_that_has_moved_on_still_counts(world_of, log):
    world = world_of(maxTrials=2, parallelism=2, gpus={"trialsPerGpu": 2})
    world.settle(60)
    for index in (0, 1):
        world.exit(index, 1, log)
        world.settle()
    assert [world[index].get("runsAlone") for index in (0, 1)] == [True, True]
    assert world[1]["gpuSeconds"] < 60


def test_a_free_slot_on_a_gpu_comes_before_a_pod_that_has_no_node(world_of, monkeypatch):
    monkeypatch.setattr("tests.controller.node.Node.room", 1)
    world = world_of(maxTrials=20, parallelism=6, **FOUR)
    for index in world.running[:3]:
        world.report(index, 1, 0.5)
        world.exit(index)
    world.settle()
    assert len(world.running) == 4
