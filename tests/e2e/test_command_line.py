"""The `rungwise` command and the Python API against the cluster."""

import json
import queue
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from rungwise.sdk import Cluster, NotFound, Refused, SpecError, kubeyaml
from tests import pages
from tests.e2e.harness import TOOLBOX, run, tuning
from tests.unit.cli.test_manifests import SCALARS

BIN = Path(sys.executable).parent


@pytest.fixture
def env(ns, tmp_path):
    """With a kubeconfig whose present context is in the test's namespace, and whose context `other` is not."""
    config = json.loads(ns.cluster.kubectl("config", "view", "--flatten", "--minify", "-o", "json").stdout)
    own = config["contexts"][0]["context"]
    own["namespace"] = ns.name
    config["contexts"].append({"name": "other", "context": own | {"namespace": "no-such-namespace"}})
    (file := tmp_path / ".kubeconfig").write_text(json.dumps(config))
    return ns.cluster.env | {"KUBECONFIG": str(file), "PATH": f"{BIN}:{ns.cluster.env['PATH']}"}


@pytest.fixture
def rungwise(env, tmp_path):
    def call(*arguments, code=0):
        done = run(BIN / "rungwise", *arguments, env=env, cwd=tmp_path, check=False, timeout=120)
        assert done.returncode == code, done.stdout + done.stderr
        return done

    return call


@pytest.fixture
def store(ns):
    with Cluster(ns.name, kubeconfig=ns.cluster.kubeconfig) as opened:
        yield opened


def test_getting_started_runs_with_shipped_code(ns, env, rungwise, store, tmp_path):
    pages.write_files(tmp_path)
    manifest, script = tmp_path / "tuning.yaml", tmp_path / "train.py"
    manifest.write_text(manifest.read_text().replace("python:3.12-slim", TOOLBOX).replace("Trials: 8", "Trials: 3"))
    script.write_text(script.read_text() + "open('output', 'w').close()\nprint(trial.__file__)\n")
    (commands,) = (block for block in pages.blocks("getting-started", "sh") if "--code" in block)

    out = run("bash", "-ec", commands, env=env, cwd=tmp_path).stdout

    best = ns.tuning("first")["status"]["best"]
    assert f"Best: {best['trial']}" in out
    assert f"lr = {best['params']['lr']}" in out
    assert "0/3 done" in out
    assert "ASHA stopped" in out
    assert "/rungwise-code/client/rungwise_trial" in rungwise("logs", best["trial"]).stdout
    listed = run("kubectl", "rungwise", "--context", "other", "-n", ns.name, "list", "-o", "json", env=env).stdout
    assert [each["metadata"]["name"] for each in json.loads(listed)["items"]] == ["first"]
    assert "no-such-namespace" in rungwise("best", "first", "--context", "other", code=3).stderr
    (config_map,) = ns.list("ConfigMap", tuning="first")
    assert config_map["metadata"]["ownerReferences"][0]["uid"] == ns.tuning("first")["metadata"]["uid"]
    store.delete("first")
    with pytest.raises(NotFound):
        store.results("first")


def test_a_run_is_steered_and_followed(ns, env, store):
    script = """
        import os, time, rungwise_trial as trial
        print("training")
        while os.environ["RUNGWISE_TRIAL"].endswith("-0") and os.environ["HOSTNAME"].endswith("-1"):
            time.sleep(0.1)
        trial.report(loss=trial.params()["x"])
    """
    store.submit(tuning("steered", script))
    ns.wait(lambda: ns.trials()[0]["status"]["phase"] == "Running")
    with pytest.raises(TimeoutError):
        store.wait("steered", timeout=0)
    with subprocess.Popen([BIN / "rungwise", "logs", "-f", "0"], env=env, stdout=subprocess.PIPE) as log:
        assert log.stdout.readline() == b"training\n"
        store.suspend("steered")
        assert log.wait(60) == 0
    store.stop("steered", 0)
    store.resume("steered")
    assert store.wait("steered").trials[0].status.phase == "Cancelled"

    store.suspend("steered")
    store.retry("steered", 0)
    store.submit(tuning("steered", script, parallelism=2))
    store.extend("steered", trials=1)
    results = store.wait("steered")

    assert [(row["phase"], row["value"]) for row in results.rows()] == [
        ("Succeeded", trial["spec"]["params"]["x"]) for trial in ns.trials()
    ]
    assert len(results.trials) == 2
    with pytest.raises(SpecError, match=r"spec\.maxSteps: cannot change"):
        store.submit(tuning("steered", script, maxSteps=9))
    with pytest.raises(Refused, match="has ended already"):
        store.stop("steered", 0)


def test_a_blocker_is_shown_and_an_interrupt_leaves_the_tuning_alone(ns, env, tmp_path):
    blocked = tuning("blocked", "", pod={"serviceAccountName": "absent"})
    other = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}}
    (file := tmp_path / "tuning.yaml").write_text("---\n".join(map(kubeyaml.dump, [blocked, other])))
    with subprocess.Popen([BIN / "rungwise", "run", file], env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert any("Work resumes when it is there" in line for line in process.stdout)
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert ns.get("ConfigMap", "settings")
    assert not ns.tuning("blocked")["spec"].get("suspend")


def test_a_template_that_only_the_cluster_can_refuse_exits_1(rungwise, tmp_path):
    (tmp_path / "tuning.json").write_text(json.dumps(tuning("wrong", "", main={"imagePullPolicy": "Sometimes"})))
    done = rungwise("run", "tuning.json", "-o", "json", code=1)
    assert "imagePullPolicy" in json.loads(done.stdout)["status"]["message"]


def test_yaml_is_read_as_kubectl_reads_it(ns):
    values = "".join(f"    - {text}\n" for text in SCALARS)
    text = f"apiVersion: rungwise.dev/v1alpha1\nkind: Tuning\nmetadata: {{name: a}}\nspec:\n  values:\n{values}"
    text += "  keys: {y: 1, 2: 2, off: 3}\n  base: &base {a: 1, b: 1}\n  merged: {<<: *base, b: 2}\n"
    read = ns.kubectl("create", "--dry-run=client", "--validate=false", "-o", "json", "-f", "-", input=text).stdout
    ours, theirs = kubeyaml.parse(text.encode())[0], json.loads(read)
    assert json.dumps(ours["spec"], sort_keys=True) == json.dumps(theirs["spec"], sort_keys=True)


@pytest.mark.slow
def test_shipped_code_works_with_pod_reuse_in_a_restricted_namespace_and_is_replaced(new_namespace, tmp_path):
    ns = new_namespace({"pod-security.kubernetes.io/enforce": "restricted"})
    (tmp_path / "train.py").write_text("import rungwise_trial as trial\ntrial.report(loss=1)\n")
    manifest = tuning("reused", "", main={"command": ["python", "train.py"]}, podReuse={}, maxTrials=2)
    with Cluster(ns.name, kubeconfig=ns.cluster.kubeconfig) as store:
        first, second = (store.run(manifest, code=tmp_path, replace=True) for _ in range(2))
    assert [trial.status.value for trial in first.trials + second.trials] == [1] * 4
    assert first.tuning.metadata.uid != second.tuning.metadata.uid


@pytest.mark.slow
@pytest.mark.exclusive
def test_following_outlasts_an_absent_api_server(ns):
    notes = queue.Queue()
    with Cluster(ns.name, kubeconfig=ns.cluster.kubeconfig, notify=notes.put) as store, ThreadPoolExecutor() as pool:
        store.submit(tuning("patient", "import rungwise_trial as trial; trial.report(loss=1)", suspend=True))
        updates = store.follow("patient")
        next(updates)
        with ns.cluster.api_server_down():
            rest = pool.submit(list, updates)
            assert "Trying again" in notes.get(timeout=60)
        store.resume("patient")
        assert rest.result()[-1].best.value == 1
