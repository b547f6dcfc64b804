"""Seeded runs of random reports, edits, deletions, faults and restarts, with the invariants checked all along."""

import json
import os
import random

import pytest

from rungwise.backend import ApiError, Kind
from rungwise.controller.rate_limits import Throttled
from rungwise.controller.report_handler import Superseded
from tests.controller.backend import FAULTS
from tests.controller.truth import MAX_STEPS, Script, Truth

MOVES = 90
SEEDS = int(os.environ.get("RUNGWISE_TEST_SEEDS", 6))
POLICY = {"progressTimeout": "30d", "maxFailedTrials": 2, "maxDisruptions": 99}
SCHEDULERS = {
    "asha": {},
    "forecast": {"algorithm": "forecast"},
    "median": {"algorithm": "median"},
    "promote": {"mode": "promote"},
    "pbt": {"algorithm": "pbt", "population": 3, "minSteps": 2},
}


class Machine:
    def __init__(self, world_of, scheduler, seed, **size):
        self.chance = chance = random.Random(f"{scheduler}/{seed}/{size}")
        self.is_plain, self.is_metered = scheduler == "pbt", seed % 2 == 0
        objective = {"metric": "loss", "mode": "min"}
        objective |= {"subjectTo": ["recall >= 0.7"]} if chance.random() < 0.4 and not self.is_plain else {}
        objective |= {"target": chance.choice([0.3, 0.55])} if chance.random() < 0.25 else {}
        self.world = world = world_of(
            **size,
            objective=objective,
            scheduler=SCHEDULERS[scheduler],
            search=chance.choice([{"seed": seed}, {"algorithm": "random", "seed": seed}]),
            confirm=self.some_confirm(),
            budget={"gpuTime": "9h"} if self.is_metered else None,
            maxSteps=MAX_STEPS,
            maxTrials=14,
            parallelism=3,
            failurePolicy=POLICY,
        )
        self.script = Script(closes=chance.random() < 0.4, stops_early=chance.random() < 0.4 and not self.is_plain)
        self.truth = Truth(world, self.script)
        self.sent = {}  # by trial and attempt, the last step that was acknowledged
        self.acknowledged = {}  # by trial and attempt, every step and value
        self.verdicts = {}  # by trial, the last stored rungs and phase
        self.must_exit = set()
        self.faulty = True
        world.fault = lambda *_: self.chance.choice(FAULTS) if self.faulty and self.chance.random() < 0.08 else None
        world.store.watchers.append(self.check_write)

    def move(self):
        world, chance = self.world, self.chance
        moves = {
            self.train: 14,
            self.misfortune: 2,
            self.interrupt: 2,
            self.edit: 2,
            self.steer: 2,
            self.shuffle_events: 1,
        }
        moves |= {self.revise: 0.5, world.restart_operator: 1, self.check_at_rest: 0.5}
        chance.choices(list(moves), list(moves.values()))[0]()
        world.settle(chance.choice([0, 0.015, 0.03, 0.5, 3, 20]))

    def train(self):
        if running := self.world.running:
            self.advance(self.chance.choice(running), self.chance.choice([1, 1, 1, 2, 4, MAX_STEPS]))

    def some_confirm(self):
        return None if self.is_plain else self.chance.choice([None, {"top": 2, "repeats": 2}, {"top": 1, "repeats": 3}])

    def place(self, index):
        key = index, self.world[index]["attempts"]
        done = self.sent.get(key, self.world[index]["attempt"].get("restoreStep", 0))
        return key, done, self.world.trials[index]["spec"]["params"]["x"]

    def send(self, index, reports):
        """The action, or None if no answer came."""
        try:
            return self.world.send(index, reports)
        except (ApiError, Throttled, Superseded):
            return None

    def advance(self, index, steps):
        world, (key, done, x) = self.world, self.place(index)
        if key in self.must_exit:
            return world.exit(index)
        if done >= (last := self.script.last_step(x)):
            return self.end(index, x, done)
        self.truth.furthest[index] = max(self.truth.furthest[index], until := min(done + steps, last))
        trained = {step: self.script.metrics(x, index, step) for step in range(done + 1, until + 1)}
        reports = [{"step": step, "metrics": each, "checkpoint": f"saved-{step}"} for step, each in trained.items()]
        if (action := self.send(index, reports)) != "continue":
            return action and self.must_exit.add(key)
        self.sent[key] = until
        self.acknowledged.setdefault(key, {}).update((step, each["loss"]) for step, each in trained.items())
        if index in world.trials:
            self.check_write(world.trials[index], False)
        return None

    def end(self, index, x, step):
        world = self.world
        if self.script.closes and not self.send(
            index, [{"metrics": self.script.closing(x, index, step), "final": True}]
        ):
            return
        attempt = world[index]["attempts"] if index in world.trials else None
        world.settle(2)  # So that orders which are under way arrive before the exit.
        if index in world.running and world[index]["attempts"] == attempt:
            if self.is_undisturbed(index) and world.held_events is None:
                self.truth.ran_to_its_end.add(index)
            world.exit(index)
            world.settle(3)  # Or an order could overtake the exit.

    def is_undisturbed(self, index):
        pod = self.world.store.get(Kind.POD, self.world[index]["attempt"]["pod"])
        is_deleted = any(
            "deletionTimestamp" in each["metadata"]
            for each in self.world.store.list(Kind.POD)
            if each["metadata"]["name"].startswith(pod["metadata"]["name"])
        )
        return self.world[index]["phase"] == "Running" and not (
            is_deleted or self.world.trials[index]["spec"].get("stop")
        )

    def interrupt(self):
        """The script leaves its loop in good order, may close with what it has, and exits 0."""
        world, chance = self.world, self.chance
        if not world.running:
            return
        index, is_evicted = chance.choice(world.running), chance.random() < 0.5
        (key, done, x), has_client = self.place(index), not is_evicted or chance.random() < 0.5
        if is_evicted:
            world.delete_pod(index)
        if chance.random() < 0.7 and (has_client or self.truth.furthest[index] < MAX_STEPS):
            metrics = self.script.closing(x, index, done) if self.script.closes else {}
            self.send(index, [{"metrics": metrics, "final": True, "interrupted": has_client}])
        if index in world.running and world[index]["attempts"] == key[1]:
            world.exit(index, message=json.dumps({"rungwiseReports": [{"interrupted": True}]}) if has_client else "")

    def misfortune(self):
        world = self.world
        if world.running:
            index = self.chance.choice(world.running)
            self.chance.choice([lambda: world.exit(index, 1), lambda: world.delete_pod(index)])()

    def edit(self):
        chance = self.chance
        edits = [
            {"parallelism": chance.randint(1, 4)},
            {"suspend": chance.random() < 0.4},
            {"maxTrials": self.world.tuning["spec"]["maxTrials"] + 1},
            {
                "budget": chance.choice(
                    [{"gpuTime": "5m"}, {"gpuTime": "1h"}]
                    + [{"steps": 30}, {"steps": 70}, None] * (not self.is_metered)
                )
            },
            {"confirm": self.some_confirm()},
            {"parameters": [{"name": "x", "float": {"min": 0, "max": chance.choice([1, 1.5])}}]},
            {"timeout": chance.choice(["1s", None, None])},
            {"constraints": chance.choice([["y < 1"], ["x < 0.99"], None])},
            {"failurePolicy": POLICY | chance.choice([{"trialTimeout": "0s"}, {}])},
        ]
        self.world.edit(**chance.choice(edits))

    def revise(self):
        """The data changes, and the user answers beforehand or when asked. A restart would renew the budget."""
        world, chance, data = self.world, self.chance, f"data-{self.chance.random()}"
        action = "keep" if self.is_metered else chance.choice(["keep", "restart"])
        world.set_data(data, onChange=chance.choice(["ask", action]), constraints=None, failurePolicy=POLICY)
        chance.choice([self.train, world.restart_operator])()
        self.faulty = False
        world.settle(15)
        if world.status["reason"] == "RevisionChanged":
            assert data not in self.truth.data_of_pods.values(), "a trial started before the answer"
            world.answer(action)
            world.settle(15)
        self.truth.competing = {data, *(self.truth.competing if action == "keep" else ())}
        self.faulty = True

    def steer(self):
        world = self.world
        if world.trials:
            index = self.chance.choice(list(world.trials))
            self.chance.choice([world.retry, world.delete_trials, lambda it: world.edit_trial(it, stop=True)])(index)

    def shuffle_events(self):
        world = self.world
        world.held_events = events = []
        self.train()
        self.steer()
        world.settle(2)
        world.held_events = None
        for event in self.chance.sample(events, self.chance.randint(0, len(events))):
            world.deliver(*event)
        world.relist()

    def check_write(self, trial, deleted):
        if trial["kind"] != Kind.TRIAL or deleted:
            return
        index, status = trial["spec"]["index"], trial["status"]
        stored = dict(map(float, pair.split(":")) for pair in status.get("curve", "").split())
        # Each report had a checkpoint, so not even a new attempt may go back behind one.
        for (its_index, _), results in self.acknowledged.items():
            assert its_index != index or results.items() <= stored.items(), "an acknowledged result disappeared"
        rungs, phase = self.verdicts.get(index, ([], None))
        taken_up = phase == "Pruned" and bool(rungs) and "resumed" in status["rungs"][len(rungs) - 1]
        may_owe = self.script.closes and phase == "Succeeded" and index not in self.truth.ran_to_its_end
        assert phase not in ("Pruned", "Succeeded") or status["phase"] == phase or taken_up or may_owe, (
            "an outcome was reversed"
        )
        assert len(status["rungs"]) >= len(rungs), "a rung value disappeared"
        for old, new in zip(rungs, status["rungs"], strict=False):
            assert all(old[key] == new[key] for key in ("step", "value", "rank", "of")), "a verdict was changed"
            assert new["passed"] or not old["passed"], "a verdict was reversed"
        self.verdicts[index] = status["rungs"], status["phase"]

    def check_at_rest(self):
        world, self.faulty = self.world, False
        if "gpuTime" in world.tuning["spec"].get("budget", {}):  # Waiting would spend it.
            world.edit(budget={"gpuTime": "9h"} if self.is_metered else {"steps": 50})
        world.settle(60)
        attempts = (world[index]["attempt"] for index in world.running if world[index]["phase"] == "Running")
        working = {each["pod"] + rank for each in attempts for rank in ("", "-1")[: each.get("nodes", 1)]}
        assert world.pods_with_a_gpu == working, "a GPU is held without work"
        before = self.snapshot()
        world.restart_operator()
        world.settle(60)
        for key, (spec, status) in self.snapshot().items():
            assert (spec, status) == before.pop(key), "a restart changed something"
        assert before == {}
        self.faulty = True

    def snapshot(self):
        """Time alone changes the GPU time, and what is said of a budget of it."""
        is_timed = self.world.status.get("budget", {}).get("unit") == "gpuSeconds"
        timed = dict.fromkeys(["gpuSeconds", *["budget", "message", "conditions"] * is_timed])
        objects = self.world.store.objects
        return {
            key: (each["spec"], each.get("status", {}) | (timed if key[0] == Kind.TUNING else {}))
            for key, each in objects.items()
        }

    def run(self):
        for _ in range(MOVES):
            self.move()
        self.check_at_rest()
        self.finish()

    def finish(self):
        world, self.faulty = self.world, False
        lifted = dict.fromkeys(["suspend", "timeout", "constraints"]) | {
            "budget": {"gpuTime": "9h"} if self.is_metered else None
        }
        world.edit(**lifted, failurePolicy=POLICY | {"maxFailedTrials": 99})
        world.settle(60)
        while running := world.running:
            for index in running:
                if index in world.running:
                    self.advance(index, 2)
            world.settle(5)
        self.check_at_rest()
        assert world.status["reason"] in ("MaxTrialsReached", "Completed", "NoResult", "TargetReached")
        self.truth.check_winner()
        if self.is_metered:
            self.truth.check_gpu_time()


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("scheduler", SCHEDULERS)
@pytest.mark.parametrize("reuse", [None, {}], ids=["own-pod", "pool"])
def test_the_invariants_hold(world_of, reuse, scheduler, seed):
    Machine(world_of, scheduler, seed, podReuse=reuse).run()


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("size", [{"nodes": 2}, {"gpus": {"trialsPerGpu": 2}}], ids=["gang", "shared"])
def test_the_invariants_hold_for_trials_of_other_sizes(world_of, size, seed):
    Machine(world_of, ("asha", "promote")[seed // 2 % 2], seed, **size).run()
