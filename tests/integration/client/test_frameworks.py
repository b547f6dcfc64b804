"""The callbacks against the real frameworks. Each script trains 4 epochs of 4 steps."""

import json
import shutil
from pathlib import Path

import pytest

from rungwise.sdk import Local
from tests.integration.client.local import run_locally
from tests.integration.client.stand_in import ROOT
from tests.unit.cli.helpers import manifest

pytestmark = pytest.mark.slow

SCRIPTS = Path(__file__).parent / "frameworks"
FRAMEWORKS_PYTHON = ROOT / ".venv-frameworks/bin/python"
ENV = {"KERAS_BACKEND": "torch", "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
# The names under which each script's objective and learning rate arrive.
METRICS = {
    "lightning": ("score", "rate"),
    "huggingface": ("eval_score", "eval_rate"),
    "keras": ("val_score", "learning_rate"),
}


@pytest.fixture(autouse=True)
def _frameworks_are_installed():
    assert FRAMEWORKS_PYTHON.exists(), f"{FRAMEWORKS_PYTHON} is missing: `make test-slow` installs it"


def train(operator, framework, *, restore=None, code=0, launcher=(), variables=None, **params):
    """The run's reports and its output."""
    operator.reports = []
    variables = {"CHECKPOINT_DIR": operator.folder / "checkpoints", **(variables or {})}
    if restore:
        variables |= {"RESTORE_FROM": restore.checkpoint, "RESTORE_STEP": restore.step}
    command = [FRAMEWORKS_PYTHON, *launcher, SCRIPTS / f"with_{framework}.py"]
    env = {**ENV, "KERAS_HOME": str(operator.folder)}
    process = operator.launch(command, env, OBJECTIVE=METRICS[framework][0], PARAMS=json.dumps(params), **variables)
    output = process.finish(code)
    return operator.reports, output


def series(reports, name):
    return [report.metrics[name] for report in reports]


@pytest.mark.parametrize("framework", METRICS)
def test_a_paused_trial_resumes_as_if_unbroken_and_a_clone_uses_its_own_rate(operator, framework):
    objective, rate = METRICS[framework]
    unbroken, output = train(operator, framework)
    assert [report.step for report in unbroken] == [1, 2, 3, 4]
    assert all(Path(report.checkpoint).exists() for report in unbroken)
    assert "after training" in output

    operator.end_at(2, "pause")
    pausing = {"MAY_PAUSE": "true", "DECISION_STEPS": "2,4", "MAX_STEPS": 4}
    (first, paused), output = train(operator, framework, variables=pausing, always=False)
    assert first.checkpoint is None
    assert "after training" not in output

    operator.end_at(99)
    resumed, _ = train(operator, framework, restore=paused, variables=pausing, always=False)
    assert [(report.step, bool(report.checkpoint)) for report in resumed] == [(3, False), (4, True)]
    assert series(resumed, objective) == series(unbroken[2:], objective)

    clone, _ = train(operator, framework, restore=paused, lr=0.03)
    assert series(clone, rate) == pytest.approx([3 * value for value in series(resumed, rate)])
    assert clone[-1].metrics[objective] < resumed[-1].metrics[objective]

    reports, output = train(operator, framework, restore=paused, code=1, load=False)
    assert not reports
    assert "but training starts anew: pass" in output


@pytest.mark.parametrize("framework", METRICS)
def test_counting_steps_without_a_volume_until_pruned(operator, framework):
    operator.end_at(12)
    reports, output = train(operator, framework, unit="step", variables={"CHECKPOINT_DIR": None, "DECISION_STEPS": 10})
    assert [(report.step, report.checkpoint) for report in reports] == [(4, None), (8, None), (12, None)]
    assert "after training" not in output


@pytest.mark.parametrize("framework", ["lightning", "huggingface"])
def test_two_ranks_save_once_and_stop_together(operator, framework):
    operator.end_at(2, "pause")
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone", "--local-addr=127.0.0.1"]
    reports, output = train(operator, framework, launcher=torchrun, ranks=2)
    assert [report.step for report in reports] == [1, 2]
    assert len(list((operator.folder / "checkpoints").iterdir())) == 2
    assert "after training" not in output


def test_the_best_model_is_still_there_after_a_pause(operator):
    unbroken, _ = train(operator, "huggingface", best=True)
    for folder in operator.folder.glob("tmp*"):  # They go with the pod.
        shutil.rmtree(folder)
    for paused in unbroken[0], unbroken[2]:
        _, output = train(operator, "huggingface", restore=paused, best=True)
        assert f"after training {unbroken[0].metrics['eval_score']}" in output


@pytest.mark.parametrize(
    ("framework", "launcher"),
    [
        ("lightning", []),
        ("huggingface", []),
        ("huggingface", ["-m", "accelerate.commands.launch"]),
        ("huggingface", ["-m", "torch.distributed.run"]),
    ],
)
def test_two_pods_train_one_model_with_no_flags_and_its_checkpoint_has_the_files_of_both(tmp_path, framework, launcher):
    script = [*launcher, SCRIPTS / f"with_{framework}.py"]
    spec = {"nodes": 2, "maxTrials": 1, "parallelism": 1, "checkpoints": {"claimName": "a"}}
    results = locally(tmp_path, script, METRICS[framework][0], output="", **spec)
    assert (results.tuning.status.phase, results.warnings) == ("Succeeded", [])
    if framework == "huggingface":
        saved = Path(results.trials[0].status.checkpoint)
        assert {path.name for path in saved.glob("rng_*")} == {"rng_state_0.pth", "rng_state_1.pth"}


@pytest.mark.timeout(1800)
def test_lightning_with_dataloader_workers_runs_50_trials(tmp_path):
    container = {
        "name": "train",
        "image": "unused",
        "command": [str(FRAMEWORKS_PYTHON), str(SCRIPTS / "with_lightning.py")],
        "env": [{"name": name, "value": value} for name, value in {**ENV, "PYTHONPATH": str(ROOT / "client")}.items()],
    }
    spec = {
        "objective": {"metric": "score", "mode": "min"},
        "parameters": [
            {"name": "lr", "float": {"min": 1e-4, "max": 0.1, "log": True}},
            {"name": "workers", "value": 2},
        ],
        "search": {"algorithm": "random", "seed": 1},
        "maxSteps": 4,
        "maxTrials": 50,
        "parallelism": 2,
        "gpus": {"count": 0},
        "failurePolicy": {"progressTimeout": "3m"},
        "template": {"spec": {"containers": [container]}},
    }
    manifest = {"apiVersion": "rungwise.dev/v1alpha1", "kind": "Tuning", "metadata": {"name": "workers"}, "spec": spec}
    statuses = run_locally(manifest, tmp_path)
    assert [status["attempts"] for status in statuses] == [1] * 50
    assert {status["phase"] for status in statuses} == {"Succeeded", "Pruned"}


@pytest.mark.parametrize(("unit", "per_epoch"), [("epoch", 1), ("step", 4)])
def test_two_keras_fits_count_on_also_across_a_restore(operator, unit, per_epoch):
    unbroken, _ = train(operator, "keras", unit=unit, fits=2)
    assert [report.step / per_epoch for report in unbroken] == list(range(1, 9))
    for done in (2, 6):
        resumed, _ = train(operator, "keras", unit=unit, fits=2, restore=unbroken[done - 1])
        assert [report.step / per_epoch for report in resumed] == list(range(done + 1, 9))
        assert series(resumed, "val_score") == series(unbroken[done:], "val_score")


def locally(tmp_path, script, metric, output="output", **spec):
    """Two learning rates side by side."""
    env = {**ENV, "KERAS_HOME": str(tmp_path), "OUTPUT": output and str(tmp_path / output)}
    command = [str(FRAMEWORKS_PYTHON), *map(str, script)]
    container = {"name": "train", "image": "unused", "command": command}
    container["env"] = [{"name": name, "value": value} for name, value in env.items()]
    spec = {
        "objective": {"metric": metric, "mode": "min"},
        "parameters": [{"name": "lr", "choice": [0.03, 0.01]}],
        "search": {"algorithm": "grid"},
        "maxTrials": None,
        "maxSteps": 4,
        "scheduler": {"algorithm": "median"},
        "parallelism": 2,
        "gpus": {"count": 0},
        "template": {"spec": {"containers": [container]}},
        **spec,
    }
    with Local(tmp_path / "results") as store:
        return store.run(manifest(**spec), code=tmp_path)


@pytest.mark.parametrize("framework", ["huggingface", "lightning"])
def test_trials_side_by_side_keep_out_of_each_others_output_folder(tmp_path, framework):
    results = locally(
        tmp_path, [SCRIPTS / f"with_{framework}.py"], METRICS[framework][0], checkpoints={"claimName": "a"}
    )
    assert ([trial.status.phase for trial in results.trials], results.warnings) == (["Succeeded"] * 2, [])
    assert {path.name for path in (tmp_path / "output").iterdir()} == {trial.name for trial in results.trials}
    saved = [Path(trial.status.checkpoint) for trial in results.trials]
    assert len({(path if path.is_file() else path / "model.safetensors").read_bytes() for path in saved}) == 2


def test_a_keras_checkpoint_file_that_all_trials_share_stops_the_search(tmp_path):
    status = locally(tmp_path, [SCRIPTS / "with_keras.py"], "val_score").tuning.status
    assert status.reason == "AmbiguousResult" and "ModelCheckpoint writes to" in status.message


@pytest.mark.parametrize(
    ("library", "metric", "step", "steps"),
    [
        ("xgboost", "valid-rmse", "step", [0, 1, 2, 3]),
        ("lightgbm", "valid_1's l2", "step", [1, 2, 3, 4]),
        ("lightning", "val_loss", "epoch", [0, 1, 2, 3]),
        ("huggingface", "eval_loss", "epoch", [1, 2, 3, 4]),
        ("keras", "val_loss", "epoch", [1, 2, 3, 4]),
    ],
)
def test_what_each_library_prints_is_read_rightly_with_no_pattern(tmp_path, library, metric, step, steps):
    script = [SCRIPTS / "printing.py", library, "$(params.lr)"]
    results = locally(tmp_path, script, metric, metrics={"source": "stdout", "step": step})
    for trial in results.trials:
        truth = json.loads((tmp_path / f"truth-{trial.spec.params['lr']}.json").read_text())
        assert [point[0] for point in trial.status.points()] == steps
        assert [point[1] for point in trial.status.points()] == pytest.approx(truth, rel=5e-3)
    assert results.warnings == []
