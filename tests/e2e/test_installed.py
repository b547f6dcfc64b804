"""The package as users get it: outside the checkout, from a wheel and from a git URL."""

import json
import shutil
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.e2e.harness import ROOT, run, tuning

SCRIPT = "import rungwise_trial as trial\ntrial.report(loss=trial.params()['x'])\n"


def install(source, folder, with_dependencies):
    """The `rungwise` command of a new virtual environment. The quick way borrows the dependencies from ours."""
    venv.create(folder, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--quiet"]
    if with_dependencies:
        run(*pip, source)
    else:
        (packages,) = folder.glob("lib/*/site-packages")
        (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
        run(*pip, "--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed", "--no-compile", source)
    found = run(folder / "bin/python", "-c", "from rungwise.sdk import bundled; print(bundled.CHART)", cwd=folder)
    assert Path(found.stdout.strip()).is_relative_to(folder)
    return folder / "bin/rungwise"


@pytest.fixture
def sources(tmp_path):
    """A wheel, and the URL of a repository, that hold the working tree's files."""
    repository = tmp_path / "repository"
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).stdout.splitlines():
        if (ROOT / name).is_file():
            (repository / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, repository / name)
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "Test"]):
        run(*git, *command)
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", repository)
    return {"wheel": next(tmp_path.glob("dist/*.whl")), "git": f"git+{repository.as_uri()}"}


@pytest.mark.exclusive
@pytest.mark.timeout(900)
@pytest.mark.slow
@pytest.mark.parametrize("with_dependencies", [False, True])
def test_the_installed_command_installs_the_operator_and_tunes(cluster, ns, sources, tmp_path, with_dependencies):
    commands = {name: install(source, tmp_path / name, with_dependencies) for name, source in sources.items()}
    (work := tmp_path / "work").mkdir()
    (work / "train.py").write_text(SCRIPT)
    no_cluster = {"PATH": "/no-such-folder", "KUBECONFIG": str(tmp_path / "absent")}
    cluster.uninstall()

    for name, rungwise in commands.items():  # The first installs, and the second upgrades.
        (work / "tuning.json").write_text(json.dumps(tuning(name, "", main={"command": ["python", "train.py"]})))
        run(rungwise, "install", "--values", cluster.values_file, env=cluster.env, cwd=work)
        for options, env in ((["--code", ".", "-n", ns.name], cluster.env), (["--local"], no_cluster)):
            done = run(rungwise, "run", "tuning.json", "-o", "json", *options, env=env, cwd=work)
            best = json.loads(done.stdout)["status"]["best"]
            assert best["value"] == best["params"]["x"]
