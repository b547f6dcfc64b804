"""The examples, checked offline and run without a cluster."""

import os
import re
import subprocess

import pytest
import yaml

from rungwise.api.tuning import Tuning
from rungwise.logs.parser import LogParser
from rungwise.results.search_warnings import wrong_mode
from rungwise.sdk import Local
from rungwise.validation.checks import check_spec, spec_advice, spec_warnings
from tests.integration.client.local import run_locally
from tests.integration.client.stand_in import ROOT
from tests.unit.lifecycle.rig import spec_of

EXAMPLES = ROOT / "examples"
MANIFESTS = {str(path.relative_to(EXAMPLES)): yaml.safe_load(path.read_text()) for path in EXAMPLES.rglob("*.yaml")}
TUNINGS = sorted(name for name, manifest in MANIFESTS.items() if manifest.get("kind") == "Tuning")


@pytest.mark.parametrize("name", TUNINGS)
def test_each_tuning_is_valid(name):
    spec = Tuning.model_validate(MANIFESTS[name]).spec
    check_spec(spec)
    assert (spec_advice(spec), spec_warnings(spec), wrong_mode(spec.objective)) == ([], [], None)


@pytest.mark.parametrize("name", ["hydra", "nested-yaml"])
def test_an_unchanged_script_is_tuned(tmp_path, name):
    manifest = MANIFESTS[f"{name}/tuning.yaml"]
    # 1e-05 is the form that PyYAML would read as a string.
    points = [{"optimizer.lr": 1e-3}, {"optimizer.lr": 1e-5}]
    spec = manifest["spec"] | {"maxTrials": 2, "parallelism": 1, "initialPoints": points}
    fast, slow = run_locally(manifest | {"spec": spec}, tmp_path, "--code", EXAMPLES / name)
    assert (fast["phase"], fast["step"], len(fast["curve"].split())) == ("Succeeded", 9, 9)
    assert slow["phase"] in ("Succeeded", "Pruned")
    assert fast["value"] < slow["value"]
    (stored,) = Local(tmp_path / "results").tunings()
    assert stored["status"]["warnings"] == []


@pytest.mark.slow
def test_the_trainer_runs_without_a_cluster(tmp_path):
    statuses = run_locally(MANIFESTS["fashion.yaml"], tmp_path)
    assert {status["phase"] for status in statuses} == {"Succeeded", "Pruned"}
    assert max(status["value"] for status in statuses) > 0.8


def test_the_init_container_checks_out_the_named_commit(tmp_path):
    env = {**os.environ, "GIT_CONFIG_GLOBAL": os.devnull}

    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=origin, env=env, text=True).strip()

    origin = tmp_path / "origin"
    origin.mkdir()
    git("init", "--quiet")
    for version in ("named", "later"):
        (origin / "train.py").write_text(version)
        git("add", "train.py")
        git("commit", "--quiet", "-m", version)

    [checkout] = MANIFESTS["git-checkout.yaml"]["spec"]["template"]["spec"]["initContainers"]
    variables = {"REPOSITORY": origin.as_uri(), "COMMIT": git("rev-parse", "HEAD~")}
    subprocess.run(checkout["command"], cwd=tmp_path, env=env | variables, check=True)
    assert (tmp_path / "project/train.py").read_text() == "named"


def test_the_manuals_printed_lines_are_read_as_it_says():
    lines = re.search(r"```text\n(.*?)```", (ROOT / "docs/printed-metrics.md").read_text(), re.S)[1].splitlines()
    spec = spec_of(objective={"metric": "val_loss", "mode": "min"}, metrics={"source": "stdout", "step": "epoch"})
    reports = [report for line in lines for report in LogParser(spec).parse(line)]
    assert [(report.step, report.metrics) for report in reports] == [(3, {"val_loss": 0.25})] * 5
