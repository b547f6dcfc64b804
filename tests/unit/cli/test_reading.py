import csv
import io
import json
import subprocess
import sys
import time

import pytest
import yaml
from rich.console import Console

from rungwise.api.reasons import TrialPhase
from rungwise.cli import formats
from rungwise.local.folder import Folder
from rungwise.sdk import Results
from rungwise.views import liveview, summary
from rungwise.views.progress import Lines
from tests.unit.cli.helpers import ESCAPES, FORMULA, MARKUP, hostile_manifest, manifest, save_run


@pytest.fixture
def results(tmp_path):
    return save_run(tmp_path / ".rungwise", manifest(), failing={4})


@pytest.fixture
def hostile(tmp_path):
    return save_run(tmp_path / ".rungwise", hostile_manifest(), failing={4})


def drawn(results, width=160, height=40):
    console = Console(file=io.StringIO(), width=width, height=height)
    console.print(liveview.render(results, time.time(), width, height))
    return console.file.getvalue()


def test_help_loads_nothing_heavy():
    script = (
        "import sys; from rungwise.cli.app import run; run(['--help']); run(['run', '-h']); print(list(sys.modules))"
    )
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "Usage:" in loaded
    assert [name for name in ("rungwise.api", "kubernetes", "aiohttp", "numpy") if repr(name) in loaded] == []


def test_trials_are_listed_best_first(rungwise, results):
    rows = [line.split() for line in rungwise("trials", "--local").out.splitlines()[1:]]
    assert len(rows) == 30
    assert rows[0][0] == min(results.trials, key=lambda trial: trial.spec.params["x"]).name
    assert rows[-1][1:3] == ["Failed", "Error"]
    listed = yaml.safe_load(rungwise("--local", "trials", "demo", "--sort", "index", "--top", 2, "-o", "yaml").out)
    assert [item["spec"]["index"] for item in listed["items"]] == [0, 1]
    assert rungwise("list", "--local").out.split()[8:13] == ["demo", "Succeeded", "MaxTrialsReached", "30/30", "1"]


def test_watch_ends_with_the_winner_and_the_training_saved(rungwise, results):
    out = rungwise("watch", "--local").out
    saved = sum(9 - trial.status.step for trial in results.trials if trial.status.phase is TrialPhase.PRUNED)
    assert f"which saved {saved:g} of" in out
    assert f"Best: {results.best.trial}, with loss" in out
    assert f"x = {results.best.params['x']}" in out


def test_explain_gives_the_rank_and_the_cut_off(rungwise, results):
    pruned = next(trial for trial in results.trials if trial.status.phase is TrialPhase.PRUNED)
    rung = pruned.status.rungs[-1]
    out = rungwise("explain", pruned.name, "--local").out
    assert f"ranks {rung.rank} of {rung.of}" in out
    assert f"(cut-off {rung.cutoff:.6g}). Stopped here." in out
    assert rungwise("explain", f"demo/{pruned.index}", "--local").out == out
    assert "The end of its log" in rungwise("explain", "4", "--local").out


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("best dmeo --local", 3, "Did you mean 'demo'?"),
        ("best ../demo --local", 3, "There is no Tuning"),
        ("explain demo/99 --local", 3, "demo has no trial 99"),
        ("logs nobody --local", 3, "There is no trial"),
        ("logs demo --local", 3, "That is a Tuning; write demo/INDEX or demo/best."),
        ("retry dmeo --local", 3, "Did you mean the Tuning 'demo'?"),
        ("stop demo/0 --local", 4, "has ended already"),
        ("retry demo/best --local", 4, "only a failed or cancelled trial"),
        ("extend demo --local", 2, "give --trials"),
        ("extend demo --timeout soon --local", 2, "a duration is written like"),
        ("list --local -n team", 2, "are for a cluster"),
        ("list", 4, "add --local"),
        ("run absent.yaml", 2, "absent.yaml: No such file"),
        ("report --local -f absent/report.html", 2, "No such file"),
        ("install --image operator", 2, "REGISTRY/REPOSITORY:TAG"),
        ("install", 4, "helm is not on PATH"),
    ],
)
def test_exit_codes(rungwise, results, monkeypatch, arguments, code, message):
    monkeypatch.setenv("PATH", "")
    assert message in rungwise(*arguments.split(), code=code).err


def test_a_tuning_without_a_result_exits_1(rungwise, tmp_path):
    save_run(tmp_path / ".rungwise", manifest(maxTrials=2), failing={0, 1})
    watched = rungwise("watch", "--local", code=1)
    assert "None of 2 trials gave a result" in watched.out
    assert watched.err.splitlines() == [
        "See why with `rungwise explain demo/1 --local`.",
        "Fix the cause, and `rungwise run FILE --local` starts again. "
        "If it lay elsewhere, use `rungwise retry demo --local`.",
    ]
    assert "No trial of demo has a value" in rungwise("best", "--local", code=1).err


def test_the_winner_survives_a_shell(rungwise, tmp_path):
    awkward = f"it's $(not) `run` \\ é {ESCAPES}."
    constants = {"model.name": awkward, "layers": [1, "a b"], "path": 1e-05}
    parameters = [{"name": "x", "float": {"min": 0, "max": 1}, "hidden": True}]
    parameters += [{"name": name, "value": value} for name, value in constants.items()]
    best = save_run(tmp_path / ".rungwise", manifest(parameters=parameters, maxTrials=2)).best

    def printed(script):
        return subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=True).stdout.split("\0")[
            :-1
        ]

    arguments = rungwise("best", "--local", "-o", "args").out
    assert printed(f"printf '%s\\0' {arguments}") == [f"--model.name={awkward}", '--layers=[1,"a b"]', "--path=1.0e-05"]
    assert printed("printf '%s\\0' " + rungwise("best", "--local", "-o", "overrides").out)[1] == "layers=[1,'a b']"
    exports = rungwise("best", "--local", "-o", "env").out
    name, params = printed(f'{exports} printf "%s\\0" "$PARAM_MODEL_NAME" "$RUNGWISE_PARAMS"')
    assert (name, json.loads(params)) == (awkward, best.params)


def test_hostile_names_stay_text_in_the_terminal(rungwise, hostile):
    outputs = [rungwise(*words.split(), "--local").out for words in ("list", "trials", "best", "watch", "explain 4")]
    outputs += [rungwise("explain", index, "--local").out for index in range(8)]
    lines = []
    plain = Lines(lines.append)
    plain.update(Results(hostile.manifest, []), 0)
    plain.update(hostile, 1)
    assert len(lines) == 30
    for output in [*outputs, drawn(hostile, width=300)]:
        assert output.replace("\n", "").isprintable()
    assert "[bold red]" in drawn(hostile, width=300)
    assert r"\x1b]0;title" in outputs[1]
    shown = b"".join(formats.log_for_terminal([b"\x1b[31mred\x1b[0m\r\xc3", b"\xa9\x1b]0;title\x07"]))
    assert shown.decode() == "\x1b[31mred\x1b[0m\ré\\x1b]0;title\\x07"


def test_exports_keep_numbers_and_defuse_formulas(rungwise, hostile, tmp_path):
    rows = list(csv.DictReader(io.StringIO(rungwise("export", "--local").out)))
    assert {row["params.text"] for row in rows} == {MARKUP, f"'{FORMULA}", r"\x1b]0;title\x07\x1b[2J\u202e\n"}
    assert rows[0][f"metrics.{FORMULA}"] == "-1.5"
    assert [float(row["params.x"]) for row in rows] == [trial.spec.params["x"] for trial in hostile.trials]
    rungwise("export", "--local", "-f", "out.json")
    exported = json.loads((tmp_path / "out.json").read_text())
    assert {row["params.text"] for row in exported} == {MARKUP, FORMULA, ESCAPES}
    assert [step for step, _ in exported[0]["curve"]] == list(range(1, 10))


@pytest.mark.parametrize(("width", "height"), [(40, 14), (80, 24), (200, 60)])
def test_the_live_view_fits_the_terminal(results, width, height):
    lines = drawn(results, width, height).splitlines()
    assert len(lines) < height
    assert max(map(len, lines)) <= width
    assert "30/30" in lines[1]
    assert lines[4].split()[0] == str(results.trial("best").index)
    assert "Rung at step 1: 29 reached" in lines[-3]
    assert lines[-1].startswith("Warning: 1 of 30 trials failed")


def test_time_left_follows_the_pace_and_a_blocker_shows(tmp_path):
    results = save_run(tmp_path, manifest(), trials=10)
    since = results.tuning.status.active_since
    results.unattended_since = None
    assert summary.time_left(results, since + 100) == pytest.approx(200)
    results.tuning.status.reason, results.tuning.status.message = "NoGPU", "Waiting for a GPU."
    assert "Waiting for a GPU." in drawn(results)


@pytest.mark.parametrize("trials", [0, 1, 12])
@pytest.mark.parametrize("size", [0, 1, -1.7e308, 5e-324, float("nan")])
def test_any_values_can_be_drawn(tmp_path, trials, size):
    results = save_run(tmp_path, manifest(), lambda params, step: size * (1 if step % 2 else -1), trials=trials)
    assert "demo" in drawn(results)


def test_a_tuning_without_a_result_claims_no_savings(rungwise, tmp_path):
    save_run(tmp_path / ".rungwise", manifest(maxTrials=2), lambda params, step: float("nan"))
    watched = rungwise("watch", "--local", code=1)
    assert watched.out.splitlines()[-1].startswith("None of 2 trials gave a result. In 2 the objective was NaN")
    assert watched.err == ""


def test_no_time_is_estimated_once_every_trial_has_ended(results):
    results.tuning.metadata.generation += 1
    assert summary.time_left(results, time.time()) is None


def test_suggested_commands_reach_the_same_folder(rungwise, tmp_path):
    save_run(tmp_path / "my runs", manifest(), trials=2)
    assert "`rungwise resume --dir 'my runs' demo`" in rungwise("watch", "--dir", "my runs", code=4).err
    assert "`rungwise resume demo --dir 'my runs'`" in rungwise("extend", "--trials", 1, "--dir", "my runs").out


@pytest.mark.parametrize(
    ("command", "argument"),
    [("init", "[FILE]"), ("trials", "[TUNING]"), ("retry", "[TUNING|TRIAL]"), ("install", "[HELM OPTIONS]...")],
)
def test_usage_brackets_an_optional_argument_once(rungwise, command, argument):
    assert rungwise(command, "-h").out.splitlines()[0] == f"Usage: rungwise {command} [OPTIONS] {argument}"


def test_diverged_trials_are_not_put_down_to_the_scheduler(tmp_path):
    values = iter([*[1.0] * 9, float("nan"), 2.0])
    results = save_run(tmp_path, manifest(maxTrials=3), lambda params, step: next(values))
    saved = "which saved 16 of 27 steps (59%) and about 16s of GPU time (59%)."
    assert summary.savings(results) == f"ASHA stopped 1 of 3 trials early and 1 diverged, {saved}"


def test_trials_from_before_a_repair_do_not_count(rungwise, tmp_path):
    values = iter([*[1.0] * 9, 2.0, *[0.5] * 9, 3.0])
    results = save_run(tmp_path / ".rungwise", manifest(maxTrials=4), lambda params, step: next(values))
    results.manifest["status"]["firstIndex"] = 2
    Folder(tmp_path / ".rungwise", "demo").save(results.manifest)
    out = rungwise("watch", "--local").out
    assert "): 1 succeeded, 1 pruned." in out
    assert "ASHA stopped 1 of 2 trials early, which saved 8 of 18 steps" in out
    assert "It ran before the search started over" in rungwise("explain", "1", "--local").out


def test_a_script_that_ends_before_the_first_rung_is_pointed_out(rungwise, tmp_path, results):
    assert "first rung" not in rungwise("watch", "--local").out
    save_run(tmp_path / ".rungwise", manifest("short", maxSteps=900, maxTrials=2))
    assert "No trial got beyond step 9, and the first rung is at 100," in rungwise("watch", "short", "--local").out


def test_failures_of_an_earlier_template_are_called_so(tmp_path):
    results = save_run(tmp_path, manifest(maxTrials=2), failing={0, 1})
    results.manifest["spec"]["template"]["spec"]["containers"][0]["resources"] = {"limits": {"memory": "9Gi"}}
    assert summary.next_steps(Results(results.manifest, results.trials), "") == [
        "The failed trials ran before the template changed. Run them again with `rungwise retry demo`."
    ]


@pytest.mark.parametrize("pattern", ["tuning.json", "trials/*-0.json"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda stored: "",
        lambda stored: "null",
        lambda stored: "[]",
        lambda stored: "{}",
        lambda stored: json.dumps(stored | {"spec": {}}),
        lambda stored: json.dumps(stored | {"kind": None}),
        lambda stored: json.dumps(stored | {"status": {"phase": "Other"}}),
        lambda stored: json.dumps(stored | {"metadata": {"name": "demo"}}),
    ],
    ids=["empty", "null", "list", "object", "spec", "kind", "status", "metadata"],
)
def test_a_damaged_file_is_named(rungwise, tmp_path, pattern, damage):
    save_run(tmp_path / ".rungwise", manifest(maxTrials=1))
    (file,) = (tmp_path / ".rungwise/demo").glob(pattern)
    file.write_text(damage(json.loads(file.read_text())))
    for command in ("trials", "resume"):
        assert f"Error: {file} is damaged (" in rungwise(command, "demo", "--local", code=2).err
