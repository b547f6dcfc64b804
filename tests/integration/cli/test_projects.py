"""Data, requirements and trials' files in a local run."""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

from rungwise.sdk import Local, ManifestError, NotFound
from tests.e2e.cases import in_order
from tests.e2e.harness import wait
from tests.e2e.test_projects import TRAIN
from tests.wheels import write_wheel

ONLY_X = {"parameters": [{"name": "x", "float": {"min": 0, "max": 1}}]}
BEST = {"objective": {"metric": "loss", "mode": "min", "select": "best"}}


def test_the_clusters_flags_work_here_and_install_nothing_into_this_python(project, monkeypatch):
    write_wheel(Path("wheels"), "extra", "1.0", requires=["numpy"])
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    for name, text in {"data/a/shift": "10", "model/net.py": "", "needs.txt": "--no-index\n-f wheels\nextra"}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    script = TRAIN.replace(' and not os.access(data / "a/shift", os.W_OK)', "")
    main = {"command": [sys.executable, "train.py", "$(data.train)"]}
    project.write(script, main, checkpoints={"keepPerTrial": 1}, **BEST, **ONLY_X, **in_order([0.5, 0.25]))
    assert "Add `--data train=PATH`" in project.run("run", "tuning.yaml", code=2)
    command = ["run", "--requirements", "needs.txt", "--data", "train=data", "tuning.yaml"]
    project.run(*command)

    assert project.results().tuning.status.installed.packages == ["extra==1.0"] and not shutil.which("extra")
    folder = project.results().fetch(to="best")
    assert [each.read_text() for each in sorted(folder.glob("*/*"))] == ["0.25 2", "0.25"]
    assert "rungwise fetch demo/1 --local" in project.run("explain", "demo/best")
    project.run(*command)
    Path("data/a/shift").write_text("20")
    assert "the data train/a/shift changed" in " ".join(project.run("resume", code=5).split())
    assert "delete --files" in project.run("delete", "demo") and list(Path("plots").iterdir())
    project.run("delete", "demo", "--files")
    assert not list(Path("plots").iterdir()) and not Path(".rungwise/demo").exists() and folder.exists()


def test_a_trial_cannot_overwrite_its_data(project):
    main = {"command": [sys.executable, "train.py"]}
    project.write('pathlib.Path(trial.data_dir("d"), "rows").write_text("spoilt")', main)
    Path("data").mkdir()
    Path("data/rows").write_text("mine")
    assert "which trials only read" in " ".join(project.run("run", "tuning.yaml", "--data", "d=data", code=1).split())
    assert Path("data/rows").read_text() == "mine"


@pytest.mark.parametrize(
    "move", [shutil.move, lambda old, new: shutil.copytree(old, new, symlinks=True)], ids=["moved", "copied"]
)
def test_a_project_goes_on_from_its_checkpoints_in_its_new_place(project, tmp_path_factory, monkeypatch, move):
    script = """
        done = int(pathlib.Path(trial.restore_from(), "w").read_text()) if trial.restore_from() else 0
        saved = trial.save_checkpoint(done + 1, lambda folder: (folder / "w").write_text(str(done + 1)))
        pathlib.Path(trial.output_dir(), f"log-{done}").write_text(open(trial.data_dir("d")).read())
        trial.report(step=done + 1, loss=1, checkpoint=saved)
        pathlib.Path(f"saved-{done}").touch()
        time.sleep(0 if done else 600)
    """
    project.write(script)
    Path("d.txt").write_text("data")
    process = project.start("run", "tuning.yaml", "--data", "d=d.txt")
    wait(Path("saved-0").exists)
    process.send_signal(signal.SIGINT)
    process.wait()
    new = Path(move(project.folder, tmp_path_factory.mktemp("elsewhere") / "project"))
    monkeypatch.chdir(new)
    project.run("resume")
    shutil.rmtree(project.folder, ignore_errors=True)

    results = Local().results("demo")
    assert Path(results.best.checkpoint).is_relative_to(new) and Path("saved-1").exists()
    files = {each.name: each.read_text() for each in results.fetch().glob("*/*")}
    assert files == {"w": "2", "log-0": "data", "log-1": "data"}


def test_fetch_never_passes_off_other_weights_as_the_results(project):
    script = """
        x = trial.params()["x"]
        path = pathlib.Path("model.pt" if x > 0.5 else trial.output_dir() + "/model.pt")
        for step, loss in enumerate([1, 2], 1):
            path.write_text(f"{x} {step}")
            trial.report(step=step, loss=loss + x, checkpoint=path)
    """
    project.write(script, **BEST, **ONLY_X, **in_order([0.25, 0.5, 0.75, 1]))
    project.run("run", "tuning.yaml")
    assert "no checkpoint of the step that gave its value" in project.run("fetch", "demo/best", "best")
    assert sorted(each.name for each in Path("best").iterdir()) == [
        "checkpoint-at-step-2",
        "output",
        "rungwise-trial.json",
    ]
    assert json.loads(Path("best/rungwise-trial.json").read_text())["value"] == 1.25
    with pytest.raises(NotFound):
        project.results().fetch(2)
    for folder, words in (("best", "holds the files of"), (".", "is not empty")):
        with pytest.raises(ManifestError, match=words):
            project.results().fetch(1, folder)


def test_earlier_models_outlive_a_restart_and_the_deletion_of_a_namesake(project):
    def write(shift):
        script = f'trial.finish(loss={shift}, checkpoint=trial.save_checkpoint(1, lambda at: (at / "w").touch()))'
        project.write(script, {"command": [sys.executable, "train.py"]}, checkpoints={"keep": 1})

    write(1)
    project.run("run", "tuning.yaml")
    write(50)
    project.run("run", "tuning.yaml", "--on-change", "restart")
    assert project.results().fetch(0).exists()
    assert "train.py changed" in " ".join(project.run("rerun", "demo/0").split())
    project.run("delete", "demo")
    project.run("run", "tuning.yaml")
    assert "an earlier demo" in project.run("delete", "demo", "--files")
    assert len(list(Path(".rungwise/demo").rglob("w"))) == 2


def test_a_retry_asks_about_other_data(project):
    project.write('trial.finish(loss=1 / (trial.params()["x"] - 1))', **ONLY_X, **in_order([0.5, 1]))
    Path("d.txt").write_text("old")
    project.run("run", "tuning.yaml", "--data", "d=d.txt")
    Path("d.txt").write_text("new")
    project.run("retry")
    project.run("resume", code=5)


@pytest.mark.parametrize("scheduler", ["asha", "none"])
def test_a_confirmed_winner_that_was_pruned_or_cleaned_up_is_fetched_from_a_repeat(project, scheduler):
    script = """
        x, is_repeat = trial.params()["x"], int(trial.name().rpartition("-")[2]) > 1
        for step in range(1, 4):
            saved = trial.save_checkpoint(step, lambda folder: (folder / "weights").write_text(f"{x} {step}"))
            trial.report(step=step, loss=-x if is_repeat else x, checkpoint=saved)
    """
    spec = {"parameters": [{"name": "x", "choice": [1, 2]}], "search": {"algorithm": "grid"}, "maxTrials": 2}
    spec |= {"maxSteps": 3, "scheduler": {"algorithm": scheduler}, "checkpoints": {"keep": 1}}
    project.store.run(project.write(script, **spec))
    results = project.store.run(project.write(script, **spec, confirm={"top": 2, "repeats": 2}))
    assert results.best.trial == results.trials[1].name
    assert (results.fetch() / "checkpoint/weights").read_text() == "2 3"
    assert (project.folder / results.best.checkpoint / "weights").read_text() == "2 3"
