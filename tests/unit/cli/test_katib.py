import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from rungwise.sdk import Local, kubeyaml

EXPERIMENT = Path(__file__).with_name("experiment.yaml")


@pytest.fixture
def experiment():
    return kubeyaml.parse(EXPERIMENT.read_bytes())[0]


@pytest.fixture
def convert(rungwise, tmp_path):
    def call(*documents, code=0):
        (tmp_path / "in.yaml").write_text("---\n".join(map(kubeyaml.dump, documents)))
        done = rungwise("import", "katib", "in.yaml", code=code)
        return (kubeyaml.parse(done.out.encode()) or [{}])[0].get("spec"), done.err

    return call


def as_replicas(experiment, kind, key, **replicas):
    job = experiment["spec"]["trialTemplate"]["trialSpec"]
    roles = {role: {"replicas": amount, "template": job["spec"]["template"]} for role, amount in replicas.items()}
    job.update(kind=kind, spec={key: roles, "runPolicy": {"activeDeadlineSeconds": 90}})
    return experiment


def test_a_job_is_carried_over_whole(convert, experiment):
    spec, notes = convert(experiment)
    container = spec.pop("template")["spec"]["containers"][0]
    assert ["goal" in note or "shell" in note for note in notes.splitlines()] == [True, True]
    assert container["args"][0].endswith("; echo Validation-accuracy=$(params.lr) layers=$(params.num-layers)")
    assert spec["metrics"].pop("pattern")
    assert spec == {
        "objective": {"metric": "Validation-accuracy", "mode": "max", "select": "best", "target": 0.99},
        "parameters": [
            {"name": "lr", "float": {"min": 0.001, "max": 0.1, "log": True}},
            {"name": "num-layers", "int": {"min": 2, "max": 6, "step": 2}},
            {"name": "batch-size", "choice": [32, 64]},
            {"name": "tag", "choice": ["007", "1.0", "no"]},
            {"name": "optimizer", "value": "adam"},
        ],
        "search": {"algorithm": "random", "seed": 10},
        "metrics": {"source": "stdout"},
        "maxTrials": 3,
        "parallelism": 3,
        "failurePolicy": {"retries": 1, "maxFailedTrials": 1},
        "gpus": {"count": 0},
    }


@pytest.mark.parametrize(
    ("command", "args", "converted", "is_noted"),
    [
        (["python", "a.py"], ["--lr=${trialParameters.learningRate}"], ["python", "a.py", "--lr=$(params.lr)"], False),
        (["python"], ["a.py --epochs 3"], ["sh", "-c", "python a.py --epochs 3"], True),
        (["CUDA=1", "python"], [], ["sh", "-c", "CUDA=1 python"], True),
        (["bash", "-c"], ["cd /a && b"], ["bash", "-c", "cd /a && b"], False),
        (["bash", "-c"], ["python a.py", "--fast"], ["bash", "-c", "python a.py --fast"], True),
        ([], ["--layers 3"], ["--layers 3"], True),
    ],
)
def test_the_command_runs_as_under_katibs_shell_or_a_note_says_so(
    convert, experiment, command, args, converted, is_noted
):
    pod = experiment["spec"]["trialTemplate"]["trialSpec"]["spec"]["template"]["spec"]
    pod["containers"][0].update(command=command, args=args)
    spec, notes = convert(experiment)
    (container,) = spec["template"]["spec"]["containers"]
    assert (container["command"] + container["args"], "shell" in notes) == (converted, is_noted)


def test_the_format_of_a_file_is_not_applied_to_what_the_script_is_told_to_print(convert, experiment):
    source = {"filter": {"metricsFormat": [r"<(\w+)> is (\S+)"]}}
    experiment["spec"]["metricsCollectorSpec"] = {"collector": {"kind": "File"}, "source": source}
    spec, notes = convert(experiment)
    assert re.fullmatch(spec["metrics"]["pattern"], "accuracy=7.5e-05").groups() == ("accuracy", "7.5e-05")
    assert "metricsFormat is not carried over" in notes


def test_the_converted_tuning_runs(rungwise, tmp_path):
    results = Local(tmp_path).run(json.loads(rungwise("import", "katib", EXPERIMENT, "-o", "json").out))
    assert results.best.value == max(trial.spec.params["lr"] for trial in results.trials)
    assert all(trial.name in trial.status.log_tail for trial in results.trials)


def test_one_pod_training_jobs_convert_and_larger_ones_do_not(convert, experiment):
    copies = [json.loads(json.dumps(experiment)) for _ in range(2)]
    spec, _ = convert(as_replicas(experiment, "PyTorchJob", "pytorchReplicaSpecs", Master=1))
    assert {"name": "WORLD_SIZE", "value": "1"} in spec["template"]["spec"]["containers"][0]["env"]
    assert spec["failurePolicy"]["trialTimeout"] == "90s"
    assert "TF_CONFIG" in convert(as_replicas(copies[0], "TFJob", "tfReplicaSpecs", Worker=1))[1]
    assert "has 3 pods" in convert(as_replicas(copies[1], "TFJob", "tfReplicaSpecs", PS=1, Worker=2), code=2)[1]


def test_a_template_in_a_config_map_is_found_in_the_same_file(convert, experiment):
    expected, _ = convert(experiment)
    trial = experiment["spec"]["trialTemplate"]
    data = {"job.yaml": kubeyaml.dump(trial.pop("trialSpec"))}
    trial["configMap"] = {"configMapName": "templates", "templatePath": "job.yaml"}
    assert "add the ConfigMap templates" in convert(experiment, code=2)[1]
    config_map = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "templates"}, "data": data}
    assert convert(experiment, config_map)[0] == expected


def test_whatever_is_lost_is_named(convert, experiment):
    source = experiment["spec"]
    del source["maxTrialCount"]
    source["algorithm"] = {"algorithmName": "cmaes", "algorithmSettings": [{"name": "sigma", "value": "1"}]}
    source["earlyStopping"] = {"algorithmName": "medianstop"}
    source["metricsCollectorSpec"] = {"collector": {"kind": "File"}, "source": {"fileSystemPath": {"path": "/log"}}}
    source["parameters"][0]["feasibleSpace"]["distribution"] = "normal"
    source["parameters"][2]["name"] = "--batch size"
    source["trialTemplate"] |= {"retain": True, "successCondition": "done"}
    source["trialTemplate"]["trialSpec"]["spec"]["template"]["spec"]["containers"][0]["image"] += (
        "${trialParameters.layers}"
    )
    source["fromTheFuture"] = 1
    _, notes = convert(experiment)
    lost = "maxTrialCount cmaes sigma earlyStopping File fileSystemPath normal batch_size retain successCondition"
    for word in [*lost.split(), "${trialParameters.layers}", "spec.fromTheFuture"]:
        assert word in notes


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('min: "2"', 'min: "two"', "feasibleSpace.min: must be a number"),
        ("reference: lr", "reference: lrr", "Did you mean 'lr'?"),
        ("{name: layers,", "{name: depth,", "no entry for ${trialParameters.layers}"),
        ("kind: Job", "kind: MPIJob", "MPIJob cannot be converted"),
        ("backoffLimit: 1", "completions: 2", "a Rungwise trial is one pod"),
        ("  maxTrialCount: 3", "  nasConfig: {}", "neural architecture search"),
        ("kind: Experiment", "kind: Other", "holds no Katib Experiment"),
    ],
)
def test_what_cannot_be_converted_is_refused(rungwise, tmp_path, old, new, message):
    (tmp_path / "in.yaml").write_text(EXPERIMENT.read_text().replace(old, new))
    assert message in rungwise("import", "katib", "in.yaml", code=2).err


def test_the_result_is_utf_8_in_any_locale():
    given = EXPERIMENT.read_text().replace("[adam]", "[naïve]").encode()
    command, env = [sys.executable, "-m", "rungwise.cli", "import", "katib", "-"], {"PYTHONIOENCODING": "ascii"}
    out = subprocess.run(command, input=given, env=os.environ | env, capture_output=True, check=True).stdout
    assert kubeyaml.parse(out)[0]["spec"]["parameters"][-1]["value"] == "naïve"
