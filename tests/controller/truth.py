"""A test's own record of what trials did and how long pods held GPUs. Nothing here reads a result that was stored."""

from collections import defaultdict
from statistics import mean

import pytest

from rungwise.backend import Kind

MAX_STEPS = 9


class Script:
    """What every trial of one run does, given its point and its number."""

    def __init__(self, closes, stops_early):
        self.closes, self._stops_early = closes, stops_early

    def last_step(self, x):
        return 5 if self._stops_early and round(x * 1000) % 3 == 0 else MAX_STEPS

    def metrics(self, x, index, step):
        return {"loss": round(x + 1 / step + index % 7 / 50, 4), "recall": round(x + step / 20, 4)}

    def closing(self, x, index, step):
        """It is on another scale than the curve, and it would be far too good after too few steps."""
        return {"loss": round(x + step + index % 7 / 50, 4), "recall": round(x + step / 20, 4)}


class Truth:
    def __init__(self, world, script):
        self._world, self._script = world, script
        self.furthest = defaultdict(int)  # by trial, the last whole step that it trained
        self.ran_to_its_end = set()
        self._specs, self._pods = {}, {}
        self.data_of_pods = {}
        self.competing = {None}  # the values of DATA that the user has put together
        world.store.watchers.append(self._watch)
        for each in (*world.store.list(Kind.TRIAL), *world.store.list(Kind.POD)):
            self._watch(each, False, world.created_at)

    def check_gpu_time(self):
        """Kubernetes' times are whole seconds, and a pod that is deleted with its Trial stops unwatched."""
        held = [end - start for start, end, had_a_node in self._pods.values() if had_a_node]
        assert self._world.status["budget"]["spent"] == pytest.approx(sum(held), abs=1.5 * len(held))

    def check_winner(self):
        world, objective = self._world, self._world.tuning["spec"]["objective"]
        present = {index for index in world.trials if index >= world.status["firstIndex"]}
        self.ran_to_its_end -= set(range(world.status["firstIndex"]))
        succeeded = {index for index in present if world[index]["phase"] == "Succeeded"}
        for index in (index for index in present if "value" in world[index]):
            assert self.data_of_pods.get(world[index]["attempt"]["pod"], "") in {"", *self.competing}, "revisions mix"
        for index in self.ran_to_its_end & present - succeeded:
            pytest.fail(f"a trial that ran to its end does not count: {world[index]}")
        for index in succeeded:
            assert world[index]["value"] in self._possible_results(index), f"it had not finished: {world[index]}"
        best = world.status.get("best")
        if "target" in objective:  # Then a trial has several possible results, and meeting it is what counts.
            assert world.outcome[1] != "TargetReached" or any(
                self._meets_the_target(index, step)
                for index in self._specs
                for step in range(1, self.furthest[index] + 1)
            )
        elif best and best.get("runs"):
            self._check_means(best, succeeded)
        elif own := [self._result(index)["loss"] for index in self.ran_to_its_end & succeeded if self._may_win(index)]:
            index = int(best["trial"].rpartition("-")[2])
            assert self._may_win(index) and not best["provisional"], "the winner may not win"
            assert best["value"] in self._possible_results(index) and best["value"] <= min(own), "the wrong trial won"

    def _check_means(self, best, succeeded):
        repeats = defaultdict(list)
        for index, spec in self._specs.items():
            if "repeatOf" in spec and index >= self._world.status["firstIndex"]:
                repeats[spec["params"]["x"]].append(index)
        whole = {x: indexes for x, indexes in repeats.items() if set(indexes) <= self.ran_to_its_end & succeeded}
        results = {x: [self._result(index) for index in indexes] for x, indexes in whole.items()}
        means = {x: mean(each["loss"] for each in runs) for x, runs in results.items() if self._is_feasible(runs[0])}
        assert best["value"] <= min(means.values(), default=1e9) + 1e-9, "the wrong finalist won"
        assert best["params"]["x"] not in whole or best["value"] == pytest.approx(means[best["params"]["x"]])

    def _result(self, index, on_curve=False):
        x, script = self._specs[index]["params"]["x"], self._script
        return (script.closing if script.closes and not on_curve else script.metrics)(x, index, script.last_step(x))

    def _possible_results(self, index):
        """A trial that was ended just before it closed has its curve's value, for as long as no other has closed."""
        x, trained = self._specs[index]["params"]["x"], range(1, self.furthest[index] + 1)
        on_target = [
            self._script.metrics(x, index, step)["loss"] for step in trained if self._meets_the_target(index, step)
        ]
        if self.furthest[index] < self._script.last_step(x):
            return on_target
        others_closed = self.ran_to_its_end & self._world.trials.keys()
        is_final = "target" in self._world.tuning["spec"]["objective"] or not others_closed
        return [*on_target, self._result(index)["loss"], *[self._result(index, on_curve=True)["loss"]] * is_final]

    def _meets_the_target(self, index, step):
        metrics = self._script.metrics(self._specs[index]["params"]["x"], index, step)
        return metrics["loss"] <= self._world.tuning["spec"]["objective"].get("target", -1) and self._is_feasible(
            metrics
        )

    def _may_win(self, index):
        return "repeatOf" not in self._specs[index] and self._is_feasible(self._result(index))

    def _is_feasible(self, metrics):
        return "subjectTo" not in self._world.tuning["spec"]["objective"] or metrics["recall"] >= 0.7

    def _watch(self, manifest, deleted, now=None):
        now = now or self._world.loop.wall_time()
        if manifest["kind"] == Kind.TRIAL:
            self._specs[manifest["spec"]["index"]] = manifest["spec"]
        elif manifest["kind"] == Kind.POD:
            variables = {each["name"]: each.get("value") for each in manifest["spec"]["containers"][0].get("env", ())}
            self.data_of_pods[manifest["metadata"]["name"]] = variables.get("DATA")
            times = self._pods.setdefault(manifest["metadata"]["uid"], [now, None, False])
            times[2] |= "nodeName" in manifest["spec"]
            if deleted or manifest.get("status", {}).get("phase") in ("Succeeded", "Failed"):
                times[1] = times[1] or now
