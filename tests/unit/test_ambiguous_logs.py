"""A log is read as a careful person would, or the search stops with a setting that selects each reading."""

import json
import re

import pytest

from rungwise.sdk import manifests
from rungwise.views.log_preview import preview_log
from tests.unit.cli.helpers import manifest


def preview(log, metric="loss", **metrics):
    objective, settings = {"metric": metric, "mode": "min"}, {"source": "stdout", "step": "epoch", **metrics}
    tuning = manifests.check(manifest("demo", objective=objective, metrics=settings, maxSteps=None)).tuning
    return preview_log(tuning, log.split("; "))


@pytest.mark.parametrize(
    "log, value",
    [
        ("loss: 0.4 - best loss: 0.3", 0.4),
        ("train loss: 0.1; train loss: 0.1; train loss: 0.1; train loss: 0.1; loss: 0.4; train loss: 0.2", 0.4),
        ("loss=0.5; loss=0.4123; saving the model with loss 0.41", 0.4123),
        ("loss=0.3; loss=0.4; restored the weights with loss 0.3; Best loss: 0.3", 0.4),
        ("loss=0.4; no better loss 5 times in a row", 0.4),
        ("epoch=1 loss=0.5; epoch=2 lr=0.1 loss=0.4", 0.4),
        ("val loss: 0.5; val loss: 0.4", 0.4),
        ("lr=0.1 loss=12,345", 12345),
        ("loss: 0.5 min: 0.1; loss: 0.4 s: 3", 0.4),
        ("loss=0.5; loss=0.5; loss=0.5", 0.5),
    ],
)
def test_what_leaves_no_doubt_is_read(log, value):
    read = preview(log)
    assert (read.status.value, read.problem, read.warnings) == (value, None, [])


@pytest.mark.parametrize(
    "log, named, edit, value",
    [
        ("train loss: 0.2 - val loss: 0.4", '"train loss" or "val loss"', {"metric": "val loss"}, 0.4),
        ("train loss: 0.2; val loss: 0.4", '"train loss" or "val loss"', {"metric": "train loss"}, 0.2),
        ("train loss: 0.2 val_loss: 0.4", 'objective.metric to "train loss"', {"metric": "train loss"}, 0.2),
        ("batch 1 loss=0.2; checked: loss 0.4", '"checked" for the second', {"lines": "checked"}, 0.4),
        ("loss=0.2; loss 0.4", '"loss " for the second', {"lines": "loss "}, 0.4),
        ("[train] loss=0.2; [val] loss=0.4", '"train" for the first, or to "val"', {"lines": "val"}, 0.4),
        ("loss: 0,412", "decimalMark to comma if 0,412 is 0.412", {"decimalMark": "comma"}, 0.412),
        ("loss: 1,412", "to point if it is 1412", {"decimalMark": "point"}, 1412),
        ("loss: 900 ms; loss: 1.2 s", '{"loss": "ms"}', {"units": {"loss": "ms"}}, 1200),
    ],
)
def test_what_is_ambiguous_stops_and_the_named_edit_settles_it(log, named, edit, value):
    assert "would stop" in (problem := preview(log).problem) and named in problem
    settled = preview(log, **edit)
    assert (settled.status.value, settled.problem) == (value, None)


def test_a_pattern_takes_the_whole_number_and_leaves_the_step_to_its_name():
    read = preview("epoch=100, score 7.5e-05; epoch=250, score 0.4", pattern=r"score ([\d.]+)")
    assert read.status.points() == [(100, 7.5e-05), (250, 0.4)]


def test_batches_with_a_running_mean_get_the_pattern_for_the_mean_of_a_pass():
    passes = [[(90.6, 90.6), (50.0, 68.4)], [(93.7, 93.7), (56.2, 73.9)]]
    log = "; ".join(
        f"Test: [{at * 77:4}/77]  Time: 0.1 (0.2)  Top1Error: {batch:7.3f} ({mean:7.3f})"
        for each in passes
        for at, (batch, mean) in enumerate(each)
    )
    pattern = json.loads(re.search(r'metrics.pattern to (".*")\.', str(preview(log, "Top1Error").problem))[1])
    read = preview(log, "Top1Error", pattern=pattern)
    assert (read.status.points(), read.problem) == ([(1, 68.4), (2, 73.9)], None)
