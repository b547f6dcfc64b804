"""objective.subjectTo and objective.tradeOffs under the real controller."""

import random

import pytest

from tests.controller.training import Training, with_each_scheduler

LOSS = {"metric": "loss", "mode": "min"}
LIMITED = LOSS | {"subjectTo": ["latency < 5"]}
TRADED = LOSS | {"tradeOffs": [{"metric": "size", "mode": "min"}]}
TWO = [{"name": name, "float": {"min": 0, "max": 1}} for name in "xy"]


def bigger_is_better(params, step):
    return round(1 - params["x"] + 2 * (params.get("y", 0.5) - 0.5) ** 2 + 1 / step, 5)


def latency(params, step):
    return {"latency": round(10 * params["x"], 4)}


def send(world, index, step, final=False, **metrics):
    return world.send(index, [{"step": step, "metrics": metrics} | ({"final": True} if final else {})])


def finish(world, index):
    world.exit(index)
    world.settle()


@with_each_scheduler
def test_the_best_feasible_trial_wins_and_the_sampler_closes_in_on_the_boundary(world_of, scheduler):
    world = world_of(objective=LIMITED, maxSteps=9, maxTrials=30, scheduler=scheduler, search={"seed": 2})
    training = Training(world, bigger_is_better, saves=True, others=latency)
    status = training.run_through_a_restart(lambda: len(world.trials) > 15)
    best = status["best"]
    assert (world.outcome[0], status["warnings"], best["provisional"]) == ("Succeeded", [], False)
    assert 0.46 < best["params"]["x"] < 0.5 and best["metrics"] == latency(best["params"], 9)
    late = [each["spec"]["params"]["x"] for index, each in world.trials.items() if index >= 14]
    assert sum(x > 0.6 for x in late) <= 1
    assert status["trials"]["pruned"] > 5


@with_each_scheduler
def test_the_front_keeps_its_small_models(world_of, scheduler):
    world = world_of(objective=TRADED, parameters=TWO, maxSteps=9, maxTrials=30, scheduler=scheduler)
    training = Training(world, bigger_is_better, saves=True, others=lambda params, _: {"size": params["x"]})
    status = training.run_through_a_restart(lambda: len(world.trials) > 15)
    points = {each["metadata"]["name"]: each["spec"]["params"] for each in world.trials.values()}
    truth = {name: (bigger_is_better(params, 9), params["x"]) for name, params in points.items()}
    unbeaten = {name for name, own in truth.items() if not any(a < own[0] and b < own[1] for a, b in truth.values())}
    assert {each["trial"] for each in status["front"]} == unbeaten and len(unbeaten) > 5
    assert all((each["metrics"]["loss"], each["metrics"]["size"]) == truth[each["trial"]] for each in status["front"])
    assert status["best"]["trial"] == status["front"][0]["trial"]
    assert status["trials"]["pruned"] > 5 and status["warnings"] == []


def test_a_broken_condition_stops_no_trial_unless_its_metric_is_settled(world_of):
    world = world_of(objective=LOSS | {"subjectTo": ["recall > 0.9", "size <= 10"], "settled": ["size"]}, maxSteps=9)
    assert send(world, 0, 1, loss=0.1, recall=0.2, size=10) == "continue"
    assert send(world, 1, 0, size=10.5) == "stop"
    world.settle()
    assert (world[1]["phase"], world[1]["reason"]) == ("Pruned", "Infeasible")
    assert "size 10.5 breaks size <= 10" in world[1]["message"] and world.running == [0]
    assert "best" not in world.status
    send(world, 0, 9, loss=0.1, recall=0.95)
    finish(world, 0)
    assert world.status["best"]["metrics"] == {"recall": 0.95, "size": 10}


def test_trials_that_cannot_win_take_no_place_at_a_rung(world_of):
    world = world_of(objective=LIMITED, maxSteps=9, maxTrials=5, parallelism=5)
    for index in range(3):
        send(world, index, 1, loss=0.1, latency=9)
    assert send(world, 3, 1, loss=0.8, latency=1) == "continue"
    assert send(world, 4, 1, loss=0.9, latency=1) == "stop"
    assert "loss 0.9 with latency 1 ranks 2 of 2 comparable trials" in world[4]["message"]


def test_a_metric_that_comes_only_at_the_end_lets_only_feasible_trials_stop_others(world_of):
    world = world_of(objective=LIMITED, maxSteps=3, maxTrials=4, parallelism=1)
    for index, loss, measured in ((0, 0.1, 9), (1, 0.5, 2)):
        assert [send(world, index, step, loss=loss) for step in (1, 2, 3)] == ["continue"] * 3
        send(world, index, 3, latency=measured)
        finish(world, index)
    assert world[0]["message"] == "Completed with loss 0.1, but latency 9 breaks latency < 5."
    assert send(world, 2, 1, loss=0.6) == "stop"
    world.settle()
    assert send(world, 3, 1, loss=0.3) == "continue"
    assert world.status["best"]["value"] == 0.5 and world.status["warnings"] == []
    assert "latency had not come for the step of a rung" in world.status["advice"][-1]


def test_only_a_feasible_trial_meets_the_target_also_if_its_metric_comes_second(world_of):
    world = world_of(objective=LIMITED | {"target": 0.2}, maxTrials=5)
    send(world, 0, 1, loss=0.1, latency=9)
    finish(world, 0)
    send(world, 1, 1, loss=0.15)
    world.settle()
    assert world.running == [1, 2]
    send(world, 1, 1, latency=4)
    finish(world, 1)
    assert world.outcome == ("Succeeded", "TargetReached") and world.status["best"]["value"] == 0.15


def test_with_no_feasible_trial_it_fails_and_shows_the_nearest(world_of):
    world = world_of(objective=LIMITED, initialPoints=[{"x": 0.9}, {"x": 0.6}])
    status = Training(world, steps=1, others=latency).run()
    assert world.outcome == ("Failed", "NoResult") and "best" not in status
    assert (
        f"The nearest is {world.trials[1]['metadata']['name']}, with loss 1.01, and latency 6 breaks"
        in status["message"]
    )


@pytest.mark.parametrize(("objective", "phase"), [(LIMITED, "Failed"), (TRADED, "Succeeded")])
def test_a_metric_that_never_arrives_is_a_warning(world_of, objective, phase):
    world = world_of(objective=objective)
    status = Training(world, steps=1, others=lambda *_: {"latency_s": 1, "size_b": 1}).run()
    assert status["phase"] == phase and "front" not in status
    assert "never arrived" in status["warnings"][0] and "Did you mean" in status["warnings"][0]


def test_the_result_has_the_metrics_of_its_own_step_and_the_best_step_is_a_feasible_one(world_of):
    world = world_of(objective=LOSS | {"select": "best", "subjectTo": ["0.5 < recall"]}, maxTrials=1)
    for step, loss, recall in ((1, 0.5, 0.6), (2, 0.3, 0.7), (3, 0.1, 0.2), (4, 0.4, 0.9)):
        send(world, 0, step, loss=loss)
        send(world, 0, step, recall=recall)
    finish(world, 0)
    best = world.status["best"]
    assert (best["step"], best["value"], best["metrics"]) == (2, 0.3, {"recall": 0.7})


def test_secondary_metrics_outlast_a_flood_of_others_and_a_new_attempt(world_of):
    world = world_of(objective=TRADED | LIMITED, maxTrials=1)
    send(world, 0, 0, **{f"layer_{number}_gradient_norm": 1 for number in range(250)})
    send(world, 0, 0, size=3)
    world.send(0, [{"step": 1, "metrics": {"loss": 0.5, "latency": 2}, "checkpoint": "one"}])
    send(world, 0, 2, loss=0.4, latency=7)
    world.delete_pod(0)
    world.settle(60)
    assert world[0]["attempts"] == 2
    send(world, 0, 2, loss=0.3, latency=4)
    finish(world, 0)
    assert [each["metrics"] for each in world.status["front"]] == [{"loss": 0.3, "size": 3, "latency": 4}]


@pytest.mark.parametrize(("measured", "wins"), [(4, True), (6, False), ("NaN", False)])
def test_a_closing_report_has_the_last_word_on_a_condition(world_of, measured, wins):
    world = world_of(objective=LIMITED, maxTrials=1)
    send(world, 0, 1, loss=0.5, latency=1 if not wins else 9)
    send(world, 0, 1, final=True, latency=measured)
    finish(world, 0)
    assert ("best" in world.status) == wins


def test_printed_metrics_count_too(world_of):
    world = world_of(objective=LIMITED, metrics={"source": "stdout"})
    for index, lines in enumerate((["loss=0.1", "latency 7.5"], ["latency: 2", "loss=0.4"])):
        world.print(index, *lines)
        finish(world, index)
    assert (world.status["best"]["value"], world.status["best"]["metrics"]) == (0.4, {"latency": 2})


BEST_RECALL = LOSS | {"select": "best", "subjectTo": ["recall > 0.5"]}
EPOCHS = ((1, 0.5, 0.6), (2, 0.1, 0.2), (3, 0.4, 0.9))


def test_a_metric_that_is_numbered_one_step_behind_names_no_winner(world_of):
    world = world_of(objective=BEST_RECALL, maxTrials=1)
    for step, loss, recall in EPOCHS:
        send(world, 0, step - 1, recall=recall)  # As the client of 0.2.0 numbers a report that has no step.
        send(world, 0, step, loss=loss)
    finish(world, 0)
    assert world.outcome == ("Failed", "NoResult") and "Report or print the two together" in world.status["message"]


def without_steps(world, *names):
    for step, loss, recall in EPOCHS:
        reports = {
            "recall": {"metrics": {"recall": recall}},
            "loss": {"metrics": {"loss": loss}, "checkpoint": f"c{step}"},
        }
        for name in names:
            world.send(0, [reports[name]])


@pytest.mark.parametrize("order", [("recall", "loss"), ("loss", "recall")])
def test_a_metric_without_a_step_belongs_to_the_objective_of_its_own_epoch(world_of, order):
    world = world_of(objective=BEST_RECALL, maxTrials=1)
    without_steps(world, *order)
    finish(world, 0)
    best = world.status["best"]
    assert (best["value"], best["metrics"], best["checkpoint"], world.status["warnings"]) == (
        0.4,
        {"recall": 0.9},
        "c3",
        [],
    )


@pytest.mark.parametrize(("select", "metrics"), [("last", {"recall": 0.9}), ("best", None)])
def test_with_a_value_before_and_after_every_objective_only_the_last_step_is_sure(world_of, select, metrics):
    world = world_of(objective=BEST_RECALL | {"select": select}, maxTrials=1)
    world.send(0, [{"metrics": {"recall": 0.7}}])
    without_steps(world, "loss", "recall")
    finish(world, 0)
    assert world.status.get("best", {}).get("metrics") == metrics


@pytest.mark.parametrize("seed", range(40))
def test_the_result_is_a_step_at_which_both_were_measured(world_of, seed):
    chance = random.Random(seed)
    select, every, way = (
        chance.choice(["last", "best"]),
        chance.choice([1, 2, 3, 5]),
        chance.choice(["with", "before", "after"]),
    )
    world, measured = world_of(objective=BEST_RECALL | {"select": select}, maxTrials=1), {}
    world.send(0, [{"step": 0, "metrics": {"size": 1}}])
    evicted_after = chance.randint(1, 20)
    for step in range(1, 13):
        loss, recall = ({"step": step, "metrics": {name: round(chance.random(), 4)}} for name in ("loss", "recall"))
        ways = {
            "with": [{"step": step, "metrics": loss["metrics"] | recall["metrics"]}],
            "before": [recall, loss],
            "after": [loss, recall],
        }
        reports = [loss] if step % every else ways[way]
        reports[chance.randrange(len(reports))]["checkpoint"] = f"c{step}"
        world.send(0, reports)
        if not step % every:
            measured[step] = loss["metrics"]["loss"], recall["metrics"]["recall"]
        if step == evicted_after:
            world.delete_pod(0)
            world.settle()
    finish(world, 0)
    candidates = [max(measured)] if select == "last" else measured
    truth = min(((*measured[step], f"c{step}") for step in candidates if measured[step][1] > 0.5), default=None)
    best = world.status.get("best")
    assert (best and (best["value"], best["metrics"]["recall"], best["checkpoint"])) == truth


@pytest.mark.parametrize("later", [0.4, 0.96])
def test_a_target_is_met_only_with_a_condition_of_the_same_step(world_of, later):
    world = world_of(objective=LOSS | {"target": 0.1, "subjectTo": ["recall > 0.9"]}, maxTrials=9)
    send(world, 0, 1, loss=0.5, recall=0.95)
    send(world, 0, 3, loss=0.09)
    world.settle()
    assert world.running == [0, 1]
    send(world, 0, 4, loss=0.05, recall=later)
    finish(world, 0)
    assert (world.outcome[1] == "TargetReached", world.status["warnings"]) == (later > 0.9, [])
    best = world.status["best"]
    assert (best["step"], best["provisional"]) == ((4, False) if later > 0.9 else (1, True))


def test_a_printed_metric_takes_the_step_of_its_heading(world_of):
    world = world_of(objective=BEST_RECALL, maxTrials=1, metrics={"source": "stdout", "step": "epoch"})
    for step, loss, recall in EPOCHS:
        world.print(0, f"Epoch {step}/3", f"recall: {recall}", f"loss: {loss}")
    finish(world, 0)
    assert (world.status["best"]["step"], world.status["warnings"]) == (3, [])


def test_an_echo_of_the_objective_may_bring_the_steps_metrics(world_of):
    world = world_of(objective=LIMITED, maxTrials=1)
    for step, measured in ((1, 3), (2, 9)):
        send(world, 0, step, loss=1 / step)
        send(world, 0, step, loss=1 / step, latency=measured)
    finish(world, 0)
    assert "latency 9 breaks" in world.status["message"]


@pytest.mark.parametrize(("closing", "outcome"), [(0.5, "{'recall': 0.6}"), (0.1, "to belong to the closing result")])
def test_a_closing_result_is_not_silently_paired_with_another_steps_metrics(world_of, closing, outcome):
    world = world_of(objective=LOSS | {"subjectTo": ["recall > 0.5"]}, maxTrials=1)
    for step, loss, recall in EPOCHS:
        send(world, 0, step, loss=loss, recall=recall)
    send(world, 0, 3, final=True, loss=closing)
    finish(world, 0)
    assert outcome in " ".join([str(world.status.get("best")), *world.status["warnings"]])
    assert ("best" in world.status) == (closing == 0.5)


def test_a_trade_off_that_is_nan_is_a_warning(world_of):
    status = Training(world_of(objective=TRADED), steps=1, others=lambda *_: {"size": "NaN"}).run()
    assert "'size' is NaN" in status["warnings"][0]


def test_widening_after_only_infeasible_trials_runs_none_of_them_again(world_of):
    objective, grid = LIMITED | {"settled": ["latency"]}, {"search": {"algorithm": "grid"}, "maxTrials": None}
    world = world_of(objective=objective, parameters=[{"name": "x", "choice": [6, 7]}], **grid)
    for index in (0, 1):
        send(world, index, 0, latency=6 + index)
    world.settle()
    assert world.outcome == ("Failed", "NoResult")
    world.edit(parameters=[{"name": "x", "choice": [6, 7, 3]}])
    world.settle()
    assert [each["spec"]["params"]["x"] for each in world.trials.values()] == [6, 7, 3]


def test_a_trial_that_ended_infeasible_prunes_no_feasible_one(world_of):
    world = world_of(objective={"metric": "loss", "mode": "min", "subjectTo": ["lat < 5"]}, maxSteps=9, parallelism=1)
    world.send(0, [{"step": step, "metrics": {"loss": 0.1, "lat": step}} for step in range(1, 10)])
    world.exit(0)
    world.settle()
    assert world.send(1, [{"step": 1, "metrics": {"loss": 0.9, "lat": 1}}]) == "continue"
