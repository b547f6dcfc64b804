"""Code, data and requirements go in and the model comes out, under `restricted` and with only the `edit` role."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import textwrap
from random import Random

import pytest
import yaml

from tests.e2e.cases import in_order, wait_blocked, wait_succeeded
from tests.e2e.harness import ROOT, STATE, run, tuning
from tests.e2e.test_nodes import nodes, second_node  # noqa: F401
from tests.wheels import write_wheel

INDEX = """
import base64, http.server, os
class Private(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.headers["Authorization"] == "Basic " + base64.b64encode(b"me:made-up").decode():
            return super().do_GET()
        self.send_error(401)
os.chdir("/index")
http.server.ThreadingHTTPServer(("", 8000), Private).serve_forever()
"""
TRAIN = """
    import os, pathlib, subprocess, sys
    import rungwise_trial as trial
    import extra, model.net

    data, x = pathlib.Path(trial.data_dir("train")), trial.params()["x"]
    assert sys.argv[1] == str(data) and not os.access(data / "a/shift", os.W_OK) and not os.path.exists(".env")
    assert subprocess.check_output(["extra"]).strip() == b"1.0" and os.path.exists("data/a/shift")
    for step, loss in enumerate([3, 1, 2, 2], 1):
        saved = trial.save_checkpoint(step, lambda folder: (folder / "weights").write_text(f"{x} {step}"))
        trial.report(step=step, loss=loss + x + float((data / "a/shift").read_text()), checkpoint=saved)
    pathlib.Path(trial.output_dir("plots"), "curve é.txt").write_text(str(x))
"""


class User:
    def __init__(self, ns, folder):
        self.ns, self.folder = ns, folder / "project"
        self.folder.mkdir()
        ns.kubectl("create", "serviceaccount", "user")
        ns.kubectl("create", "rolebinding", "user", "--clusterrole=edit", f"--serviceaccount={ns.name}:user")
        config = yaml.safe_load(ns.kubectl("config", "view", "--minify", "--flatten").stdout)
        config["users"][0]["user"] = {"token": ns.kubectl("create", "token", "user").stdout.strip()}
        config["contexts"][0]["context"]["namespace"] = ns.name
        (folder / "kubeconfig").write_text(json.dumps(config))
        self._env = ns.cluster.env | {"KUBECONFIG": str(folder / "kubeconfig"), "XDG_CACHE_HOME": str(folder / "cache")}

    def write(self, files):
        for name, content in files.items():
            (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())

    def start(self, line):
        command = [sys.executable, "-m", "rungwise.cli", *line.split()]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(command, cwd=self.folder, env=self._env, **pipes)

    def run(self, line, code=0):
        said = (process := self.start(line)).communicate()[0]
        assert process.returncode == code, said
        return " ".join(said.split())

    def volume(self, claim):
        return STATE / "volumes" / f"pvc-{self.ns.get('PersistentVolumeClaim', claim)['metadata']['uid']}"

    def serve_index(self):
        """Returns its folder, and the variables with which pip finds it."""
        ns, claim = self.ns, self.ns.claim("index")
        mount = {"volumeMounts": [{"name": "index", "mountPath": "/index"}], "command": ["python", "-c", INDEX]}
        volume = {"name": "index", "persistentVolumeClaim": {"claimName": "index"}}
        pod = {"volumes": [volume], "terminationGracePeriodSeconds": 0}
        template = tuning(
            "index", "", main=mount | {"readinessProbe": {"tcpSocket": {"port": 8000}, "periodSeconds": 1}}, pod=pod
        )
        ns.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "index"}} | template["spec"]["template"])
        ns.kubectl("wait", "--for=condition=Ready", "pod/index", "--timeout=60s")
        address = ns.get("Pod", "index")["status"]["podIP"]
        ns.kubectl("create", "secret", "generic", "index", f"--from-literal=url=http://me:made-up@{address}:8000/")
        secret = {"secretKeyRef": {"name": "index", "key": "url"}}
        return claim.folder, [
            {"name": "PIP_INDEX_URL", "valueFrom": secret},
            {"name": "PIP_TRUSTED_HOST", "value": address},
            {"name": "PIP_CONFIG_FILE", "value": os.devnull},
        ]


@pytest.fixture
def user(new_namespace, tmp_path):
    return User(new_namespace({"pod-security.kubernetes.io/enforce": "restricted"}), tmp_path)


def manifest(name="first", env=(), **spec):
    main = {"command": ["python", "train.py", *spec.pop("args", ())], "env": list(env)}
    return json.dumps(tuning(name, "", main=main, **spec))


def test_a_project_goes_in_and_the_winners_files_come_out(user):
    ns, (index, variables) = user.ns, user.serve_index()
    write_wheel(index / "extra", "extra", "1.0", requires=["hatchling"])
    spec = {"objective": {"metric": "loss", "mode": "min", "select": "best"}, "checkpoints": {"keepPerTrial": 1}}
    spec |= {"args": ["$(data.train)"], "env": variables, "parallelism": 2, "gpus": {"count": 1}}
    files = {
        "train.py": TRAIN,
        "model/__init__.py": "",
        "model/net.py": "",
        "model/table.bin": Random(0).randbytes(2**21),
    }
    user.write(files | {".env": "", "data/a/shift": "10", "requirements.txt": "extra\nabsent"})
    user.write({"tuning.yaml": manifest(**spec, **in_order([0.5, 0.25]))})
    command = "run --code . --requirements requirements.txt --data train=./data tuning.yaml"

    assert "Made the claim rungwise-first" in user.run(f"{command} --detach")
    assert "No matching distribution found for absent" in wait_blocked(ns, "first", "InstallFailed")["message"]
    user.write({"requirements.txt": "extra"})
    user.run(command)
    assert ns.tuning("first")["status"]["installed"]["packages"] == ["extra==1.0"]
    user.run("fetch first/best ./best")
    fetched = {str(each.relative_to(user.folder)): each.read_text() for each in user.folder.glob("best/*/*")}
    assert fetched == {"best/checkpoint/weights": "0.25 2", "best/plots/curve é.txt": "0.25"}
    record = json.loads((user.folder / "best/rungwise-trial.json").read_text())
    assert (record["params"], record["value"], record["packages"]) == ({"x": 0.25}, 11.25, ["extra==1.0"])
    kept = user.volume("rungwise-first").glob(f"*/{record['trial']}/step-*")
    assert sorted(each.name[:6] for each in kept) == ["step-2", "step-4"]

    write_wheel(index / "extra", "extra", "2.0")
    assert re.findall(r"Sent (\d+ \w+)", user.run(command)) == ["0 bytes", "0 bytes"]
    user.run("rerun first/best")
    user.write({"data/a/shift": "20"})
    assert "the data train/a/shift changed" in user.run(command, code=5)
    user.run("delete first --files")
    user.run("fetch first-rerun/best again")
    assert len(list(user.volume("rungwise-first").glob("*/*/step-4*"))) == 1
    user.run("delete first-rerun --files")
    assert [each["metadata"]["name"] for each in ns.list("PersistentVolumeClaim")] == ["index"]


@pytest.mark.slow
def test_an_upload_and_a_fetch_go_on_from_where_they_were_killed(user):
    content = Random(0).randbytes(2**20) * 150
    script = """
        import os, shutil, rungwise_trial as trial
        shutil.copy(trial.data_dir("big"), trial.output_dir())
        trial.finish(loss=trial.params()["x"])
    """
    user.write({"train.py": script, "big.bin": content, "tuning.yaml": manifest("on-disk", parallelism=2)})

    def kill_half_way(line, folder, pattern):
        with user.start(line) as process:
            user.ns.wait(lambda: user.ns.list("PersistentVolumeClaim")[0]["spec"]["volumeName"])
            while not any(each.stat().st_size > 2**24 for each in folder().glob(pattern)):
                assert process.poll() is None, process.stdout.read()
            os.kill(process.pid, signal.SIGKILL)

    command = "run --code . --data big=big.bin tuning.yaml"
    kill_half_way(command, lambda: user.volume("rungwise-on-disk"), "*/owners/*/partial/*")
    said = user.run(command)
    assert (
        0 < float(re.search(r"Sent ([\d.]+) MB of the data big", said)[1]) < 145 and "so all trials run on one" in said
    )
    kill_half_way("fetch on-disk/best best", lambda: user.folder, "best/*/.*.partial")
    user.run("fetch on-disk/best best")
    (fetched,) = user.folder.glob("best/*/*")
    assert fetched.name == "big.bin" and fetched.read_bytes() == content
    assert "kubectl delete pvc rungwise-on-disk" in user.run("delete on-disk")


def test_without_a_volume_the_first_trial_says_that_its_files_are_lost(user):
    script = "import rungwise_trial as trial\ntrial.finish(loss=trial.params()['x'])\ntrial.output_dir()"
    user.write({"train.py": script, "tuning.yaml": manifest()})
    assert "output_dir() goes with the pod" in user.run("run --code . tuning.yaml")
    assert "has no volume" in user.run("fetch first/best", code=3)
    assert "no PersistentVolumeClaim typo" in user.run("run --code . --claim typo --name second tuning.yaml", code=2)


@pytest.mark.slow
@pytest.mark.exclusive
@pytest.mark.timeout(1500)
def test_a_hugging_face_project_on_two_nodes_gives_a_model_with_the_winning_value(user, nodes, tmp_path):  # noqa: F811
    python, (index, variables) = ROOT / ".venv-frameworks/bin/python", user.serve_index()
    pins = run(python, "-m", "pip", "freeze").stdout.split()
    wanted = [pin for pin in pins if not re.match("torch|nvidia|triton|cuda|keras|light|xgb|scipy|pytorch", pin)]
    run(python, "-m", "pip", "download", "--no-deps", "--dest", tmp_path / "wheels", *wanted)
    for wheel in (tmp_path / "wheels").iterdir():
        (folder := index / re.sub(r"[_.]", "-", wheel.name.partition("-")[0]).lower()).mkdir(exist_ok=True)
        shutil.move(wheel, folder)
    shutil.copytree(ROOT / "examples/huggingface", user.folder, dirs_exist_ok=True)
    run(python, "-m", "classifier.data", "data", cwd=user.folder)
    given = yaml.safe_load((user.folder / "tuning.yaml").read_text())
    given["spec"]["parameters"][0]["float"] |= {"min": 1e-4, "max": 1e-2}
    given["spec"]["template"]["spec"]["containers"][0]["env"] = variables
    given["spec"]["gpus"] = {"count": 3}  # So that two trials need two nodes.
    user.write({"tuning.yaml": json.dumps(given)})

    said = user.run("run --code . --requirements requirements.txt --data train=./data tuning.yaml")
    user.run("fetch classifier/best ./model")

    status = wait_succeeded(user.ns, "classifier")
    assert "Sent 200 MB of the data train" in said
    assert len({each["status"]["runs"][0]["node"] for each in user.ns.trials()}) == 2
    added = [each.partition("==")[0] for each in status["installed"]["packages"]]
    assert "transformers" in added and not {"torch", "numpy"} & set(added)
    loss = float(run(python, "evaluate.py", "model/checkpoint", cwd=user.folder).stdout)
    assert loss == pytest.approx(status["best"]["value"], abs=1e-5)
    assert len(list(user.volume("rungwise-classifier").glob(f"*/{status['best']['trial']}/step-*"))) <= 2
