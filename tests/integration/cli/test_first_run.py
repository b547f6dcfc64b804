"""`run --smoke`, and the command on a Python that lacks what Windows lacks."""

import sys

import pytest

from tests.e2e.harness import run

AS_ON_WINDOWS = """
import asyncio, ctypes, signal, ssl, subprocess, sys, webbrowser
sys.modules.update(dict.fromkeys(["fcntl", "resource", "termios", "pwd", "grp", "pty"]))
del signal.SIGHUP, signal.SIGKILL, signal.SIGCHLD
import rungwise.cli.app, rungwise.cli.preview, rungwise.sdk.connection, rungwise.tuner.tuning, rungwise.ui.server
sys.platform = "win32"
import rungwise.sdk.local
try:
    rungwise.sdk.Local()
except rungwise.sdk.Refused as error:
    print(error)
sys.platform = "linux"
sys.exit(rungwise.cli.app.run(sys.argv[1:]))
"""


def test_nothing_but_a_local_run_needs_unix(project):
    project.write("")
    output = run(sys.executable, "-c", AS_ON_WINDOWS, "validate", "tuning.yaml").stdout
    assert "run Rungwise in WSL" in output
    assert "demo is valid" in output


@pytest.mark.parametrize(
    ("script", "code", "words"),
    [
        ("for s in 1, 2: trial.report(loss=s / 4, acc=1)\nprint('on')\ntime.sleep(999)", 0, "step 2: loss = 0.5"),
        ("trial.finish(loss=3)", 0, "at the end: loss = 3"),
        ("trial.report(lost=1)", 1, "lost"),
        ("import missing_library", 1, "No module named 'missing_library'"),
    ],
)
def test_smoke_shows_what_was_read_and_keeps_nothing(project, script, code, words):
    project.write(
        script,
        maxTrials=50,
        parallelism=4,
        budget={"steps": 500} if "sleep" in script else None,
        maxSteps=9 if "sleep" in script else None,
    )
    assert words in project.run("run", "--smoke", "tuning.yaml", code=code)
    assert list(project.store.folder.iterdir()) == []
