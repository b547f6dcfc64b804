import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from rungwise.sdk import Local
from tests.browser import chromium
from tests.e2e.harness import run, wait
from tests.unit.cli.helpers import manifest

RUNGWISE = Path(sys.executable).with_name("rungwise")


class Project:
    """A folder with a script and its Tuning, in which `rungwise ... --local` runs."""

    def __init__(self, folder):
        self.folder = folder
        self.store = Local(folder / ".rungwise")
        self._started = []

    def write(self, script, main=None, pod=None, name="demo", **spec):
        prelude = "import json, os, pathlib, sys, time\nimport rungwise_trial as trial\n"
        (self.folder / "train.py").write_text(prelude + textwrap.dedent(script))
        container = {"name": "main", "image": "none", "command": [sys.executable, "-S", "train.py"], **(main or {})}
        defaults = {"maxSteps": None, "maxTrials": 1, "gpus": {"count": 0}, "search": {"algorithm": "random"}}
        defaults |= {"acceptWarnings": ["UnreadParameter"]}  # Most of these scripts use few of the parameters.
        template = {"spec": {"containers": [container], **(pod or {})}}
        tuning = manifest(name, **defaults | spec, template=template)
        (self.folder / "tuning.yaml").write_text(json.dumps(tuning))
        return tuning

    def run(self, *arguments, code=0):
        done = run(RUNGWISE, *arguments, "--local", check=False, timeout=120)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    def start(self, *arguments, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, **options}
        self._started.append(subprocess.Popen([RUNGWISE, *arguments, "--local"], start_new_session=True, **pipes))
        return self._started[-1]

    def serve(self, *arguments):
        """Returns the process of `rungwise ui`, and its address."""
        process = self.start("ui", "--no-browser", *arguments)
        return process, next(line.strip() for line in process.stdout if line.startswith("http"))

    def results(self):
        return self.store.results("demo")

    def wait(self, predicate):
        """Until `predicate(results)` holds."""
        return wait(lambda: self.store.tunings() and predicate(self.results()))

    def close(self):
        self.store.close()
        for process in self._started:
            process.kill()
            process.communicate()


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("PATH", f"{RUNGWISE.parent}{os.pathsep}{os.environ['PATH']}")
    made = Project(tmp_path)
    yield made
    made.close()


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched
