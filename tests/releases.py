"""The source of earlier releases, from git's history."""

from tests.e2e.harness import ROOT, run

COMMITS = {"0.1.0": "008d8a5", "0.2.0": "3bc4a2c"}


def checkout(version, folder):
    run("git", "archive", "--output", folder / "old.tar", COMMITS[version], cwd=ROOT)
    (old := folder / "old").mkdir()
    run("tar", "-xf", folder / "old.tar", "-C", old)
    return old
