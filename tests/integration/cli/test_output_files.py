"""What is written to a file that the user names is whole, and holds all that there was."""

import os
import resource
from pathlib import Path

import pytest

from rungwise.sdk import Local
from tests.unit.cli.helpers import manifest, save_run


@pytest.mark.parametrize("command", [("backup", "-o"), ("export", "-f"), ("report", "-f")], ids=lambda words: words[0])
def test_a_write_that_fails_leaves_the_earlier_file(project, monkeypatch, command):
    save_run(project.folder / ".rungwise", manifest())
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    Path("out").write_text("earlier")
    process = project.start(*command, "out", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99)))
    assert (process.wait(60), process.stdout.read()) == (2, "Error: out: File too large.\n")
    assert (Path("out").read_text(), sorted(os.listdir())) == ("earlier", [".rungwise", "out"])


def test_a_link_stays_a_link_and_a_private_file_private(project):
    save_run(project.folder / ".rungwise", manifest())
    Path("real").touch(0o600)
    Path("link").symlink_to("real")
    project.run("export", "-f", "link")
    assert Path("link").is_symlink() and Path("real").stat().st_mode & 0o777 == 0o600
    assert Path("real").read_text() == project.run("export", "-f", "/dev/stdout") != ""


def test_a_local_backup_has_every_report(project):
    project.write("for step in range(1, 301): trial.report(step=step, loss=1 / step, **dict.fromkeys('abcdefg', step))")
    project.run("run", "tuning.yaml")
    project.run("backup", "-o", "saved.json")
    project.run("restore", "saved.json", "--dir", "new")
    restored = Local("new").results("demo")
    assert restored.curves(restored.trials[0])["g"] == [(step, step) for step in range(1, 301)]
    assert restored.history() == project.results().history()
