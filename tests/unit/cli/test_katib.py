import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from rungwise.importers.katib.experiment import convert as convert_experiment
from rungwise.sdk import Local, SpecError, kubeyaml, manifests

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
    converted = json.loads(rungwise("import", "katib", EXPERIMENT, "-o", "json").out)
    stopped = Local(tmp_path).run(converted)  # The Experiment passes two of its parameters to no argument.
    assert (stopped.tuning.status.reason, stopped.trials) == ("AmbiguousResult", [])
    converted["spec"]["acceptWarnings"] = ["UnreadParameter"]
    results = Local(tmp_path).run(converted)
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
    source["algorithm"] = {"algorithmName": "dragonfly", "algorithmSettings": [{"name": "sigma", "value": "1"}]}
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
    lost = "maxTrialCount dragonfly sigma earlyStopping File fileSystemPath normal batch_size retain successCondition"
    for word in [*lost.split(), "${trialParameters.layers}", "spec.fromTheFuture"]:
        assert word in notes


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('min: "2"', 'min: "two"', "feasibleSpace.min: must be a number"),
        ("reference: lr", "reference: lrr", "Did you mean 'lr'?"),
        ("{name: layers,", "{name: depth,", "no entry for ${trialParameters.layers}"),
        ("kind: Job", "kind: MPIJob", "MPIJob cannot be converted"),
        ("backoffLimit: 1", "completions: 2", "only a PyTorchJob or TrainJob"),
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


def converted(job, *others):
    experiment = kubeyaml.parse(EXPERIMENT.read_bytes())[0]
    experiment["spec"]["trialTemplate"] |= {"trialSpec": job, "trialParameters": []}
    experiment["spec"]["trialTemplate"].pop("primaryContainerName", None)
    tuning, notes = convert_experiment(experiment, list(others))
    spec = manifests.check(tuning).manifest["spec"]
    container = spec["template"]["spec"]["containers"][0]
    return spec.get("nodes"), container, {each["name"]: each["value"] for each in container.get("env", ())}, notes


def test_a_pytorch_job_of_several_pods_keeps_their_number_and_variables():
    def role(replicas, image):
        return {"replicas": replicas, "template": {"spec": {"containers": [{"name": "pytorch", "image": image}]}}}

    roles = {"Worker": role(3, "other"), "Master": role(1, "train")}
    nodes, container, env, notes = converted(
        {"kind": "PyTorchJob", "spec": {"pytorchReplicaSpecs": roles, "nprocPerNode": "2"}}
    )
    assert (nodes, container["image"]) == (4, "train")
    assert (env["RANK"], env["WORLD_SIZE"], env["PET_NPROC_PER_NODE"]) == ("$(trial.nodeRank)", "$(trial.nodes)", "2")
    assert any("Worker's is replaced by Master's" in each for each in notes)


def test_a_train_job_takes_its_pod_from_its_runtime():
    trainer = {"numNodes": 2, "command": ["torchrun", "t.py"], "resourcesPerNode": {"limits": {"nvidia.com/gpu": 4}}}
    job = {"kind": "TrainJob", "spec": {"runtimeRef": {"name": "torch"}, "trainer": trainer}}
    pod = {"spec": {"containers": [{"name": "node", "image": "from-runtime"}]}}
    jobs = {"replicatedJobs": [{"name": "node", "template": {"spec": {"template": pod}}}]}
    runtime = {"kind": "ClusterTrainingRuntime", "metadata": {"name": "torch"}, "spec": {"template": {"spec": jobs}}}
    nodes, container, _, _ = converted(job, runtime)
    assert (nodes, container["image"], container["resources"]) == (2, "from-runtime", trainer["resourcesPerNode"])
    with pytest.raises(SpecError, match="add the runtime torch to the file"):
        converted(job)
