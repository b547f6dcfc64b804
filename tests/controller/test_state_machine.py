"""Seeded runs of random reports, edits, deletions, faults and restarts, with the invariants checked all along."""

import os
import random

import pytest

from rungwise.backend import ApiError, Kind
from rungwise.controller.rate_limits import Throttled
from rungwise.controller.report_handler import Superseded
from tests.controller.backend import FAULTS
from tests.controller.world import curve

MAX_STEPS = 9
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
    def __init__(self, world, seed):
        self.world, self.chance = world, random.Random(seed)
        self.sent = {}  # by trial and attempt, the last step that was acknowledged
        self.acknowledged = {}  # by trial and attempt, every step and value
        self.verdicts = {}  # by trial, the last stored rungs and phase
        self.must_exit = set()
        self.faulty = True
        world.fault = lambda *_: self.chance.choice(FAULTS) if self.faulty and self.chance.random() < 0.08 else None
        world.store.watchers.append(self.check_write)

    def move(self):
        world, chance = self.world, self.chance
        moves = {self.train: 14, self.misfortune: 2, self.edit: 2, self.steer: 2, self.shuffle_events: 1}
        moves |= {world.restart_operator: 1, self.check_at_rest: 0.5}
        chance.choices(list(moves), list(moves.values()))[0]()
        world.settle(chance.choice([0, 0.015, 0.03, 0.5, 3]))

    def train(self):
        if running := self.world.running:
            self.advance(self.chance.choice(running), self.chance.choice([1, 1, 1, 2, 4, MAX_STEPS]))

    def advance(self, index, steps):
        world = self.world
        key = index, world[index]["attempts"]
        done = self.sent.get(key, world[index]["attempt"].get("restoreStep", 0))
        if done >= MAX_STEPS or key in self.must_exit:
            return world.exit(index)
        x = world.trials[index]["spec"]["params"]["x"]
        losses = [round(x + 1 / step, 4) for step in range(done + 1, min(done + steps, MAX_STEPS) + 1)]
        try:
            action = world.send(index, curve(losses, done + 1, saves=True))
        except (ApiError, Throttled, Superseded):
            return None
        if action != "continue":
            return self.must_exit.add(key)
        self.sent[key] = done + len(losses)
        self.acknowledged.setdefault(key, {}).update(enumerate(losses, done + 1))
        if index in world.trials:
            self.check_write(world.trials[index], False)
        return None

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
            {"budget": chance.choice([{"steps": 30}, {"steps": 70}, {"gpuTime": "5m"}, {"gpuTime": "1h"}, None])},
            {"timeout": chance.choice(["1s", None, None])},
            {"constraints": chance.choice([["y < 1"], ["x < 0.99"], None])},
            {"failurePolicy": POLICY | chance.choice([{"trialTimeout": "0s"}, {}])},
        ]
        self.world.edit(**chance.choice(edits))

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
        assert phase not in ("Pruned", "Succeeded") or status["phase"] == phase or taken_up, "an outcome was reversed"
        assert len(status["rungs"]) >= len(rungs), "a rung value disappeared"
        for old, new in zip(rungs, status["rungs"], strict=False):
            assert all(old[key] == new[key] for key in ("step", "value", "rank", "of")), "a verdict was changed"
            assert new["passed"] or not old["passed"], "a verdict was reversed"
        self.verdicts[index] = status["rungs"], status["phase"]

    def check_at_rest(self):
        world, self.faulty = self.world, False
        if "gpuTime" in world.tuning["spec"].get("budget", {}):  # Waiting would spend it.
            world.edit(budget={"steps": 50})
        world.settle(60)
        attempts = (world[index]["attempt"] for index in world.running if world[index]["phase"] == "Running")
        working = {each["pod"] + rank for each in attempts for rank in ("", "-1")[: each.get("nodes", 1)]}
        assert world.pods_with_a_gpu == working, "a GPU is held without work"
        before = self.snapshot()
        world.restart_operator()
        world.settle(60)
        assert self.snapshot() == before, "a restart changed something"
        self.faulty = True

    def snapshot(self):
        """Time alone changes the GPU time."""
        objects = self.world.store.objects
        return {key: (each["spec"], each.get("status", {}) | {"gpuSeconds": 0}) for key, each in objects.items()}

    def finish(self):
        world, self.faulty = self.world, False
        lifted = dict.fromkeys(["suspend", "timeout", "constraints", "budget"])
        world.edit(**lifted, failurePolicy=POLICY | {"maxFailedTrials": 99})
        world.settle(60)
        while running := world.running:
            for index in running:
                if index in world.running:
                    self.advance(index, 2)
            world.settle(5)
        self.check_at_rest()
        assert world.status["reason"] in ("MaxTrialsReached", "Completed", "NoResult")


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_the_invariants_hold(in_each_runtime, scheduler, seed):
    spec = {"maxSteps": MAX_STEPS, "maxTrials": 14, "parallelism": 3, "failurePolicy": POLICY}
    machine = Machine(in_each_runtime(scheduler=SCHEDULERS[scheduler], **spec), f"{scheduler}/{seed}")
    for _ in range(MOVES):
        machine.move()
    machine.check_at_rest()
    machine.finish()


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("size", [{"nodes": 2}, {"gpus": {"trialsPerGpu": 2}}], ids=["gang", "shared"])
def test_the_invariants_hold_for_trials_of_other_sizes(world_of, size, seed):
    spec = {"maxSteps": MAX_STEPS, "maxTrials": 14, "parallelism": 3, "failurePolicy": POLICY}
    machine = Machine(world_of(scheduler=SCHEDULERS[("asha", "promote")[seed % 2]], **spec, **size), seed)
    for _ in range(MOVES):
        machine.move()
    machine.check_at_rest()
    machine.finish()
