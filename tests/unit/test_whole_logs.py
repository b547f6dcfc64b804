"""Whole logs, read as a trial's would be: the right curve, or the stop or the warning that belongs to them."""

import re

import pytest

from rungwise.api.tuning import Tuning
from rungwise.logs.parser import LogParser
from rungwise.views.log_preview import preview_log
from tests.unit.lifecycle.rig import manifest


def tuning(metric="loss", max_steps=None, **metrics):
    objective, metrics = {"metric": metric, "mode": "min"}, {"source": "stdout", **metrics}
    return Tuning.model_validate(manifest(objective=objective, maxSteps=max_steps, metrics=metrics))


def bar(epoch, done, value):
    return f"\rEpoch {epoch}: {done * 50}%|##| {done}/2 [00:01<00:00, 2it/s, v_num=0{value and f', loss={value}'}]"


def lightning(*values):
    """The newline before each validation is that of its own bar."""
    log = ""
    for epoch, (old, new) in enumerate(zip(("", *values), values, strict=False)):
        log += (
            bar(epoch, 1, old) + bar(epoch, 2, old) + "\n\rValidation: 100%|#| 1/1 [00:00]\x1b[A\n" + bar(epoch, 2, new)
        )
    return log


TRAIN_AND_VALID = "Epoch 1\n[train] loss: 0.9\n[valid] loss: 3\nEpoch 2\n[train] loss: 0.1\n[valid] loss: 2"
BATCHES = "".join(f"Pass: {n} lr 1\nTest [0/9] loss: 9 (9)\nTest [9/9] loss: 8 ({3 - n})\n" for n in (1, 2))
RIGHT = {
    "xgboost": (
        "[0]\tfit-mae:9\tv-mae:3\n[50]\tfit-mae:8\tv-mae:2\n[99]\tv-mae:1",
        tuning("v-mae", 100),
        "0:3 50:2 99:1",
    ),
    "lightgbm": ("[LightGBM] [Info] 3 bins\n[5]\tv's l2: 2\n[10]\tv's l2: 1", tuning("v's l2", 10), "5:2 10:1"),
    "catboost": ("0:\tlearn: 9\ttest: 2\tbest: 2 (0)\n7:\tlearn: 8\ttest: 1\tbest: 1 (7)", tuning("test"), "0:2 7:1"),
    "rounds before a space": ("[10] loss=2\n[20] loss=1", tuning(max_steps=20), "10:2 20:1"),
    "a rank in front": ("[0] loss=3\n[0] loss=2\n[0] loss=1", tuning(), "0:3 1:2 2:1"),
    "a process id in front": ("[4711] loss=2\n[4711] loss=1", tuning(max_steps=2), "1:2 2:1"),
    "name value": (
        "step 5: fit loss 9, dev loss 2\niter 5: loss 7\nstep 9 | dev loss\t1.5",
        tuning("dev loss"),
        "5:2 9:1.5",
    ),
    "prose beside name=value": ("loss=2\nwaiting for loss 5 more times\nloss=1", tuning(), "1:2 2:1"),
    "a heading": ("--- Step 100 ---\nloss: 2\n--- Step 200 ---\nlr: 1\nloss: 1", tuning(), "100:2 200:1"),
    "an epoch on a line of training": ("Epoch 3 l=9\nloss=2\nEpoch 4 l=8\nloss=1", tuning(step="epoch"), "3:2 4:1"),
    "an epoch in an unfinished bar": (
        f"{bar(3, 1, '')}\nloss=2\n{bar(4, 1, '')}\nloss=1",
        tuning(step="epoch"),
        "3:2 4:1",
    ),
    "batches that are called steps": ("step=500 l=9\nloss=2\nstep=900 l=8\nloss=1", tuning(max_steps=2), "1:2 2:1"),
    "a step after the objective": ("loss=2\nepoch 1 done\nloss=1\nepoch 2 done", tuning(step="epoch"), "1:2 2:1"),
    "lightning": (lightning(3, 2, 1), tuning(max_steps=3, step="epoch"), "0:3 1:2 2:1"),
    "lightning on a plateau": (lightning(3, 3, 2, 2), tuning(max_steps=4, step="epoch"), "0:3 1:3 2:2 3:2"),
    "a rounded echo": (
        "Epoch 1 loss=0.123456\nbest loss: 0.1235\nEpoch 2 loss=0.1",
        tuning(step="epoch"),
        "1:0.123456 2:0.1",
    ),
    "settings that name it": ("monitor: loss\nloss_fn: mse\nloss: CrossEntropy\nloss=1", tuning(), "1:1"),
    "lines": (TRAIN_AND_VALID, tuning(step="epoch", lines="valid"), "1:3 2:2"),
    "stepPattern": (BATCHES, tuning(stepPattern=r"Pass: (\d+)", pattern=r"9/9.*\((\S+)\)"), "1:2 2:1"),
    "a table": (
        "Class  P  mAP\n all 0.9 2\nClass  P  mAP\n all 0.8 1",
        tuning("P50", pattern=r"all \S+ (\S+)"),
        "1:2 2:1",
    ),
    "an exponent": ("loss 2.5e-05", tuning(pattern=r"loss ([\d.]+)"), "1:2.5e-05"),
    "decimals": ("loss 0.25", tuning(pattern=r"loss (\d+)"), "1:0.25"),
    "a sign": ("loss: -1.5", tuning(pattern=r"loss.*?([\d.]+)"), "1:-1.5"),
    "a greedy start": ("loss: 12.5", tuning(pattern=r"loss.*(\d+\.\d+)"), "1:12.5"),
    "a dash before the number": ("loss-2.5.", tuning(pattern=r"loss-(\d+\.\d+)"), "1:2.5"),
}
AMBIGUOUS = {
    "twice on a line": ("train loss: 9 - val loss: 1", tuning(), "loss stands twice .* as 9 and as 1"),
    "two kinds": (TRAIN_AND_VALID, tuning(step="epoch"), r"two kinds of line.*\[valid\] loss: 3.*metrics.lines"),
    "a test at the end": ("val loss: 2\nval loss: 1\ntest loss: 5", tuning(), "two kinds of line"),
    "another separator": ("- acc: 1 - loss: 2\nloss=5", tuning(), "two kinds of line"),
    "every batch": (BATCHES, tuning(max_steps=2), "printed for single batches"),
    "twice in a step": ("step=1 loss=2\nstep=1 loss=1", tuning(), "twice for step 1: 2 was taken, and 1 ignored"),
    "folds": ("step=1 loss=4\nstep=2 loss=3\nstep=1 loss=2\nstep=2 loss=1", tuning(), "steps of loss start again"),
}
WEAK = {
    "no rung": ("iter=100 loss=2\niter=200 loss=1", tuning(max_steps=200), "beyond step 2, .* metrics.step"),
    "short": ("step=3 loss=2\nstep=6 loss=1", tuning(max_steps=27), r"No trial reaches maxSteps \(27\)"),
    "once": ("step=8 loss=1", tuning(max_steps=9), "came only once"),
}


@pytest.mark.parametrize(("log", "given", "curve"), RIGHT.values(), ids=RIGHT)
def test_a_common_form_is_read_rightly_and_raises_no_warning(log, given, curve):
    preview = preview_log(given, log.split("\n"))
    assert (preview.status.curve, preview.warnings, preview.problem) == (curve, [], None)


@pytest.mark.parametrize(("log", "given", "warning"), AMBIGUOUS.values(), ids=AMBIGUOUS)
def test_an_ambiguous_log_stops_the_search_even_if_the_operator_restarts_at_each_line(log, given, warning):
    assert re.search(f"would stop.*{warning}", preview_log(given, log.split("\n")).problem)
    whole, context, restarted = LogParser(given.spec), None, set()
    for line in log.split("\n"):
        parser = LogParser(given.spec, context)
        restarted.update(*(each.warnings or () for each in parser.parse(line)))
        context = parser.context
    assert restarted == {code for line in log.split("\n") for each in whole.parse(line) for code in each.warnings or ()}


@pytest.mark.parametrize(("log", "given", "warning"), WEAK.values(), ids=WEAK)
def test_a_weak_result_raises_its_warning(log, given, warning):
    (only,) = preview_log(given, log.split("\n")).warnings
    assert re.search(warning, only), only


def test_a_final_line_gives_the_closing_result():
    log = ["step=1 loss=3", "step=2 loss=2", "mean over folds: loss=2.5"]
    preview = preview_log(tuning(max_steps=2, finalLine="^mean"), log)
    assert (preview.status.value, preview.warnings, preview.rows[-1].use) == (2.5, [], "closing result")


@pytest.mark.parametrize("line", ["loss: 98/100", "{'loss': [0.9, 0.7]}", "epoch | loss | time", "loss is 0.5"])
def test_a_line_that_names_the_objective_but_gives_none_is_quoted(line):
    problem = preview_log(tuning(), ["lr=1", line, "bye"]).problem
    assert f"`{line}`" in problem
    assert "metrics.pattern" in problem


def objectives(reports, given):
    metric = given.spec.objective.metric
    return [(report.step, report.metrics[metric]) for report in reports if metric in report.metrics]


@pytest.mark.parametrize(("log", "given", "_"), RIGHT.values(), ids=RIGHT)
def test_a_restart_at_any_line_and_skimming_give_the_same_objectives(log, given, _):
    lines, whole, skimming = log.split("\n"), LogParser(given.spec), LogParser(given.spec)
    expected = objectives([report for line in lines for report in whole.parse(line)] + whole.finish(), given)
    assert objectives(skimming.skim(lines) + skimming.finish(), given) == expected
    reports, context = [], None
    for line in lines:
        reports += (parser := LogParser(given.spec, context)).parse(line)
        context = parser.context
    assert objectives(reports + LogParser(given.spec, context).finish(), given) == expected
