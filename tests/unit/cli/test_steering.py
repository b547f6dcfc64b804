import pytest

from rungwise.local.folder import Folder
from tests.unit.cli.helpers import manifest, save_run


@pytest.fixture
def saved(tmp_path):
    def save(trials=None, failing=(), **spec):
        return save_run(tmp_path / ".rungwise", manifest(**{"maxTrials": 2} | spec), failing=failing, trials=trials)

    return save


@pytest.fixture
def attended(monkeypatch):
    """As on a cluster, or beside a local run: something is there to act on each change."""
    monkeypatch.setattr(Folder, "is_running", lambda self: True)


def test_suspending_an_ended_local_tuning_changes_nothing(rungwise, saved):
    saved()
    assert rungwise("suspend", "--local").out == "demo has succeeded already, so nothing of it runs.\n"
    assert "Best: demo-" in rungwise("watch", "--local").out


def test_suspending_what_no_process_runs_says_so(rungwise, saved):
    saved(trials=1)
    assert rungwise("suspend", "--local").out == "No process runs demo, so there is nothing to free.\n"


def test_suspend_and_resume_say_what_they_changed(rungwise, saved, attended):
    saved(trials=1)
    said = [rungwise(verb, "--local").out.strip() for verb in ("resume", "suspend", "suspend", "resume")]
    assert said == ["demo is not suspended.", "Suspending demo.", "demo is suspended already.", "Resuming demo."]


def test_work_added_to_an_ended_and_suspended_tuning_waits(rungwise, saved, attended):
    saved(failing={1})
    assert "has succeeded already. `extend` or `retry`" in rungwise("resume", "--local").out
    assert "Any retried or added trial now waits" in rungwise("suspend", "--local").out
    for words in (["retry"], ["extend", "--trials", 1]):
        assert "That takes effect with `rungwise resume demo --local`." in rungwise(*words, "--local").out


def test_extend_names_what_still_ends_the_tuning(rungwise, saved):
    saved(failing={0, 1}, failurePolicy={"maxFailedTrials": 1})
    assert "But nothing will start: 2 trials failed" in rungwise("extend", "--trials", 1, "--local").out
    assert "But" not in rungwise("retry", "--local").out


def test_a_trial_from_before_a_repair_cannot_be_retried(rungwise, saved, tmp_path):
    results = saved(failing={0})
    results.manifest["status"]["firstIndex"] = 1
    Folder(tmp_path / ".rungwise", "demo").save(results.manifest)
    assert "ran before the search started over" in rungwise("retry", "demo/0", "--local", code=4).err


def test_a_damaged_edit_is_named(rungwise, saved, tmp_path):
    saved()
    (file := tmp_path / ".rungwise/demo/edits/0.json").write_text("{}")
    assert f"{file} is damaged (kind: Field required)" in rungwise("extend", "--trials", 1, "--local", code=2).err
