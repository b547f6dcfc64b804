"""Real signals, a killed runner and a sleeping machine, under `run --local`."""

import os
import signal
import sys
import time
from pathlib import Path

import pytest

from tests.e2e.harness import wait

# The first attempt waits at step 2 until it is asked to end. Then it leaves its loop, and ends as its ENDING says.
GRACEFUL = """
    import signal
    asked, is_first = [], not os.path.exists("pid")
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
        signal.signal(number, lambda *_: os._exit(0) if ENDING == "at once" else asked.append(1))
    try:
        for step in range(1, 10):
            if step == WAITS_AT and is_first:
                trial.flush()
                pathlib.Path("pid.tmp").write_text(str(os.getpid()))
                os.rename("pid.tmp", "pid")
                while not asked:
                    time.sleep(0.01)
            trial.report(step=step, loss=(loss := 5 if asked else 1 / step))
            if asked:
                break
    except KeyboardInterrupt:
        loss = 5
    if ENDING == "finish":
        trial.finish(loss=loss)
"""
PRINTING = """
    trap 'exit 0' TERM
    echo "step=1 loss=5"
    if [ ! -e pid ]; then echo $$ > pid.tmp; mv pid.tmp pid; while :; do sleep 0.01; done; fi
    echo "step=9 loss=0.1"
"""


def graceful(project, ending="finish", waits_at=2, **spec):
    project.write(f"\n    ENDING, WAITS_AT = {ending!r}, {waits_at}{GRACEFUL}", maxSteps=9, **spec)
    return started(project)


def started(project):
    process = project.start("run", "tuning.yaml")
    wait(Path("pid").exists)
    return process, int(Path("pid").read_text())


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def assert_ran_again(project, value=1 / 9):
    (trial,) = project.results().trials
    assert (trial.status.phase, trial.status.attempts, trial.status.value) == ("Succeeded", 2, value)
    assert project.results().warnings == []


@pytest.mark.parametrize(
    ("number", "ending", "waits_at", "spec"),
    [
        (signal.SIGTERM, "finish", 2, {}),
        (signal.SIGTERM, "exit", 1, {}),
        (signal.SIGTERM, "exit", 9, {}),
        (signal.SIGTERM, "at once", 2, {"podReuse": {}}),
        (signal.SIGINT, "finish", 2, {"podReuse": {}}),
        (signal.SIGHUP, "exit", 2, {}),
        (signal.SIGUSR1, "finish", 2, {}),
    ],
)
def test_a_trial_that_a_signal_ends_in_good_order_runs_again(project, number, ending, waits_at, spec):
    main = {"command": [sys.executable, "train.py"]}
    process, pid = graceful(project, ending, waits_at, main=main, **spec)
    os.kill(pid, number)
    assert process.wait(60) == 0
    assert_ran_again(project)


def test_so_does_one_after_ctrl_c(project):
    process, _ = graceful(project)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    project.run("resume")
    assert_ran_again(project)


def test_so_does_one_without_the_client_when_a_batch_system_signals_every_process(project):
    project.write("", {"command": ["sh", "-c", PRINTING.replace("$", "$$")]}, maxSteps=9, metrics={"source": "stdout"})
    process, pid = started(project)
    for each in (parent_of(pid), pid):
        os.kill(each, signal.SIGTERM)
    assert process.wait(60) == 0
    assert_ran_again(project, 0.1)


def test_signals_that_are_the_scripts_own_business_interrupt_nothing(project):
    script = """
        import signal, subprocess
        helper = "import signal, sys, time, rungwise_trial; signal.signal(15, lambda *_: sys.exit())"
        helper += "; print(flush=True); time.sleep(60)"
        with subprocess.Popen([sys.executable, "-c", helper], stdout=subprocess.PIPE) as child:
            child.stdout.readline()
            child.terminate()
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        assert signal.signal(signal.SIGHUP, signal.SIG_IGN) == signal.SIG_DFL
        os.kill(os.getpid(), signal.SIGHUP)
        trial.report(step=2, loss=1)
        trial.finish(loss=0.5)
        signal.signal(signal.SIGTERM, lambda *_: None)
        os.kill(os.getpid(), signal.SIGTERM)
    """
    project.write(script, maxSteps=9)
    project.run("run", "tuning.yaml")
    assert [(each.status.attempts, each.status.value) for each in project.results().trials] == [(1, 0.5)]


@pytest.mark.parametrize("cause", ["killed", "asleep"])
@pytest.mark.slow
def test_time_in_which_nothing_ran_spends_no_budget_and_trips_no_timeout(project, cause):
    script = """
        pathlib.Path("pid.tmp").write_text(str(os.getpid()))
        os.rename("pid.tmp", "pid")
        while not os.path.exists("go"):
            time.sleep(0.01)
        trial.report(loss=1)
    """
    policy = {"trialTimeout": "8s", "progressTimeout": "8s"}
    project.write(script, budget={"gpuTime": "8s"}, timeout="8s", failurePolicy=policy)
    process, _ = started(project)
    project.wait(lambda results: results.trials[0].status.phase == "Running")
    process.send_signal(signal.SIGKILL if cause == "killed" else signal.SIGSTOP)
    time.sleep(9)  # The passing of time is what is tested.
    Path("go").touch()
    if cause == "killed":
        process = project.start("run", "tuning.yaml")
    process.send_signal(signal.SIGCONT)
    assert process.wait(60) == 0
    status = project.results().tuning.status
    assert (status.reason, status.best.provisional, status.warnings) == ("MaxTrialsReached", False, [])
