"""What a released version stored or offered keeps working. Add fixtures for a new release; never edit old ones."""

import json
import shutil
from pathlib import Path

import pytest

from rungwise.api.report import Report
from rungwise.api.trial import Trial
from rungwise.lifecycle.state import TuningState
from rungwise.lifecycle.status import summarize
from rungwise.lifecycle.verdicts import apply_reports
from rungwise.sdk import Local
from rungwise.validation.checks import check_spec
from rungwise.validation.stored import read_tuning
from tests.interface import ROOT, interface

FIXTURES = ROOT / "tests/fixtures"
STORED = sorted(FIXTURES.glob("*/*.json"))


def open_stored(path):
    tuning, *trials = json.loads(path.read_text())["items"]
    opened, problem = read_tuning(tuning)
    assert problem is None
    return TuningState(opened, map(Trial.model_validate, trials)), tuning, trials


def holds(opened, stored):
    """Whether all that was stored is still there. Later versions may add to it."""
    if isinstance(stored, dict):
        return all(key in opened and holds(opened[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(opened) == len(stored) and all(map(holds, opened, stored))
    return opened == stored


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.stem)
def test_stored_objects_open_whole_and_mean_the_same(path):
    state, tuning, trials = open_stored(path)
    check_spec(state.spec)
    for opened, stored in zip([state.tuning, *state.trials.values()], [tuning, *trials], strict=True):
        assert holds(opened.to_dict(), {part: stored[part] for part in ("spec", "status")})
    assert state.problem is None
    assert state.trials[max(state.trials)].status.template_hash == state.hashes.template
    summary = summarize(state, state.stored.started_at).to_dict()
    same = ("phase", "reason", "trials", "rungs", "best", "searchHash", "nextIndex", "stepsSaved")
    assert holds(summary, {key: tuning["status"][key] for key in same})


def test_a_stored_running_trial_is_judged_against_the_stored_rungs():
    state, _, _ = open_stored(FIXTURES / "v1alpha1/asha-running.json")
    (running,) = state.slots.active
    applied = apply_reports(state, state.trials[running], [Report(3, {"loss": 99.0})], 0)
    assert (applied.verdict.action, applied.status.rungs[-1].of) == ("stop", 2)


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*/interface.txt")), ids=lambda path: path.parent.name)
def test_no_public_name_has_gone(path):
    assert set(path.read_text().splitlines()) - interface() == set()


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*/local")), ids=lambda path: path.parent.name)
def test_a_local_folder_opens_whole_and_can_be_extended(path, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(path, tmp_path / "project"))
    Path("train.py").write_text("import rungwise_trial as trial\ntrial.report(step=9, loss=0.01)")
    with Local(".") as store:
        before = store.results("demo")
        for trial in before.trials:
            assert holds(
                trial.to_dict()["status"], json.loads(Path(f"demo/trials/{trial.name}.json").read_text())["status"]
            )
        assert (before.succeeded, before.best.params, before.missing_reports()) == (True, {"x": 0.1}, {})
        assert len(before.curves(before.trial("best"))["loss"]) == 9
        assert b"".join(store.log("demo", before.trial("best"))) == b"training with 0.1\n"

        after = store.run(before.manifest | {"spec": before.manifest["spec"] | {"maxTrials": 4}}, on_change="keep")
    assert (after.trials[:3], after.best.value) == (before.trials, 0.01)
