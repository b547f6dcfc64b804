"""Runs what the manual shows. tests/e2e/test_command_line.py has the part that needs a cluster."""

import re
import shutil
import sys

import pytest
import typer

from rungwise.cli.app import app
from tests import pages
from tests.e2e.harness import ROOT, run
from tests.releases import checkout


def test_the_pages_work_as_written(project):
    pages.write_files(project.folder)
    shutil.copy(ROOT / "tests/unit/cli/experiment.yaml", project.folder)
    scripts = [block for page in pages.PAGES for block in pages.blocks(page, "sh")]
    offline = [script for script in scripts if "--local" in script or "import katib" in script]
    assert len(offline) == len(scripts) - 4  # Installing the command and the operator, and two runs on a cluster.
    for script in offline:
        run("bash", "-ec", script)
    assert {"first.html", "trials.csv", "report.html"} <= {file.name for file in project.folder.iterdir()}
    for script, words in {
        "tune.py": "Succeeded",
        "function.py": "{'lr': ",
        "search_cv.py": "SVC(C=",
        "pruned.py": "<Results of train-1 (Succ",
    }.items():
        assert words in run(sys.executable, script).stdout


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_last_releases_manual_works_unchanged(project, tmp_path_factory):
    old = checkout("0.2.0", tmp_path_factory.mktemp("release"))
    chosen, docs = (*pages.PAGES, "recipes"), old / "docs"
    pages.write_files(project.folder, chosen, docs)
    shutil.copy(old / "tests/unit/cli/experiment.yaml", project.folder)
    for page in pages.PAGES:
        for script in pages.blocks(page, "sh", docs=docs):
            if "--local" in script or "import katib" in script:
                run("bash", "-ec", script)
    for script, words in {"tune.py": "Succeeded", "function.py": "{'lr': ", "pruned.py": "(Succeeded"}.items():
        assert words in run(sys.executable, script).stdout
    pages.check_recipes(
        project.store, [run("bash", "-ec", each).stdout for each in pages.blocks("recipes", "sh", docs=docs)]
    )


def test_the_readmes_first_example_runs_as_pasted(project):
    assert "{'lr': " in run(sys.executable, "-c", pages.blocks("../README", "python")[0]).stdout


def test_every_command_is_in_the_manual():
    listed = re.findall(r"`(\w+)[^`]*`", (pages.DOCS / "command-line.md").read_text().split("## ")[0])
    assert set(typer.main.get_command(app).commands) <= set(listed)
