"""Warnings reach whoever looks at the winner, and the advice in each message works when it is followed."""

import json
import sys

import pytest

from tests.integration.cli.conftest import RUNGWISE, run

X = [{"name": "x", "float": {"min": 0, "max": 1}}]


def test_a_warning_stands_beside_the_winner_everywhere_and_its_remedy_removes_it(project):
    script = """
        params = trial.params({"lr": 0.1})
        trial.report(step=1, loss=params["lr"])
    """
    project.write(script, parameters=[{"name": "learning_rate", "choice": [0.5, 0.25]}])
    warning = "never reads learning_rate, so the tuned values were ignored. Did you mean lr?"
    for command in (["run", "tuning.yaml"], ["watch"], ["best"], ["best", "-o", "args"], ["best", "-o", "json"]):
        assert warning in project.run(*command)
    project.run("report")
    assert warning in (project.folder / "demo.html").read_text()
    assert warning in project.results().warnings[0]

    project.write(script, parameters=[{"name": "lr", "choice": [0.5, 0.25]}])
    assert "--replace" in project.run("run", "tuning.yaml", code=2)
    assert "Warning" not in project.run("run", "tuning.yaml", "--replace")


def test_after_a_misspelt_metric_the_advised_run_works(project):
    project.write("trial.report(val_loss=1)", parameters=X)
    assert "and `rungwise run FILE --local` starts the search over" in project.run("run", "tuning.yaml", code=1)
    project.write("trial.report(val_loss=1)", parameters=X, objective={"metric": "val_loss", "mode": "min"})
    assert "Warning" not in project.run("run", "tuning.yaml")


def test_after_a_script_that_gave_no_result_is_mended_the_advised_run_starts_again(project):
    project.write("import torhc", parameters=X, maxTrials=6)
    assert "`rungwise run FILE --local` starts again" in project.run("run", "tuning.yaml", code=1)
    project.write("trial.report(loss=trial.params()['x'])", parameters=X, maxTrials=6)
    assert "Warning" not in project.run("run", "tuning.yaml")
    assert [trial.status.phase for trial in project.results().trials] == ["Failed"] * 5 + ["Succeeded"] * 6


def test_failed_trials_are_named_and_the_advised_retry_works(project):
    script = "assert trial.name()[-1] != '1' or os.path.exists('mended'); trial.report(loss=trial.params()['x'])"
    project.write(script, parameters=X, maxTrials=3)
    output = project.run("run", "tuning.yaml")
    assert "Warning: 1 of 3 trials failed (1 Error)" in output and "`rungwise retry demo --local`" in output
    (project.folder / "mended").touch()
    assert "`rungwise resume demo --local`" in project.run("retry", "demo")
    assert "Warning" not in project.run("resume", "demo")


def test_a_script_for_python_spellings_runs_once_the_advised_option_is_set(project):
    script = """
        import argparse, ast
        parser = argparse.ArgumentParser()
        parser.add_argument("--augment", type=ast.literal_eval)
        trial.report(loss=float(parser.parse_args().augment))
    """
    spec = {
        "parameters": [{"name": "augment", "choice": [True, False]}],
        "maxTrials": 2,
        "main": {"args": ["$(params.*)"]},
    }
    project.write(script, **spec)
    assert "set arguments.spelling to python" in project.run("run", "tuning.yaml", code=1)
    project.write(script, **spec, arguments={"spelling": "python"})
    assert "`rungwise retry demo --local`" in project.run("run", "tuning.yaml", code=1)
    project.run("retry", "demo")
    project.run("resume", "demo")
    assert project.run("best", "-o", "args") == "--augment=False\n"


def test_a_pruned_trial_runs_its_finally_block(project):
    script = """
        try:
            for step in range(1, 10):
                trial.report(step=step, loss=trial.params()["x"])
        finally:
            time.sleep(0.5)
            print("cleaned up")
    """
    project.write(script, parameters=X, maxSteps=9, maxTrials=2, initialPoints=[{"x": 0.1}, {"x": 0.9}])
    assert "trial 1 pruned" in project.run("run", "tuning.yaml")
    assert project.run("logs", "1").endswith("cleaned up\n")


def test_hydra_takes_a_group_and_an_added_key(project):
    (project.folder / "train/criterion").mkdir(parents=True)
    for name, loss in (("bce", 2), ("dice", 1)):
        (project.folder / f"train/criterion/{name}.yaml").write_text(f"loss: {loss}")
    (project.folder / "config.yaml").write_text("defaults: [{train/criterion: bce}, _self_]")
    script = """
        import hydra
        hydra.main(".", "config", version_base=None)(lambda c: print(f"loss={c.train.criterion.loss + c.seed}"))()
    """
    parameters = [{"name": "train/criterion", "choice": ["bce", "dice"]}, {"name": "+seed", "value": 10}]
    main = {"command": [sys.executable, "train.py", "$(overrides.*)"]}
    project.write(script, main=main, parameters=parameters, maxTrials=2, metrics={"source": "stdout"})
    assert "with loss 11 at step 1" in project.run("run", "tuning.yaml")


@pytest.mark.parametrize("saved_as", [lambda log: log, lambda log: "\ufeff" + log.replace("\n", "\r\n")])
def test_validate_shows_what_it_would_read_from_a_log(project, saved_as):
    project.write("", metrics={"source": "stdout"}, maxSteps=2)
    (project.folder / "log").write_text(
        saved_as("[1]\tloss:2\nthe loss falls\n[2]\tloss:1\n[3]\tloss:0.5\n"), newline=""
    )
    lines = run(RUNGWISE, "validate", "tuning.yaml", "--log", "log").stdout.splitlines()
    assert [line.split("`")[0].split() for line in lines[1:5]] == [
        ["1", "1", "2", "taken"],
        ["2", "-", "-", "not", "read"],
        ["3", "2", "1", "taken"],
        ["4", "3", "0.5", "ignored"],
    ]
    assert lines[6:7] == ["The trial's result would be loss 1."]
    assert "kept coming after the final step" in lines[7]
    failed = run(RUNGWISE, "validate", "tuning.yaml", "--log", "-", "-o", "json", input="loss: 9/10", check=False)
    assert (failed.returncode, json.loads(failed.stdout)["value"]) == (1, None)
