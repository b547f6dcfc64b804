"""`run --local` with real processes."""

import json
import os
import pty
import signal
import sys
from pathlib import Path

import pytest

from rungwise.sdk import Refused, SpecError
from rungwise.ui import analyses
from rungwise.views import summary
from tests.e2e.harness import wait

CURVE = """
    for step in range(1, 10):
        trial.report(step=step, loss=trial.params()["x"] + 1 / step)
"""
# Leaves a daemon in a session of its own, and then stays until the file `go` exists.
LINGERING = """
    import signal
    if os.fork() == 0:
        os.setsid()
        if os.fork() == 0:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            pathlib.Path(f"{os.getpid()}.pid").touch()
            time.sleep(600)
        os._exit(0)
    pathlib.Path(f"{os.getpid()}.pid").touch()
    print("restored", trial.restore_from())
    if not trial.restore_from():
        trial.report(step=1, loss=2, checkpoint="first")
    while not os.path.exists("go"):
        time.sleep(0.02)
    trial.report(step=2, loss=1)
"""
# Its "weights" are the values of x that it was trained with. Each change of x helps, so a clone wins.
RESUMABLE = """
    x, saved = trial.params()["x"], trial.restore_from()
    history = json.loads(pathlib.Path(saved, "weights").read_text()) if saved else []
    for step in range(len(history) + 1, 10):
        history.append(x)
        path = trial.save_checkpoint(step, lambda into: pathlib.Path(into, "weights").write_text(json.dumps(history)))
        trial.report(step=step, checkpoint=path, loss=x - len(set(history)))
"""


def recorded_pids(project):
    return [int(file.stem) for file in project.folder.glob("*.pid")]


def survivors(project):
    return [pid for pid in recorded_pids(project) if Path(f"/proc/{pid}/cwd").exists()]


def lingering_run(project, trials=2, **options):
    project.write(LINGERING, maxTrials=trials, parallelism=trials, **options)
    process = project.start("run", "tuning.yaml")
    project.wait(lambda results: [each.status.checkpoint for each in results.trials] == ["first"] * trials)
    wait(lambda: len(survivors(project)) == 2 * trials)
    return process


def test_a_run_prunes_shows_progress_and_ends_with_the_winner(project):
    points = [{"x": x} for x in (0.5, 0.9, 0.1, 0.7)]
    project.write(
        CURVE,
        maxSteps=9,
        maxTrials=4,
        initialPoints=points,
        gpus={"count": 1},
        main={"command": ["python", "train.py"]},
    )
    out = project.run("run", "tuning.yaml")
    assert [each.status.phase for each in project.results().trials] == ["Succeeded", "Pruned", "Succeeded", "Pruned"]
    for expected in ("no GPU", "trial 3 pruned at step 1", "saved 16 of 36 steps", "x = 0.1"):
        assert expected in out
    assert project.results().tuning.status.gpu_seconds == 0


def test_a_terminal_gets_the_live_view(project, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    project.write(CURVE, maxSteps=9, maxTrials=2)
    ours, theirs = pty.openpty()
    process = project.start("run", "tuning.yaml", stdout=theirs)
    os.close(theirs)
    screen = b""
    with pytest.raises(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
        while chunk := terminal.read(4096):
            screen += chunk
    assert process.wait() == 0
    for expected in ("2/2 trials", "▁", "Rung at step 3", "Best: demo-"):
        assert expected in screen.decode()


def test_trials_get_their_values_as_in_a_pod(project, monkeypatch):
    monkeypatch.setenv("SECRET", "from the caller")
    script = """
        seen = [sys.argv[1:], os.environ["B"], json.load(open(os.environ["RUNGWISE_PARAMS_FILE"])), os.getcwd()]
        print(json.dumps(seen))
        trial.report(loss=1)
    """
    env = [{"name": "SECRET", "valueFrom": {}}, {"name": "B", "value": "$(SECRET)/$(params.a.b)"}]
    main = {"args": ["$(params.*)", "$(B)", "$$(B)", "$(HOME)"], "env": env}
    tuning = project.write(script, main, parameters=[{"name": "a.b", "value": "$(B) $$ é"}])
    (source := project.folder / "source").mkdir()
    (project.folder / "train.py").rename(source / "train.py")
    results = project.store.run(tuning, code="source")
    b = "from the caller/$(B) $$ é"
    expected = [["--a.b=$(B) $$ é", b, "$(B)", "$(HOME)"], b, {"a": {"b": "$(B) $$ é"}}, str(source)]
    assert json.loads(results.trials[0].status.log_tail) == expected


def test_no_two_trials_share_a_gpu(project, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7,8")
    script = """
        gpus = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
        for gpu in gpus:
            os.mkdir(gpu)
        while not os.path.exists("go"):
            time.sleep(0.02)
        for gpu in gpus:
            os.rmdir(gpu)
        trial.report(loss=len(gpus))
    """
    project.store.submit(project.write(script, gpus={"count": 2}, maxTrials=5, parallelism=3))
    wait(lambda: all(map(os.path.exists, "4567")))
    project.wait(lambda results: sorted(each.status.phase for each in results.trials) == ["Pending", *["Running"] * 2])
    (project.folder / "go").touch()
    assert [each.status.value for each in project.store.wait("demo").trials] == [2] * 5
    with pytest.raises(SpecError, match="needs 6 GPUs, and this machine shows 5"):
        project.store.submit(project.write(script, gpus={"count": 6}))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_suspends_leaves_no_process_and_the_next_run_resumes(project, number):
    process = lingering_run(project)
    os.killpg(process.pid, number)
    assert process.wait() == 130
    assert survivors(project) == []
    statuses = [each.status for each in project.results().trials]
    assert [(each.phase, each.reason, each.disruptions) for each in statuses] == [("Paused", "Suspended", 0)] * 2
    (project.folder / "go").touch()
    results = project.store.run(json.loads((project.folder / "tuning.yaml").read_text()))
    assert [(each.status.value, each.status.log_tail) for each in results.trials] == [(1, "restored first\n")] * 2
    assert survivors(project) == []


def test_a_second_interrupt_does_not_wait_for_the_grace_period(project):
    stubborn = {"command": ["sh", "-c", f"trap '' TERM; exec {sys.executable} train.py"]}
    process = lingering_run(project, 1, main=stubborn, pod={"terminationGracePeriodSeconds": 600})
    process.send_signal(signal.SIGINT)
    project.wait(lambda results: results.tuning.status.phase == "Suspended")
    assert survivors(project)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    assert survivors(project) == []


def test_killing_rungwise_kills_every_trial_and_loses_no_report(project):
    lingering_run(project).kill()
    wait(lambda: not survivors(project))
    assert "rungwise resume --local demo" in project.run("watch", code=4)
    (project.folder / "go").touch()
    assert "Best: demo-" in project.run("resume")
    statuses = [each.status for each in project.results().trials]
    assert [(each.disruptions, each.points()) for each in statuses] == [(1, [(1, 2), (2, 1)])] * 2


def test_other_commands_steer_a_run(project):
    process, store = lingering_run(project), project.store
    with pytest.raises(Refused, match="Another process is running demo"):
        store.submit(json.loads((project.folder / "tuning.yaml").read_text()))
    log = project.start("logs", "demo/1", "--follow")
    assert log.stdout.readline() == "restored None\n"
    project.run("stop", "demo/0")
    project.wait(lambda results: results.trials[0].status.phase == "Cancelled")
    wait(lambda: len(survivors(project)) == 2)
    store.suspend("demo")
    wait(lambda: not survivors(project))
    assert log.wait(60) == 0
    store.retry("demo", 0)
    store.extend("demo", trials=1)
    (project.folder / "go").touch()
    store.resume("demo")
    assert process.wait(60) == 0
    assert [each.status.phase for each in project.results().trials] == ["Succeeded"] * 3


def test_failed_trials_are_explained_and_can_be_retried(project):
    tuning = project.write("open('data'); trial.report(loss=1)", maxTrials=2, parallelism=2)
    results = project.store.run(tuning)
    assert not results.succeeded
    assert "FileNotFoundError" in results.trials[0].status.message
    (project.folder / "data").touch()
    assert "That takes effect with `rungwise resume demo --local`" in project.run("retry")
    project.store.resume("demo")
    assert [each.status.attempts for each in project.store.wait("demo").trials if each.status.value] == [2, 2]


def test_a_missing_program_and_a_stall_are_named(project):
    missing = project.store.run(project.write("", {"command": ["no-such-program"]})).trials[0].status
    assert (missing.reason, "Cannot start 'no-such-program'" in missing.message) == ("StartFailed", True)
    hanging = {"command": ["sh", "-c", "trap 'echo last words; exit' TERM; sleep 600 & wait"]}
    stalled = project.store.run(project.write("", hanging, failurePolicy={"progressTimeout": "3s"}), replace=True)
    assert (stalled.trials[0].status.reason, stalled.trials[0].status.log_tail) == ("Stalled", "last words\n")


def test_printed_metrics_are_read_to_the_last_unfinished_line(project):
    script = r"""
        print("bar\r" * 50000, end="")
        for step in range(1, 3000):
            print(f"step={step} loss=2")
        print("step=3000 loss=1", end="")
    """
    status = project.store.run(project.write(script, metrics={"source": "stdout"})).trials[0].status
    assert (status.step, status.value, status.warnings) == (3000, 1, [])


def test_results_lock_the_search_until_they_are_replaced_and_can_warm_start_another(project):
    first = project.store.run(project.write(CURVE))
    changed = project.write(CURVE, objective={"metric": "loss", "mode": "max"})
    with pytest.raises(SpecError, match=r"spec\.objective: cannot change"):
        project.store.run(changed)
    project.store.extend("demo", trials=1)
    later = project.store.run(project.write(CURVE, name="later", search={}, warmStart={"tunings": ["demo", "absent"]}))
    assert [each for each in later.tuning.status.warnings if "warmStart" in each] == [
        "warmStart: there is no earlier Tuning 'absent' in this namespace."
    ]
    assert project.results().trials == first.trials
    assert project.store.run(changed, replace=True).trials[0].name != first.trials[0].name


@pytest.mark.parametrize(
    ("main", "pod", "message"),
    [
        ({"command": None}, {}, "command: is needed to run locally"),
        ({}, {"initContainers": [{"name": "first"}]}, "initContainers: cannot run locally"),
        ({"env": [{"name": "NOT_SET", "valueFrom": {}}]}, {}, "Export NOT_SET"),
        ({"volumeMounts": [{"name": "data", "mountPath": "/no/such/data"}]}, {}, "has no /no/such/data"),
    ],
)
def test_what_cannot_work_locally_is_refused_before_anything_is_saved(project, main, pod, message):
    with pytest.raises(SpecError, match=message):
        project.store.submit(project.write("", main, pod))
    assert project.store.tunings() == []


def test_a_folder_of_other_files_is_left_alone(project):
    (project.folder / ".rungwise/demo/pods").mkdir(parents=True)
    with pytest.raises(Refused, match="files that are not a Tuning's"):
        project.store.run(project.write(CURVE))
    assert os.listdir(".rungwise/demo") == ["pods"]


def test_promotion_resumes_from_checkpoints_and_removes_the_losers_files(project):
    spec = {"scheduler": {"mode": "promote"}, "checkpoints": {"claimName": "any", "keep": 1}}
    results = project.store.run(project.write(RESUMABLE, maxSteps=9, maxTrials=4, parallelism=2, **spec))
    best = results.trial("best")
    assert (best.status.step, best.status.steps_used, best.status.attempts > 1) == (9, 9, True)
    assert [folder.name for folder in project.folder.glob(".rungwise/demo/checkpoints/*/*")] == [best.name]
    assert "Paused, then went on" in "\n".join(summary.explanation(results, best))


def test_a_pbt_schedule_is_what_really_trained_the_weights(project):
    spec = {"scheduler": {"algorithm": "pbt", "minSteps": 3, "population": 2}, "checkpoints": {"claimName": "any"}}
    spec |= {"initialPoints": [{"x": 0.5}, {"x": 0.9}]}
    results = project.store.run(project.write(RESUMABLE, maxSteps=9, maxTrials=4, parallelism=2, **spec))
    schedule = json.loads(project.run("best", "-o", "json"))["schedule"]
    assert len(schedule) > 1
    used = [stage["params"]["x"] for stage in schedule for _ in range(stage["fromStep"], stage["toStep"])]
    assert json.loads(Path(results.best.checkpoint, "weights").read_text()) == used
    assert "trained with this schedule" in "\n".join(summary.winner(results))
    assert f"A clone of {schedule[-2]['trial']}" in "\n".join(summary.explanation(results, results.trial("best")))
    assert len(analyses.result(results, 0)["schedule"]) == len(schedule) + 1


def test_a_repaired_metric_starts_the_count_afresh(project):
    project.write("trial.report(loss=1)", maxTrials=2, objective={"metric": "los", "mode": "min"})
    project.run("run", "tuning.yaml", code=1)
    project.write("trial.report(loss=1)", maxTrials=2)
    project.run("run", "tuning.yaml")
    assert project.run("list").split()[8:12] == ["demo", "Succeeded", "MaxTrialsReached", "2/2"]


def test_resuming_a_project_that_has_moved_says_what_to_do(project):
    tuning, old = project.write("trial.report(loss=1)"), project.folder / "old"
    old.mkdir()
    project.store.run(tuning, code=old)
    old.rmdir()
    advice = "Carry on from its new place with `rungwise run --local FILE`."
    assert project.run("resume", code=2) == f"Error: demo ran in {old}, which is gone. {advice}\n"
