import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rungwise.api.report import MAX_METRICS, parse_reports
from rungwise.logs.parser import LogParser
from tests.unit.lifecycle.rig import spec_of

KATIB_PATTERN = r"([\w|-]+)\s*=\s*([+-]?\d*(\.\d+)?([Ee][+-]?\d+)?)"


def read(line, *, objective="val_loss", pattern=None, step_name="epoch"):
    metrics = {"source": "stdout", "pattern": pattern, "step": step_name}
    spec = spec_of(objective={"metric": objective, "mode": "min"}, metrics=metrics)
    return [(report.step, report.metrics) for report in LogParser(spec).parse(line) if report.metrics]


@pytest.mark.parametrize(
    "line",
    [
        "epoch=3 val_loss=0.25",
        "epoch=3,val_loss=.25\r\n",
        "epoch: 3, val_loss: 0.25.",
        "Epoch 3/10 - val_loss:0.25",
        "Epoch [3/10] | val_loss = 2.5e-1",
        "[Epoch 3] val_loss:\t+25E-2",
        "Epoch 003: val_loss=tensor(0.2500, device='cuda:0')",
        '{"epoch": 3, "val_loss": 0.25, "done": false, "note": null}',
        '{"epoch":3,"metrics":{"val_loss":0.25}}',
        '{"time": "2025-01-02T03:04:05Z", "message": "epoch=3 val_loss=0.25"}',
        "{'val_loss': np.float64(0.25), 'epoch': 3.0}",
        "{'val_loss': '0.25', 'epoch': '3'}",
        "\x1b[1;32mepoch\x1b[0m=\x1b[36m3\x1b[0m val_loss=\x1b[38;5;9m0.25\x1b[0m",
        "2025-01-02T03:04:05.678Z INFO:root:train.py:42 epoch=3 val_loss=0.25",
        "I0102 03:04:05.678 INFO: 8 time=03:04:05 date=2025-01-02 version=2.1.0 took=3s epoch=3 val_loss=0.25",
        "epoch=3 val_loss=0.9\repoch=3 val_loss=0.25\r   \r",
        "val_loss=0.9\repoch=3 val_loss=0.25",
        "\rEpoch 3:  50%|█▌  | 5/10 [00:01<00:01, 5it/s, val_loss=0.9]"
        "\rEpoch 3: 100%|████| 10/10 [00:02<00:00, 5it/s, val_loss=0.25]",
        "Epoch 4:  30%|█  | 3/10 [00:01<00:02,  3.0it/s, loss=0.9]{'val_loss': 0.25, 'epoch': 3}",
        "Epoch 2: 100%|███| 10/10 [00:01<00:00,  3.0it/s, loss=0.9]epoch=3 val_loss=0.25",
    ],
)
def test_common_formats(line):
    assert read(line) == [(3, {"val_loss": 0.25})]


@pytest.mark.parametrize(
    "line",
    [
        "",
        "Epoch 3/10",
        "val_loss: improved",
        "val_loss: info",
        "val_loss=0,25",
        "val_loss=1e",
        "val_loss: 9812/10000",
        "epoch=-1 val_loss=0.25",
        "epoch=nan val_loss=0.25",
        "Epoch 3:  99%|███▉| 99/100 [00:01<00:01, 5it/s, val_loss=0.9]",
        "Epoch 3: 100%|███▉| 999/1000 [00:01<00:01, 5it/s, val_loss=0.9]",
        " 12/469 \x1b[37m━━━━━━━━\x1b[0m 2s 4ms/step - loss: 0.9",
        " 12/469 [=>......] - ETA: 2s - loss: 0.9",
        "     12/Unknown 2s 4ms/step - loss: 0.9",
    ],
)
def test_lines_that_hold_no_result(line):
    assert read(line) == []


def test_a_finished_keras_bar_counts_once():
    bar = "\x1b[1m469/469\x1b[0m \x1b[32m━━━━\x1b[0m 2s 4ms/step - loss: "
    line = f"{bar}0.31\b\b\b\b\r{bar}0.3 - val_loss: 0.4"
    assert read(line, step_name="step") == [(None, {"loss": 0.3, "val_loss": 0.4})]


def test_overwritten_steps_each_count():
    assert read("epoch=1 val_loss=2\repoch=2 val_loss=1") == [(1, {"val_loss": 2}), (2, {"val_loss": 1})]


def test_a_name_is_never_read_as_its_own_ending():
    assert read("best_loss=1 val/loss=2 val.loss=3 top-loss=4 next_epoch=5", objective="loss") == [
        (None, {"best_loss": 1, "val/loss": 2, "val.loss": 3, "top-loss": 4, "next_epoch": 5})
    ]


def test_objective_with_a_space_and_a_step_with_separators():
    assert read("Step 12,000 Val Acc: 91.5%", objective="Val Acc", step_name="step") == [(12000, {"Val Acc": 91.5})]


def test_nested_keys_are_joined():
    line = "{'train': {'loss': 1}, 'val': {'loss': 2}, 'epoch': 3}"
    assert read(line) == [(3, {"train.loss": 1, "val.loss": 2})]


@pytest.mark.parametrize("text", ["nan", "NaN", "-inf", "Infinity", "tensor(nan)"])
def test_non_finite_values(text):
    [(_, metrics)] = read(f"val_loss={text}")
    assert not math.isfinite(metrics["val_loss"])


def test_the_objective_survives_a_crowd_of_metrics():
    [(_, metrics)] = read(" ".join(f"m{index}=1" for index in range(1000)) + " val_loss=2")
    assert len(metrics) == MAX_METRICS
    assert metrics["val_loss"] == 2


def test_the_end_of_a_long_line_is_read():
    assert read("working\r" * 100_000 + "epoch=3 val_loss=0.25") == [(3, {"val_loss": 0.25})]


@pytest.mark.parametrize(
    ("pattern", "line", "expected"),
    [
        (r"after (?P<epoch>\d+).* is (?P<val_loss>\S+)", "après after 3 it is 0.25.", (3, {"val_loss": 0.25})),
        (r"#(?P<step>\d+) (?P<value>\S+)", "#3 -1e-3", (3, {"val_loss": -0.001})),
        (r"(?P<name>\w+) -> (?P<value>\S+)", "epoch -> 3 a -> 1 b -> x", (3, {"a": 1})),
        (r"score (\S+)", "score \x1b[1m0.25\x1b[0m", (None, {"val_loss": 0.25})),
        (KATIB_PATTERN, "epoch=3 name=x val_loss=2.5e-1", (3, {"val_loss": 0.25})),
    ],
)
def test_patterns(pattern, line, expected):
    assert read(line, pattern=pattern) == [expected]


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("(", "not a valid RE2 pattern"),
        (r"(?<=loss)(\d+)", "look-around"),
        (r"loss \d+", "captures nothing for the objective 'val_loss'"),
        (r"(?P<loss>\d+)", "captures nothing for the objective 'val_loss'"),
        (r"(.{900})", "the limit is 1000"),
    ],
)
def test_bad_patterns_name_their_fault(pattern, cause):
    with pytest.raises(ValueError, match=cause):
        read("", pattern=pattern)


@pytest.mark.timeout(20)
@pytest.mark.parametrize("pattern", [None, r"(a+)+(b)", r"((?:a?){200}a*b|a)()", "()()"])
@pytest.mark.parametrize("unit", ["a", "1", " ", "{", "'a':{", '"', "1%|", "a\r", "\x1b[", "epoch ", ",000", "-"])
def test_hostile_lines_and_patterns_end(pattern, unit):
    assert read("x " + unit * 16_000 + "!", pattern=pattern) == []
    assert read(unit * 500_000, pattern=pattern) == []


FRAGMENTS = [*"=:{}'\" \r,.-e1٣/[", "val_loss", "epoch", "nan", "1e999", "\x1b[0m", "\ud800", "\x00", "50%|#| 1/2 ["]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=30).map("".join), st.sampled_from([None, "([^=]*)=([^ ]*)"]))
def test_whatever_is_read_is_a_valid_report(line, pattern):
    reports = [{"step": step, "metrics": metrics} for step, metrics in read(line, pattern=pattern)]
    assert len(parse_reports(reports)) == len(reports)


@settings(derandomize=True, deadline=None)
@given(st.floats(allow_nan=False), st.integers(0, 10**9))
def test_printed_numbers_come_back_exactly(value, step):
    record = {"epoch": step, "val_loss": value}
    for line in (json.dumps(record), repr(record), f"epoch={step} val_loss={value}"):
        assert read(line) == [(step, {"val_loss": value})]
