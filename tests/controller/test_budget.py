"""spec.budget under the real controller. A training is 9 steps of 10 seconds."""

from collections import Counter

import pytest

from tests.controller.training import Training

SCHEDULERS = {
    "none": {"algorithm": "none"},
    "asha": {"algorithm": "asha"},
    "forecast": {},
    "median": {"algorithm": "median"},
    "promote": {"mode": "promote"},
    "pbt": {"algorithm": "pbt", "population": 8, "minSteps": 3},
}
PATIENT = {"maxSteps": 9, "maxTrials": None, "parallelism": 3, "failurePolicy": {"progressTimeout": "30d"}}


def assert_spent_well(status, low, high):
    assert (status["phase"], status["best"]["provisional"]) == ("Succeeded", False)
    assert low <= status["budget"]["spent"] <= high
    assert status["warnings"] == []


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_a_budget_of_steps_is_never_passed_and_no_trial_is_cut_short(world_of, scheduler):
    world = world_of(budget={"steps": 60}, scheduler=SCHEDULERS[scheduler], **PATIENT)
    training = Training(world, saves=True)
    status = training.run()
    assert_spent_well(status, 60 - 9, 60)
    assert status["budget"] == {"unit": "steps", "total": 60, "spent": training.steps_trained}
    assert (status["reason"], status["trials"]["cancelled"]) == ("BudgetSpent", 0)
    assert status["scheduler"] == SCHEDULERS[scheduler].get(
        "algorithm", "asha" if SCHEDULERS[scheduler] else "forecast"
    )


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_gpu_time_counts_all_that_pods_hold_also_through_restarts(in_each_runtime, scheduler):
    world = in_each_runtime(budget={"gpuTime": "600s"}, scheduler=SCHEDULERS[scheduler], **PATIENT)
    training = Training(world, saves=True)
    for mark in (100, 300, 450):
        training.run(until=lambda mark=mark: training.gpu_seconds > mark)
        world.restart_operator()
    status = training.run()
    world.settle()
    assert_spent_well(world.status, 600 - 150, 600 * 1.05)
    assert status["reason"] in ("BudgetSpent", "Completed" if scheduler == "pbt" else None)
    assert world.status["budget"]["spent"] == pytest.approx(training.gpu_seconds, rel=0.03)
    assert world.status["gpuSeconds"] == pytest.approx(world.status["budget"]["spent"], abs=0.1)


def test_a_pod_that_is_slow_to_die_is_paid_for(world_of, monkeypatch):
    monkeypatch.setattr("tests.controller.node.STOP_SECONDS", 25)
    world = world_of(budget={"gpuTime": "900s"}, **PATIENT)
    training = Training(world)
    training.run()
    world.settle(40)
    assert world.status["trials"]["pruned"] > 3
    assert world.status["budget"]["spent"] == pytest.approx(training.gpu_seconds, rel=0.03)


def test_trials_that_were_started_blind_make_way_for_the_best_and_go_on_when_the_budget_is_raised(world_of):
    world = world_of(budget={"gpuTime": "400s"}, scheduler=SCHEDULERS["none"], **PATIENT | {"parallelism": 6})
    training = Training(world)
    status = training.run()
    assert_spent_well(status, 300, 420)
    best = min(world.trials.values(), key=lambda trial: abs(trial["spec"]["params"]["x"] - 0.7))
    assert status["best"]["trial"] == best["metadata"]["name"]
    given_up = [index for index in world.trials if world[index]["reason"] == "BudgetSpent"]
    assert given_up
    assert "It goes on if the budget is raised" in world[given_up[0]]["message"]

    world.edit(budget={"gpuTime": "900s"})
    world.settle()
    assert_spent_well(training.run(), 800, 945)
    assert {world[index]["phase"] for index in given_up} == {"Succeeded"}


def test_trials_that_hang_are_ended_at_the_stated_overshoot(world_of):
    world = world_of(budget={"gpuTime": "1000s"}, **PATIENT)
    training = Training(world)
    training.run(until=lambda: training.gpu_seconds > 700)
    training.seconds_per_step = 10_000
    assert training.run()["reason"] == "BudgetSpent"
    assert 1000 < training.gpu_seconds < 1050 + 3 * 3
    assert world.pods_with_a_gpu == set()


def test_deleted_trials_give_nothing_back_whether_or_not_the_operator_saw_them_go(world_of):
    world = world_of(budget={"steps": 40}, **PATIENT)
    training = Training(world)
    training.run(until=lambda: "Pruned" in world.phases)
    world.delete_trials(world.phases.index("Pruned"))
    world.settle()
    training.run()
    world.kill_operator()
    world.delete_trials(*world.trials)
    world.start_operator()
    world.edit(budget={"steps": 60})
    world.settle()
    assert training.run()["budget"]["spent"] == training.steps_trained <= 60


def test_without_a_gpu_or_max_steps_the_time_of_whole_trials_counts(world_of):
    world = world_of(budget={"gpuTime": "500s"}, gpus={"count": 0}, **PATIENT | {"maxSteps": None, "parallelism": 2})
    training = Training(world)
    status = training.run()
    assert_spent_well(status, 380, 500)
    assert (status["gpuSeconds"], status["trials"]["cancelled"], status["scheduler"]) == (0, 0, "none")


def test_a_budget_that_is_added_later_leaves_the_scheduler_as_it_was(world_of):
    world = world_of(**PATIENT | {"maxTrials": 4})
    training = Training(world)
    assert training.run()["reason"] == "MaxTrialsReached"
    world.edit(maxTrials=None, budget={"steps": 50})
    world.settle()
    assert (training.run()["reason"], world.status["scheduler"]) == ("BudgetSpent", "asha")


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"budget": {"steps": 5}}, "5 cannot finish even one of 9 steps"),
        ({"budget": {"gpuTime": "0s"}}, "must be longer than 0s"),
        ({"budget": {"steps": 50}, "scheduler": {"algorithm": "forecast", "brackets": 2}}, "for the algorithm asha"),
    ],
)
def test_a_budget_that_makes_no_sense_is_refused(world_of, spec, words):
    world = world_of(**PATIENT | spec)
    assert world.outcome == ("Failed", "InvalidSpec")
    assert words in world.status["message"]


def test_trials_that_report_no_step_still_use_up_a_budget_of_steps(world_of):
    world = world_of(budget={"steps": 3}, maxTrials=None, parallelism=1)
    for index in range(3):
        world.send(index, [{"metrics": {"loss": index}, "final": True}])
        world.exit(index)
        world.settle()
    assert (world.outcome, len(world.trials)) == (("Succeeded", "BudgetSpent"), 3)


def test_a_trial_of_unknown_length_is_not_given_up_and_started_again_in_turns(world_of):
    world = world_of(budget={"gpuTime": "300s"}, **PATIENT | {"maxSteps": None, "parallelism": 2})
    assert Training(world).run()["trials"]["succeeded"] == 2
    assert max(world[index]["attempts"] for index in world.trials) <= 2


@pytest.mark.parametrize("seen", [True, False])
def test_deleting_a_trial_beside_running_ones_leaves_the_time_spent_as_it_was(world_of, seen):
    world = world_of(budget={"gpuTime": "2h"}, **PATIENT)
    world.complete(0, 0.5)
    world.settle(300)
    before = world.status["budget"]["spent"]
    if not seen:
        world.kill_operator()
    world.delete_trials(1 if seen else 0)
    if not seen:
        world.start_operator()
    world.settle()
    assert before < world.status["budget"]["spent"] < before + 3 * 25


@pytest.mark.parametrize("size", [{}, {"podReuse": {}}, {"gpus": {"trialsPerGpu": 3}}], ids=["own", "reused", "shared"])
def test_a_pod_is_paid_for_from_when_it_has_a_node_until_it_has_gone(world_of, monkeypatch, size):
    monkeypatch.setattr("tests.controller.node.STOP_SECONDS", 25)
    monkeypatch.setattr("tests.controller.node.INIT_SECONDS", 40)
    world = world_of(budget={"gpuTime": "900s"}, **PATIENT, **size)
    training = Training(world)
    training.run_through_a_restart(lambda: training.gpu_seconds > 300)
    world.settle(40)
    assert world.status["budget"]["spent"] == pytest.approx(training.gpu_seconds, rel=0.02)


def test_a_trial_that_is_left_alone_on_a_shared_gpu_pays_for_all_of_it(world_of):
    world = world_of(budget={"gpuTime": "600s"}, gpus={"trialsPerGpu": 8}, maxTrials=2, parallelism=8)
    training = Training(world)
    world.complete(1, 1)
    world.settle(200)
    world.restart_operator()
    world.settle(3600)
    assert world[0]["phase"] == "Cancelled" and training.gpu_seconds < 600 * 1.05 + 3
    assert world.status["gpuSeconds"] == pytest.approx(training.gpu_seconds, abs=2)


def test_a_pod_that_went_unwatched_is_charged_up_to_its_last_sign_of_life(world_of):
    world = world_of(budget={"gpuTime": "600s"}, maxTrials=1)
    world.report(0, 1, 1)
    world.kill_operator()
    world.delete_pod(0)
    world.settle(3600)
    world.start_operator()
    world.settle()
    assert (world[0]["phase"], world[0]["gpuSeconds"]) == ("Running", pytest.approx(12, abs=1))


def test_a_reused_pod_keeps_no_trial_in_mind_that_has_made_way(world_of):
    world = world_of(podReuse={"trialsPerPod": 50}, parallelism=1, maxTrials=99)
    for index in range(60):
        world.complete(index, 1)
    (cache,) = (each.cache for each in world.controller.reconcilers.values())
    assert [cache.users_of(pod) for pod in cache.pods] == [{60}]
    assert sorted(Counter(each["status"]["attempt"]["pod"] for each in world.trials.values()).values()) == [11, 50]
