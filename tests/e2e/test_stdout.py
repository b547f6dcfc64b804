"""metrics.source: stdout, with scripts that know nothing of Rungwise."""

import textwrap

import pytest

from tests.e2e.cases import in_order, phases, wait_succeeded
from tests.e2e.harness import tuning
from tests.e2e.held import HOLD, held_pods, release


def test_an_unchanged_script_is_read_to_its_last_line_and_pruned(ns):
    source = r"""
        import sys, time
        x = float(sys.argv[1])
        for epoch in range(1, 10):
            print("\r 10%|#    |\r100%|#####|")
            print(f"\x1b[32mepoch: {epoch}\x1b[0m loss={x / epoch:e}", end="\n" if epoch < 9 else "")
            time.sleep(600 if x > 0.5 else 0)
    """
    metrics = {"source": "stdout", "step": "epoch"}
    ns.apply(tuning("prints", source, args=["$(params.x)"], metrics=metrics, maxSteps=9, **in_order([0.45, 0.9])))
    status = wait_succeeded(ns, "prints")
    assert (status["best"]["step"], status["best"]["value"]) == (9, 0.05)
    assert phases(ns, "prints") == ["Succeeded", "Pruned"]
    ns.wait(lambda: not ns.pods())


def test_a_plain_print_is_pruned_in_time_and_buffered_output_is_noticed(ns):
    source = """
        import sys, time
        for epoch in range(1, 10):
            print(f"epoch={epoch} loss={float(sys.argv[1]) + 1 / epoch:.3f}")
            time.sleep(float(sys.argv[2]) if sys.argv[1] == "0.9" else 0.05)
    """
    spec = {"metrics": {"source": "stdout", "step": "epoch"}, "maxSteps": 9, **in_order([0.1, 0.9])}
    ns.apply(tuning("plain", source, args=["$(params.x)", "600"], **spec))
    ns.apply(tuning("buffered", source, args=["$(params.x)", "0.6"], env={"PYTHONUNBUFFERED": ""}, **spec))
    plain, buffered = wait_succeeded(ns, "plain"), wait_succeeded(ns, "buffered")
    assert (plain["stepsSaved"], plain["warnings"]) == (8, [])
    assert (buffered["stepsSaved"], buffered["stepsUsed"]) == (0, 18)
    assert "9 values of loss arrived at once" in buffered["warnings"][0]


@pytest.mark.exclusive
@pytest.mark.parametrize("width", [400, 0], ids=["long-lines", "short-lines"])
@pytest.mark.slow
def test_a_log_of_4_megabytes_a_second_is_read_whole_or_said_to_have_a_gap(ns, width):
    """The kubelet cannot serve so many short lines."""
    source = r"""
        import sys, time
        began, written, width = time.monotonic(), 0, int(sys.argv[1])
        for epoch in range(1, 11):
            while time.monotonic() < began + 3 * epoch:
                lines = (f"epoch={epoch} batch={written + n} train_loss=0.5123 lr=0.001" for n in range(500))
                written += sys.stdout.write("".join(line.ljust(width) + "\n" for line in lines))
                time.sleep(max(0, began + written / 4e6 - time.monotonic()))
            print(f"loss={1 / epoch}")
    """
    ns.apply(tuning("chatty", source, args=[str(width)], metrics={"source": "stdout", "step": "epoch"}, maxSteps=10))
    warnings = wait_succeeded(ns, "chatty")["warnings"]
    steps = [int(pair.partition(":")[0]) for pair in ns.trials()[0]["status"]["curve"].split()]
    if width or not warnings:
        assert (steps, warnings) == (list(range(1, 11)), [])
    else:
        assert "rotated away" in warnings[0]


@pytest.mark.exclusive
def test_a_log_that_is_rotated_while_the_operator_is_away_is_said_to_have_a_gap(ns):
    source = HOLD + textwrap.dedent(r"""
        print("step=1 loss=3")
        hold()
        print("step=2 loss=2")
        print(("." * 999 + "\n") * 11_000)
        while True:
            print("step=3 loss=1")
            time.sleep(0.5)
    """)
    ns.apply(tuning("gap", "import time\n" + source, metrics={"source": "stdout"}))
    (pod,) = held_pods(ns, "gap", 1)
    ns.wait(lambda: ns.trials()[0]["status"]["value"] == 3)
    with ns.cluster.operator_down():
        release(ns, pod)
        ns.wait(lambda: ns.logs(pod).startswith("step=3"))
    assert "was rotated away before it was read" in ns.wait(lambda: ns.tuning("gap")["status"]["warnings"][0])


@pytest.mark.slow
def test_a_log_that_is_quiet_for_minutes_raises_nothing(ns):
    for name, first in (("empty", ""), ("paused", "print('loss=2')")):
        ns.apply(tuning(name, f"import time\n{first}\ntime.sleep(135)\nprint('loss=1')", metrics={"source": "stdout"}))
    for name, curve in (("empty", "1:1"), ("paused", "1:2 2:1")):
        assert wait_succeeded(ns, name, timeout=200)["warnings"] == []
        assert ns.trials(name)[0]["status"]["curve"] == curve
    assert [event["message"] for event in ns.events() if event["reason"] == "CheckThis"] == []
