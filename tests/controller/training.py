"""Plays the scripts of a World's trials in simulated time, and keeps its own account of the GPUs that pods hold."""

import pytest

from rungwise.backend import ApiError, Kind
from rungwise.controller.report_handler import Superseded
from tests.controller.world import curve

STEP_SECONDS = 10


def bowl(params, step):
    return round((params["x"] - 0.7) ** 2 + 1 / step, 5)


class Training:
    def __init__(self, world, loss=bowl, saves=False, steps=9, others=lambda params, step: {}, noise=lambda index: 0):
        self.others, self.noise = others, noise
        self.world, self.loss, self.saves, self.steps = world, loss, saves, steps
        self.seconds_per_step = STEP_SECONDS
        self.steps_trained = 0
        self._progress = {}  # by trial and attempt: the step, and when it was reached
        self._pods = {}  # by name: when it was made, and when it ended
        world.store.watchers.append(self._watch)
        for pod in world.store.list(Kind.POD):
            self._pods[pod["metadata"]["name"]] = [world.created_at, None]

    @property
    def gpu_seconds(self):
        return sum((end or self.world.loop.wall_time()) - start for start, end in self._pods.values())

    def run(self, until=lambda: False):
        for _ in range(5000):
            if until() or ("finishedAt" in self.world.status and not self.world.running):
                return self.world.status
            for index in self.world.running:
                self._advance(index)
            self.world.settle(STEP_SECONDS / 4)
        raise AssertionError(f"The Tuning does not end: {self.world.status['message']}")

    def run_through_a_restart(self, when):
        self.run(until=when)
        assert "finishedAt" not in self.world.status
        self.world.restart_operator()
        return self.run()

    def carry_on(self, **changes):
        self.world.edit(**changes)
        self.world.settle()
        return self.run()

    def _advance(self, index):
        world, now = self.world, self.world.loop.wall_time()
        key = index, world[index]["attempts"]
        step, since = self._progress.setdefault(key, (world[index]["attempt"].get("restoreStep", 0), now))
        if now < since + self.seconds_per_step - 0.01 or index not in world.running:
            return
        self._progress[key], self.steps_trained = (step + 1, now), self.steps_trained + 1
        params = world.trials[index]["spec"]["params"]
        loss = self.loss(params, step + 1) + self.noise(index)
        reports = curve([loss], step + 1, self.saves)
        reports[0]["metrics"] |= self.others(params, step + 1)
        try:
            if world.send(index, reports) == "continue" and step + 1 == self.steps:
                world.exit(index)
        except (ApiError, Superseded):
            pass

    def _watch(self, manifest, deleted):
        if manifest["kind"] == Kind.POD:
            times = self._pods.setdefault(manifest["metadata"]["name"], [self.world.loop.wall_time(), None])
            if deleted or manifest.get("status", {}).get("phase") in ("Succeeded", "Failed"):
                times[1] = times[1] or self.world.loop.wall_time()


SCHEDULERS = {"asha": {"algorithm": "asha"}, "forecast": {"algorithm": "forecast"}, "promote": {"mode": "promote"}}
with_each_scheduler = pytest.mark.parametrize("scheduler", SCHEDULERS.values(), ids=SCHEDULERS)
