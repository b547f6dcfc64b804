"""Code, data and files that change during and between local runs."""

import sqlite3
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.e2e.harness import wait

PYTHON = {"command": [sys.executable, "train.py"]}
ONLY_X = {"parameters": [{"name": "x", "float": {"min": 0, "max": 1}}], "acceptWarnings": []}
USES_ALL = """
    json.load(open("config.json"))
    if os.environ["RUNGWISE_CODE_LAUNCHER"] != "python":
        open("helper.py").close()
    while not os.path.exists("go"):
        pathlib.Path("waiting").touch()
        time.sleep(0.01)
    import helper
    data = (pathlib.Path(__file__).parent / "data/x.txt").read_text()
    with open("out.txt", "a") as out:
        out.write("x")
    trial.finish(loss=helper.VALUE + json.load(open("config.json"))["value"] + int(data) + trial.params()["x"] * 0)
"""


def write_project(project, main=PYTHON, **spec):
    project.write(USES_ALL, main, **spec)
    Path("data").mkdir(exist_ok=True)
    files = {"helper.py": "VALUE = 1", "config.json": '{"value": 10}', "data/x.txt": "100", "notes.py": ""}
    for name, text in (files | {"run.sh": f'cd "$(dirname "$0")"; {sys.executable} train.py'}).items():
        Path(name).write_text(text)


def values(project):
    return [each.status.value for each in project.results().trials]


@pytest.mark.parametrize("change", ["saved", "removed"])
@pytest.mark.parametrize(
    "command, spec",
    [(["train.py"], {}), (["-m", "train"], {}), (["train.py"], {"podReuse": {}}), (None, {})],
    ids=["script", "module", "reused", "shell"],
)
def test_a_run_keeps_the_code_that_it_began_with(project, command, spec, change):
    write_project(
        project, {"command": [sys.executable, *command] if command else ["sh", "run.sh"]}, maxTrials=3, **spec
    )
    process = project.start("run", "tuning.yaml")
    wait(Path("waiting").exists)
    for name in ["train.py", "helper.py", "config.json", "run.sh"]:
        Path(name).unlink()
        if change == "saved":
            Path(name).write_text("broken(")
    Path("go").touch()
    assert process.wait(60) == 0, process.stdout.read()
    assert values(project) == [111] * 3 and Path("out.txt").read_text() == "xxx"
    assert not list(Path().glob(".*run.sh"))


@pytest.mark.parametrize(
    "name, text, value",
    [("helper.py", "VALUE = 222", 332), ("config.json", '{"value": 20}', 121), ("data/x.txt", "200", 211)],
)
def test_a_changed_file_that_trials_used_is_named_and_no_other(project, name, text, value):
    write_project(project)
    Path("go").touch()
    project.run("run", "tuning.yaml")
    Path("notes.py").write_text("print('unrelated')")
    project.run("run", "tuning.yaml")
    Path(name).write_text(text)
    for command in (["run", "tuning.yaml"], ["resume"]):
        assert f"the file {name} changed." in " ".join(project.run(*command, code=5).split())
    project.run("run", "tuning.yaml", "--on-change", "restart")
    assert values(project) == [111, value] and project.results().best.value == value
    assert name in project.run("explain", "demo/0")
    old, new = project.results().rows()
    assert old["revision"] != new["revision"] and name in old["changedSince"] and not old["competes"]


@pytest.mark.parametrize("trials", [1, 2])
def test_data_that_changes_in_mid_run_gives_no_result_and_is_asked_about(project, trials):
    script = """
        value = int(open("da" + "ta.txt").read())
        while not os.path.exists("go"):
            pathlib.Path("waiting").touch()
            time.sleep(0.01)
        trial.finish(loss=value + trial.params()["x"] * 0)
    """
    project.write(script, PYTHON, maxTrials=trials, parallelism=1)
    Path("data.txt").write_text("100")
    process = project.start("run", "tuning.yaml")
    wait(Path("waiting").exists)
    Path("data.txt").write_text("1")
    Path("go").touch()
    assert ("data.txt has changed" in process.communicate(timeout=60)[0]) == (trials == 2)
    assert values(project) == [100, None][:trials]
    assert "the file data.txt changed." in " ".join(project.run("run", "tuning.yaml", code=5).split())


@pytest.mark.parametrize("exists", [True, False])
@pytest.mark.parametrize(
    "writer", ['pathlib.Path("made.json").write_text(str(x))', 'os.system(f"echo {x} > made.json")']
)
def test_a_configuration_that_trials_write_is_never_frozen(project, writer, exists):
    if exists:
        Path("made.json").write_text("-1")
    for trials in (2, 4):
        script = f'x = trial.params()["x"]; {writer}; trial.finish(loss=json.load(open("made.json")))'
        project.write(script, PYTHON, maxTrials=trials)
        project.run("run", "tuning.yaml")
    assert values(project) == [each.spec.params["x"] for each in project.results().trials]


def test_a_module_that_a_shell_writes_for_each_trial_is_never_frozen(project):
    Path("made.py").write_text("X = -1")
    command = ["sh", "-c", f"echo 'X = $(params.x)' > made.py; {sys.executable} -B train.py"]
    project.write("import made; trial.finish(loss=made.X)", {"command": command}, maxTrials=3)
    project.run("run", "tuning.yaml")
    assert values(project) == [each.spec.params["x"] for each in project.results().trials]


def test_a_module_from_outside_the_folder_counts(project, tmp_path_factory):
    (module := tmp_path_factory.mktemp("src") / "model.py").write_text("SIZE = 1")
    project.write(f"sys.path.append({str(module.parent)!r}); import model; trial.finish(loss=model.SIZE)", PYTHON)
    project.run("run", "tuning.yaml")
    module.write_text("SIZE = 22")
    assert "model.py changed" in " ".join(project.run("run", "tuning.yaml", code=5).split())


def test_settings_made_in_the_callers_modules_reach_the_trials_and_count(project):
    Path("config.py").write_text("SHIFT = 0\nSCALES = {'a': 0}\nargs = None\nclass Model:\n    size = 0")
    Path("helper.py").write_text(
        "import config\nfrom config import SCALES, Model\n"
        "def score(x): return x + config.SHIFT + SCALES['a'] + Model.size + config.args.n"
    )
    program = """
        import argparse, sys, config, helper, rungwise
        config.SHIFT, config.SCALES["a"], config.Model.size = int(sys.argv[1]), 100, 1000
        config.args = argparse.Namespace(n=10000)
        results = rungwise.tune(lambda params: helper.score(params["x"]), {"x": [1]}, trials=1, name="demo", quiet=True)
        assert results.best.value == helper.score(1)
    """
    Path("tune.py").write_text(textwrap.dedent(program))
    errors = [
        subprocess.run([sys.executable, "tune.py", each], capture_output=True, text=True).stderr for each in "112"
    ]
    assert errors[:2] == ["", ""] and "RevisionChanged" in errors[2]


def test_a_module_that_asks_for_its_trial_keeps_what_it_got(project):
    Path("config.py").write_text("import rungwise_trial as trial\nX = trial.params({'x': 0})['x']")
    program = (
        "import config, rungwise; print(rungwise.tune(lambda _: config.X, {'x': [7]}, trials=1, quiet=True).best.value)"
    )
    assert float(subprocess.check_output([sys.executable, "-c", program])) == 7


def test_retry_after_mending_keeps_the_other_results_and_says_so(project):
    space = {"parameters": [{"name": "x", "choice": [1, 0]}], "search": {"algorithm": "grid"}, "maxTrials": None}
    project.write('trial.finish(loss=1 / trial.params()["x"])', PYTHON, **space)
    project.run("run", "tuning.yaml")
    project.write('trial.finish(loss=1 / (trial.params()["x"] or 0.5))', PYTHON, **space)
    project.run("retry")
    assert "earlier results are kept" in project.run("resume")
    assert sorted(values(project)) == [1, 2]


def test_running_a_file_again_keeps_what_commands_changed_unless_the_file_changes_it(project):
    script = 'trial.finish(loss=trial.params()["x"])'
    project.write(script)
    project.run("run", "tuning.yaml")
    project.run("widen", "x", "--max", "4", "--trials", "1")
    project.run("add", "x=3")
    project.write(script, parallelism=2)
    assert "Keeping" in project.run("run", "tuning.yaml")
    spec = project.results().tuning.spec
    assert (spec.parameters[0].float.max, spec.max_trials, spec.parallelism) == (4, 3, 2) and 3 in values(project)
    project.write(script, maxTrials=4)
    project.run("run", "tuning.yaml")
    spec = project.results().tuning.spec
    assert (spec.parameters[0].float.max, spec.max_trials, spec.parallelism) == (4, 4, 1)


def test_a_function_is_the_same_in_another_process_until_its_code_or_its_data_changes(project):
    def tune(lines_before, weights):
        program = f"""
            import dataclasses, rungwise
            @dataclasses.dataclass
            class Settings:
                names = {{"a", "b", "c", "d"}}
            weights = {weights}
            def objective(params):
                return params["x"] * sum(weights) + ("a" in Settings.names and "b" in {{"b", "c", "d"}})
            rungwise.tune(objective, {{"x": [1, 2]}}, trials=2, name="demo", quiet=True)
        """
        Path("tune.py").write_text("# A comment.\n" * lines_before + textwrap.dedent(program))
        return subprocess.run([sys.executable, "tune.py"], capture_output=True, text=True, timeout=120).stderr

    assert tune(0, [1, 2]) == tune(3, [1, 2]) == ""
    assert "RevisionChanged" in tune(3, [1, 3]) and len(project.results().trials) == 2


def test_a_rerun_stops_at_a_setting_that_the_script_never_reads(project):
    project.write('trial.finish(loss=trial.params()["x"])', **ONLY_X)
    project.run("run", "tuning.yaml")
    assert "never reads epochs" in project.run("rerun", "demo/best", "--set", "epochs=100", code=5)


def test_unattended_runs_have_exit_codes_of_their_own(project):
    project.write("trial.finish(loss=1)", maxTrials=2)
    project.run("run", "tuning.yaml", "--name", "flat")
    assert "--strict: flat has a warning" in project.run("run", "tuning.yaml", "--name", "flat", "--strict", code=7)
    project.write('trial.finish(loss=trial.params()["x"])', maxTrials=2, **ONLY_X)
    project.run("run", "tuning.yaml", "--strict", "--fail-if-blocked", "1m")
    assert [each["metadata"]["name"] for each in project.store.tunings()] == ["demo", "flat"]


@pytest.mark.parametrize("change", ["the folder shards/", "the file scores.db", "your shell's $SHIFT"])
def test_inputs_that_no_open_shows_count_and_outputs_do_not(project, monkeypatch, change):
    script = """
        import glob, sqlite3
        sqlite3.connect("log.db").execute(f"create table t{os.getpid()} (x)")
        os.system(f"mkdir -p runs; touch runs/{os.getpid()}")
        tables = sqlite3.connect("scores.db").execute("select count(*) from sqlite_master").fetchone()[0]
        trial.finish(loss=len(glob.glob("shards/*")) + tables + int(os.getenv("SHIFT", 0)) + trial.params()["x"])
        os.path.isdir("runs")
    """
    Path("shards").mkdir()
    sqlite3.connect("scores.db").execute("create table a (x)").connection.close()
    for name in ("demo", "other", "demo"):
        project.write(script, PYTHON, name=name)
        project.run("run", "tuning.yaml")
    if "shards" in change:
        Path("shards/new").touch()
    elif "scores" in change:
        sqlite3.connect("scores.db").execute("create table b (x)").connection.close()
    else:
        monkeypatch.setenv("SHIFT", "1")
    assert f": {change} changed." in " ".join(project.run("run", "tuning.yaml", code=5).split())
