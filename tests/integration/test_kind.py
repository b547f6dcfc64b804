"""The scripts' `kind` path, against stand-ins for docker, kind and kubectl. It has never met the real ones."""

import json
import os
import shutil
import sys

import pytest

from tests.e2e.harness import ROOT, run

# It logs each call, and keeps a file for each container that runs. As Docker does, `run` passes on only --env.
STAND_IN = """
import json, os, pathlib, sys
state, (program, *words) = pathlib.Path(os.environ["STAND_IN"]), [os.path.basename(sys.argv[0]), *sys.argv[1:]]
with (state / "calls").open("a") as calls:
    print(json.dumps([program, *words]), file=calls)
said = " ".join([program, *words])
if said.startswith("kind create"):
    for role in ("control-plane", "worker"):
        (state / f"{words[words.index('--name') + 1]}-{role}").touch()
    pathlib.Path(words[words.index("--kubeconfig") + 1]).touch()
elif said.startswith("kind delete"):
    for container in state.glob("rungwise-*"):
        container.unlink()
elif said.startswith("docker kill"):
    (state / words[1]).unlink()
elif said.startswith("docker inspect"):
    print(json.dumps((state / words[-1]).exists()) if "Running" in said else "node-image")
elif said.startswith("docker run"):
    names = [word.removeprefix("--env=") for word in words if word.startswith("--env=")]
    command = words[words.index("/host") + 1 :]
    os.execvpe(command[0], command, {name: os.environ[name] for name in names} | {"PATH": "/usr/bin:/bin"})
elif "allocatable" in said:
    print(4)
elif "apply" in words:
    sys.stdin.read()
"""


@pytest.fixture
def cluster(tmp_path):
    shutil.copytree(ROOT / "hack", tmp_path / "hack")
    shutil.copy(ROOT / ".dockerignore", tmp_path)
    (programs := tmp_path / "programs").mkdir()
    for name in ("docker", "kind", "kubectl", "helm"):
        (programs / name).write_text(f"#!{sys.executable} -S{STAND_IN}")
        (programs / name).chmod(0o755)
    env = {"PATH": f"{programs}:{os.defpath}", "HOME": str(tmp_path), "STAND_IN": str(programs)}

    def call(*words, **variables):
        done = run(tmp_path / "hack/cluster.sh", *words, env=env | variables, cwd=tmp_path)
        calls = [" ".join(json.loads(line)) for line in (programs / "calls").read_text().splitlines()]
        (programs / "calls").unlink()
        return done.stdout, "\n".join(calls), sorted(each.name.split("-", 2)[2] for each in programs.glob("rungwise-*"))

    return call


def test_a_cluster_comes_up_with_one_node_runs_commands_in_its_network_and_goes(cluster, tmp_path):
    _, calls, running = cluster("up")
    assert running == ["control-plane"]
    assert calls.index("kind create") < calls.index("docker build") < calls.index("kind load") < calls.index(" apply ")
    own = f"--kubeconfig {tmp_path}/.cluster/kubeconfig"
    assert all(own in line for line in calls.splitlines() if line.startswith(("kubectl", "kind create", "kind delete")))
    assert "kind create" not in cluster("up")[1]

    shown = 'echo "$AWS_SECRET_ACCESS_KEY $KUBECONFIG $PWD"; command -v kind'
    said, calls, _ = cluster("net", "sh", "-c", shown, AWS_SECRET_ACCESS_KEY="hush", KUBECONFIG="mine")
    assert said.split() == ["hush", "mine", str(tmp_path), f"{tmp_path}/.cluster/bin/kind"] and "hush" not in calls

    assert cluster("down")[2] == [] and not (tmp_path / ".cluster/kubeconfig").exists()
