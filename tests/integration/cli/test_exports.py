"""Whole histories, and exports to the real MLflow and TensorBoard."""

import csv
import json
import os
import subprocess
import sys

import pytest
import urllib3
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.e2e.harness import wait
from tests.s3 import free_ports

STEPS = 300
SCRIPT = f"""
x = trial.params()["x"]
print(os.environ["WANDB_RUN_GROUP"], os.environ["WANDB_NAME"], "MLFLOW_EXPERIMENT_NAME" in os.environ)
for step in range(1, {STEPS} + 1):
    trial.report({{"loss": x + 1 / step, "../top@1": step if step < {STEPS} else 1e999}}, step=step)
    while step == 100 and os.path.exists("hold"):
        time.sleep(0.05)
"""
SPEC = {"maxTrials": 2, "parallelism": 2, "maxSteps": STEPS, "scheduler": {"algorithm": "none"}}


def test_a_local_folder_keeps_every_report_and_trackers_get_names(project):
    own = {"env": [{"name": "WANDB_RUN_GROUP", "value": "mine"}]}
    results = project.store.run(project.write(SCRIPT, main=own, **SPEC))
    project.run("export", "--history", "-f", "history.csv")
    rows = list(csv.DictReader((project.folder / "history.csv").read_text().splitlines()))
    first = results.trials[0]
    assert len(rows) == len(results.history()) == 2 * 2 * STEPS
    assert [float(row["value"]) for row in rows if (row["trial"], row["metric"]) == (first.name, "loss")] == [
        first.spec.params["x"] + 1 / step for step in range(1, STEPS + 1)
    ]
    assert project.run("logs", "demo/0").split()[:3] == ["mine", first.name, "False"]

    columns = json.loads(project.run("compare", "demo/0", "demo/1", "-o", "json"))
    assert [float(each["params.x"]) for each in columns] == pytest.approx(
        [t.spec.params["x"] for t in results.trials], rel=1e-5
    )

    journal = project.folder / ".rungwise/demo/reports.jsonl"
    journal.write_bytes(b"".join(journal.read_bytes().splitlines(keepends=True)[:-3]) + b'{"trial')
    assert "3 reports of" in project.run("export", "--history", "-f", "history.csv")


@pytest.mark.slow
def test_mlflow_follows_a_live_run_and_a_second_export_adds_nothing(project, monkeypatch):
    monkeypatch.setitem(os.environ, "MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setitem(os.environ, "MLFLOW_TRACKING_URI", f"sqlite:///{project.folder}/mlflow.db")
    from mlflow import MlflowClient

    client = MlflowClient()
    experiment = client.create_experiment("demo")
    (project.folder / "hold").touch()
    project.write(SCRIPT, **SPEC)
    project.start("run", "tuning.yaml")
    project.wait(lambda results: [each.status.step for each in results.trials] == [100, 100])
    following = project.start("export", "--to", "mlflow", "--follow")
    project.wait(
        lambda _: [run.info.status for run in client.search_runs([experiment]) if run.data.metrics] == ["RUNNING"] * 2
    )
    (project.folder / "hold").unlink()
    assert following.wait(60) == 0, following.stdout.read()
    assert "Wrote 0 new values" in project.run("export", "--to", "mlflow")

    runs = {run.info.run_name: run for run in client.search_runs([experiment])}
    assert len(runs) == 2
    for trial in project.results().trials:
        run = runs[trial.name]
        assert (run.info.status, float(run.data.params["x"])) == ("FINISHED", trial.spec.params["x"])
        assert run.data.metrics["rungwise.result"] == trial.status.value
        assert len(run.data.metrics) == 3
        assert sorted(each.step for each in client.get_metric_history(run.info.run_id, "loss")) == [
            *range(1, STEPS + 1)
        ]


def test_tensorboard_reads_the_export_and_a_second_one_adds_nothing(project):
    first = project.store.run(project.write(SCRIPT, **SPEC)).trials[0]
    project.run("export", "--to", "tensorboard")
    assert "Wrote 0 new values" in project.run("export", "--to", "tensorboard")
    read = EventAccumulator(str(project.folder / "runs/demo" / first.name)).Reload()
    expected = [first.spec.params["x"] + 1 / step for step in range(1, STEPS + 1)]
    assert [each.value for each in read.Scalars("loss")] == pytest.approx(expected)
    assert read.PluginTagToContent("hparams")
    assert b"Succeeded" in read.Tensors("rungwise/outcome")[0].tensor_proto.string_val[0]


def test_a_second_export_fills_in_a_thinned_curve_as_tensorboard_shows_it(project):
    (trial,) = project.store.run(project.write(SCRIPT, **SPEC | {"maxTrials": 1})).trials
    journal = project.folder / ".rungwise/demo/reports.jsonl"
    hidden = journal.rename("hidden")
    project.run("export", "--to", "tensorboard")
    hidden.rename(journal)
    project.run("export", "--to", "tensorboard")
    assert "Wrote 0 new values" in project.run("export", "--to", "tensorboard")

    (port,) = free_ports(1)
    command = [sys.executable, "-m", "tensorboard.main", "--logdir=runs/demo", "--host=127.0.0.1", f"--port={port}"]
    address = f"http://127.0.0.1:{port}/data/plugin/scalars/scalars?run={trial.name}&tag=loss"
    with subprocess.Popen([*command, "--load_fast=true"]) as server:
        try:
            wait(lambda: (reply := urllib3.request("GET", address)).status == 200 and len(reply.json()) == STEPS)
        finally:
            server.terminate()
