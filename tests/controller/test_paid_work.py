"""Training that was paid for is kept, whatever happens around it."""

import json

import pytest

from rungwise.backend import Kind
from tests.controller.world import curve

PROMOTE = {"maxSteps": 9, "scheduler": {"mode": "promote"}}
PBT = {"maxSteps": 9, "maxTrials": 9, "scheduler": {"algorithm": "pbt", "population": 2, "minSteps": 3}}
STDOUT = {"metrics": {"source": "stdout"}}
# Worse than 1.0 at both rungs, and the best in the end.
SLOW_STARTER = [2.0] * 26 + [0.1]


def rungs(world, index):
    return [(result["step"], result["passed"]) for result in world[index]["rungs"]]


def restores(world, index):
    return world[index]["phase"], world[index]["attempt"].get("restoreFrom")


@pytest.mark.parametrize("edited_while_away", [False, True])
@pytest.mark.parametrize(
    "refused",
    [
        {"failurePolicy": {"progressTimeout": "6h", "trialTimeout": "0s"}},
        {"failurePolicy": {"progressTimeout": "1s", "trialTimeout": "1s"}, "constraints": ["y < 1"]},
        {"timeout": "1s", "template": {}},
        {"objective": {"metric": "loss", "mode": "max"}},
    ],
)
def test_a_refused_edit_leaves_the_last_accepted_spec_in_force(world_of, refused, edited_while_away):
    world = world_of(failurePolicy={"progressTimeout": "6h"}, maxSteps=9)
    world.report(0, 1, 1)
    world.complete(0, 1)
    if edited_while_away:
        world.kill_operator()
    world.edit(**refused)
    for _ in range(2):
        world.settle(4 * 3600)
        assert world[1]["phase"] == "Running"
        world.restart_operator()
        assert world.send(1, []) == "continue"
    assert (world.outcome, world.status["progressTimeout"]) == (("Running", "InvalidSpec"), "6h")
    assert world.report(1, 1, 2) == "stop"


def test_a_tuning_with_a_refused_edit_can_still_be_suspended(world_of):
    world = world_of()
    world.edit(constraints=["y < 1"], suspend=True)
    world.settle()
    assert (world.phases, world.pods_with_a_gpu) == (["Paused"] * 2, set())


def test_a_final_result_stays_when_its_pod_is_collected_while_the_operator_is_away(in_each_runtime):
    world = in_each_runtime(maxSteps=3, maxTrials=1)
    world.send(0, curve([3, 2, 1]))
    world.kill_operator()
    world.exit(0)
    world.delete_pod(0)
    world.settle()
    world.start_operator()
    world.settle()
    assert (world[0]["phase"], world[0]["attempts"], world[0]["curve"]) == ("Succeeded", 1, "1:3 2:2 3:1")
    assert (world.outcome[0], world.status["best"]["value"]) == ("Succeeded", 1)


@pytest.mark.parametrize(
    "interrupt",
    [
        lambda world: world.delete_pod(0),
        lambda world: world.edit(suspend=True),
        lambda world: world.edit(timeout="1s"),
        lambda world: world.edit(failurePolicy={"progressTimeout": "1s", "retries": 1}),
        lambda world: world.edit(failurePolicy={"trialTimeout": "1s"}),
    ],
    ids=["evicted", "suspended", "timeout", "stalled", "trialTimeout"],
)
def test_a_final_result_stays_when_the_code_after_it_is_interrupted_and_a_warning_says_so(world_of, interrupt):
    world = world_of(maxSteps=3, maxTrials=1)
    world.send(0, curve([3, 2, 1]))
    interrupt(world)
    world.settle()
    assert (world[0]["phase"], world[0]["attempts"], world.status["best"]["provisional"]) == ("Succeeded", 1, False)
    assert "saving the model" in world.status["warnings"][0]


@pytest.mark.parametrize("order", [{"suspend": True}, {"timeout": "1s"}])
def test_a_final_result_that_comes_in_the_grace_period_counts(world_of, order):
    world = world_of(maxSteps=3, maxTrials=1)
    world.edit(**order)
    world.settle(0.5)
    assert world[0]["phase"] != "Running"
    assert world.send(0, curve([3, 2, 1])) == "stop"
    assert (world[0]["phase"], world[0]["value"]) == ("Succeeded", 1)


def with_a_leader(world_of, **spec):
    world = world_of(maxSteps=27, **spec)
    if "metrics" in spec:
        world.print(0, *(f"step={step} loss=1" for step in range(1, 28)))
    else:
        world.send(0, curve([1.0] * 27, saves=True))
    world.exit(0)
    world.settle()
    return world


@pytest.mark.parametrize("scheduler", [{}, {"mode": "promote"}])
@pytest.mark.parametrize("way", ["one request", "two requests", "termination message"])
def test_a_whole_run_that_arrives_after_an_outage_counts(world_of, scheduler, way):
    world, reports = with_a_leader(world_of, scheduler=scheduler), curve(SLOW_STARTER, saves=True)
    if way == "two requests":
        assert world.send(1, reports[:5], more=True) == "continue"
    if way != "termination message":
        assert world.send(1, reports) == "continue"
    world.exit(1, message=json.dumps({"rungwiseReports": reports}) if way == "termination message" else "")
    world.settle()
    assert (world.phases, rungs(world, 1)) == (["Succeeded"] * 2, [(3, True), (9, True)])
    assert [world.status[key] for key in ("stepsUsed", "stepsSaved")] == [54, 0]
    assert world.status["best"]["value"] == 0.1


@pytest.mark.parametrize("has_exited", [True, False])
def test_so_does_a_whole_run_that_was_printed_meanwhile(world_of, has_exited):
    world = with_a_leader(world_of, **STDOUT)
    world.kill_operator()
    world.print(1, *(f"step={step} loss={loss}" for step, loss in enumerate(SLOW_STARTER, 1)))
    if has_exited:
        world.exit(1)
    world.settle()
    world.start_operator()
    world.settle()
    assert (world[1]["value"], world.status["stepsSaved"]) == (0.1, 0)


@pytest.mark.parametrize(
    ("losses", "action", "judged", "saved"),
    [
        ([2] * 5, "stop", [(3, False)], 22),
        ([2] * 15, "stop", [(3, True), (9, False)], 12),
        ([2] * 8 + [0.5] * 7, "continue", [(3, True), (9, True)], 0),
        ([2, float("inf"), 2, 2], "stop", [], 23),
    ],
)
def test_part_of_a_run_is_judged_at_the_last_rung_that_it_reached(world_of, losses, action, judged, saved):
    world = with_a_leader(world_of)
    assert world.send(1, curve(["inf" if loss > 9 else loss for loss in losses])) == action
    world.settle()
    assert (rungs(world, 1), world[1]["stepsUsed"], world.status["stepsSaved"]) == (judged, len(losses), saved)


@pytest.mark.parametrize(
    ("spec", "code", "outcome"),
    [
        ({}, 0, ("Succeeded", "MaxTrialsReached")),
        (
            {"maxTrials": 9, "objective": {"metric": "loss", "mode": "min", "target": 1}},
            0,
            ("Succeeded", "TargetReached"),
        ),
        ({"maxTrials": 9, "failurePolicy": {"maxFailedTrials": 0}}, 1, ("Failed", "TooManyFailures")),
        (
            {"maxTrials": None, "search": {"algorithm": "grid"}, "parameters": [{"name": "x", "choice": [1, 2]}]},
            0,
            ("Succeeded", "SpaceExhausted"),
        ),
    ],
)
def test_deleting_a_finished_tunings_trials_changes_nothing_of_its_outcome(world_of, spec, code, outcome):
    world = world_of(parallelism=1, **spec)
    world.complete(0, 2)
    world.report(1, 1, 1)
    world.exit(1, code)
    world.settle()

    def summary():
        world.settle()
        return world.outcome, [world.status[key] for key in ("message", "best", "trials", "stepsUsed", "finishedAt")]

    before = summary()
    assert before[0] == outcome
    before[1][1]["trialDeleted"] = True
    world.delete_trials(*world.trials)
    assert summary() == before
    world.restart_operator()
    assert summary() == before
    world.edit(ttlAfterFinished="30d")
    assert (summary(), world.trials) == (before, {})


@pytest.mark.parametrize(("loss", "best"), [(3, 1), (0.5, 0.5)])
def test_the_winner_of_deleted_trials_stands_until_a_later_trial_beats_it(world_of, loss, best):
    world = world_of(maxTrials=1)
    world.complete(0, 1)
    world.delete_trials(0)
    world.edit(maxTrials=2)
    world.settle()
    world.restart_operator()
    world.complete(1, loss)
    assert (world.outcome[0], world.status["best"]["value"]) == ("Succeeded", best)


def test_deleting_the_leader_of_a_running_search_takes_it_out(world_of):
    world = world_of(maxTrials=3)
    world.complete(0, 1)
    world.complete(1, 2)
    world.delete_trials(0)
    world.settle()
    assert world.status["best"]["value"] == 2


@pytest.mark.parametrize("lifted_by", ["timeout", "policy", "retry"])
def test_trials_that_an_ending_cancelled_go_on_from_their_checkpoints(in_each_runtime, lifted_by):
    keeps_one = {"claimName": "data", "keep": 1}
    world = in_each_runtime(maxTrials=3, parallelism=3, failurePolicy={"maxFailedTrials": 0}, checkpoints=keeps_one)
    for index in (0, 1):
        world.report(index, 4, 1, saves=True)
    world.edit(timeout="5s") if lifted_by == "timeout" else world.exit(2, 1)
    world.settle()
    assert (world.phases[:2], world.pods_with_a_gpu) == (["Cancelled"] * 2, set())
    world.restart_operator()
    world.retry(2) if lifted_by == "retry" else world.edit(timeout="1h", failurePolicy={"maxFailedTrials": 1})
    world.settle()
    assert [restores(world, index) for index in (0, 1)] == [("Running", "saved-4")] * 2
    assert len(world.trials) == 3


def test_a_checkpoint_that_is_saved_as_the_tuning_ends_is_used(world_of):
    world = world_of(maxTrials=1)
    world.edit(timeout="1s")
    world.settle(0.5)
    assert world.send(0, [{"step": 7, "checkpoint": "on-sigterm"}]) == "stop"
    world.settle()
    world.edit(timeout=None)
    world.settle()
    assert restores(world, 0) == ("Running", "on-sigterm")


def test_a_population_carries_on_where_the_timeout_left_it(world_of):
    world = world_of(**PBT)
    assert world.report(0, 3, 1, saves=True) == "pause"
    world.report(1, 2, 2, saves=True)
    world.edit(timeout="5s")
    world.settle()
    world.edit(timeout="1h")
    world.settle()
    assert (world.phases, world[0]["reason"], restores(world, 1)[1]) == (["Paused", "Running"], "AtRung", "saved-2")
    world.report(1, 3, 2, saves=True)
    world.settle()
    assert world.phases == ["Running", "Pruned", "Running"]
    assert world.trials[2]["spec"]["parent"]["checkpoint"] == "saved-3"


@pytest.mark.parametrize("spec", [PROMOTE, PBT], ids=["promote", "pbt"])
def test_a_trial_that_was_cancelled_at_a_rung_goes_on_when_it_is_retried(world_of, spec):
    world = world_of(**spec)
    assert world.report(0, 3, 1, saves=True) == "pause"
    world.edit_trial(0, stop=True)
    world.settle()
    world.edit(parallelism=3)
    world.retry(0)
    world.settle()
    assert (restores(world, 0), world.report(0, 4, 0.5)) == (("Running", "saved-3"), "continue")


def test_adding_the_advised_constraint_carries_on_after_gpu_out_of_memory(world_of):
    world = world_of(maxTrials=9, parallelism=1)
    for index in range(5):
        world.exit(index, 1, "torch.OutOfMemoryError: CUDA out of memory.")
        world.settle()
    assert world.outcome == ("Failed", "TooManyFailures")
    assert "constraint" in world.status["message"]
    world.edit(constraints=["x < 0.1"])
    world.settle()
    assert (world.outcome, world.running) == (("Running", "TrialsRunning"), [5])
    assert world.trials[5]["spec"]["params"]["x"] < 0.1


def with_a_learned_timeout(world_of):
    world = world_of(maxSteps=9, maxTrials=5, parallelism=5)
    for index in range(4):
        world.report(index, 1, index)
    world.complete(0, 1)
    assert world.status["progressTimeout"] == "10m"
    world.settle(600)
    return world


def test_a_slow_trial_that_the_learned_timeout_ended_gets_far_longer(world_of):
    world = with_a_learned_timeout(world_of)
    assert (world[4]["phase"], world[4]["attempts"], world[4]["retriesUsed"]) == ("Running", 2, 0)
    world.restart_operator()
    world.settle(5000)
    world.complete(4, 0.1)
    assert (world[4]["attempts"], world.status["best"]["value"]) == (2, 0.1)


@pytest.mark.parametrize(
    ("reports", "first_limit"), [(curve([2, 1]), 600), ([], 12 * 3600)], ids=["with a pace", "silent"]
)
def test_the_first_trials_do_not_hang_for_ever(in_each_runtime, reports, first_limit):
    world = in_each_runtime(maxSteps=9, maxTrials=1)
    world.send(0, reports)
    world.settle(first_limit - 60)
    assert world[0]["attempts"] == 1
    world.settle(120)
    assert (world[0]["phase"], world[0]["attempts"], world[0]["retriesUsed"]) == ("Running", 2, 0)


def test_a_first_trial_with_a_long_silent_phase_still_finishes(world_of):
    world = world_of(maxSteps=9, maxTrials=1)
    for _ in range(2):
        world.send(0, curve([2, 1]))
        world.settle(3 * 3600)
    world.complete(0, 0.5)
    assert (world.outcome[0], world[0]["attempts"]) == ("Succeeded", 2)


def test_a_real_hang_is_still_ended(world_of):
    world = with_a_learned_timeout(world_of)
    world.settle(6000)
    assert (world[4]["phase"], world[4]["reason"], world[4]["attempts"]) == ("Failed", "Stalled", 2)
    assert world.store.list(Kind.POD) == []


@pytest.mark.parametrize("every", [2, 3])
@pytest.mark.parametrize("scheduler", [{"algorithm": "pbt", "population": 4}, {"mode": "promote"}])
def test_a_rung_compares_equal_steps_when_reports_are_sparser_than_rungs(world_of, scheduler, every):
    world = world_of(maxSteps=12, maxTrials=12, parallelism=4, scheduler=scheduler | {"minSteps": 1})
    while running := world.running:
        for index in running:
            step = world[index].get("step", 0) + every
            loss = 100 - step + world.trials[index]["spec"]["params"]["x"]  # Its whole part tells the step.
            if world.report(index, step, loss, saves=True) != "continue" or step >= 12:
                world.exit(index)
        world.settle()
    compared = {(each["step"], int(each["value"])) for index in world.trials for each in world[index]["rungs"]}
    assert world.outcome[0] == "Succeeded"
    assert len(compared) == len(dict(compared)) > 1
