"""The curves that a Trial keeps of other metrics than the objective."""

import json
from random import Random

import pytest

from rungwise.api.trial import MAX_TRIAL_BYTES, unpack


def curves(world, index=0):
    return {name: unpack(packed) for name, packed in world[index].get("history", {}).items()}


def reports(steps, **metrics):
    return [{"step": step, "metrics": {name: value * step for name, value in metrics.items()}} for step in steps]


@pytest.mark.parametrize(("wanted", "kept"), [(None, "abcde"), (["g", "absent"], "g"), ([], "")])
def test_the_first_few_metrics_are_kept_unless_others_are_named(world_of, wanted, kept):
    world = world_of(metrics={"history": wanted} if wanted is not None else None)
    batch = reports([1, 2], loss=1, epoch=1, **dict.fromkeys("abcdefg", 2))
    for _ in range(2):  # As after a lost answer.
        world.send(0, batch)
    assert curves(world) == {name: [(1, 2), (2, 4)] for name in kept}


def test_long_runs_with_long_names_stay_within_the_limit_and_keep_both_ends(world_of):
    names, rng = [f"{number}/{'m' * 50}" for number in range(16)], Random(1)
    world = world_of(metrics={"history": names})
    for start in range(1, 1001, 100):
        batch = [
            {"step": s, "metrics": {name: rng.random() for name in ["loss", *names]}} for s in range(start, start + 100)
        ]
        world.send(0, batch)
    assert {name: (curve[0][0], curve[-1][0]) for name, curve in curves(world).items()} == dict.fromkeys(
        names, (1, 1000)
    )
    assert len(json.dumps(world.trials[0])) < MAX_TRIAL_BYTES


def test_steps_that_a_new_attempt_trains_again_are_replaced(world_of):
    world = world_of(checkpoints={"claimName": "data"})
    first = reports([1, 2, 3], loss=1, train=1)
    first[0]["checkpoint"] = "saved-1"
    world.send(0, first)
    world.delete_pod(0)
    world.settle(60)
    world.send(0, reports([2], loss=1, train=10))
    assert curves(world) == {"train": [(1, 1), (2, 20)]}
