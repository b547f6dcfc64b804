"""`run --data` and `fetch` beside `kubectl cp`. Each side starts a pod on the claim, and moves the same file."""

import json
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

from benchmarks.speed.rows import Row
from tests.e2e.harness import STATE, Namespace, run, tuning

MEGABYTES, ROUNDS = 1000, 3
SAVE = """
import os, shutil, rungwise_trial as trial
shutil.copy(trial.data_dir("big"), trial.output_dir())
trial.finish(loss=trial.params()["x"])
"""
# A process inherits its parent's peak memory, so a small one starts the command.
MEASURED = """
import resource, subprocess, sys
subprocess.run([sys.executable, "-m", "rungwise.cli", *sys.argv[1:]], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def measure(ns: Namespace) -> Iterator[Row]:
    claim = ns.claim("work", mode=0o777)
    with tempfile.TemporaryDirectory(dir=STATE) as temporary:
        folder, seconds, peaks = Path(temporary), dict[str, list[float]](), list[int]()

        def rungwise(line: str) -> str:
            env = ns.cluster.env | {"XDG_CACHE_HOME": temporary}
            done = run(sys.executable, "-c", MEASURED, *line.split(), "-n", ns.name, cwd=folder, env=env)
            peaks.append(int(done.stdout.split()[-1]))
            return str(done.stderr)

        def timed(name: str, job: Callable[..., object], *arguments: object) -> None:
            os.sync()
            began = time.perf_counter()
            job(*arguments)
            seconds.setdefault(name, []).append(time.perf_counter() - began)

        def copy(source: str, target: str) -> None:
            mount = {"command": ["sleep", "600"], "volumeMounts": [{"name": "work", "mountPath": "/work"}]}
            volume = {"name": "work", "persistentVolumeClaim": {"claimName": claim.name}}
            pod = tuning("copy", "", main=mount, pod={"volumes": [volume]})["spec"]["template"]
            ns.kubectl(
                "apply",
                "-f-",
                input=json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "copy"}} | pod),
            )
            ns.kubectl("wait", "--for=condition=Ready", "pod/copy")
            timed(f"bare {target}", lambda: ns.kubectl("cp", source, target, cwd=folder))
            ns.delete("Pod", "copy", gracePeriodSeconds=1)

        (folder / "tuning.json").write_text(json.dumps(tuning("big", SAVE, suspend=True)))
        submit = "run tuning.json --data big=big.bin --claim work --detach"
        for _ in range(ROUNDS):
            with (folder / "big.bin").open("wb") as file:
                file.writelines(os.urandom(10**6) for _ in range(MEGABYTES))
            timed("upload", rungwise, submit)
            sent_again = int(re.findall(r"Sent (\d+)", rungwise(submit))[0])
            rungwise("resume big")
            ns.wait_finished("big")
            timed("fetch", rungwise, "fetch big/best best")
            for name, ends in (("cp in", ("big.bin", "copy:/work/big.bin")), ("cp out", ("copy:/work/big.bin", "out"))):
                timed(name, copy, *ends)
                ns.wait(lambda: not ns.get("Pod", "copy"))
            rungwise("delete big --files")
            run("rm", "-r", folder / "best", folder / "out", claim.folder / "big.bin")
    took = {name: median(each) for name, each in seconds.items()}
    for what, ours, theirs, bare in (
        ("Upload", "upload", "cp in", "bare copy:/work/big.bin"),
        ("Fetch", "fetch", "cp out", "bare out"),
    ):
        yield Row(f"{what} of 1 GB", took[ours], "s", "a pod and kubectl cp", took[theirs], at_most=1.25)
        yield Row(f"{what} of 1 GB", took[ours], "s", "kubectl cp to a running pod", took[bare])
    yield Row("Sent by a second run with the same data", sent_again, "bytes", at_most=0)
    yield Row("Peak memory of any of these commands", max(peaks) / 1024, "MiB")
