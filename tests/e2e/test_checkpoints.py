"""Pausing, promotion and checkpoints.keep, on a real volume. PyTorch's part is in test_pytorch_checkpoints.py."""

from pathlib import PurePosixPath

from tests.e2e.cases import in_order, phases, script, wait_succeeded
from tests.e2e.harness import tuning
from tests.e2e.mesh import sidecars_injected

SAVING = """
    from pathlib import Path

    done = int(Path(trial.restore_from(), "step").read_text()) if trial.restore_from() else 0
    for step in range(done + 1, 4):
        saved = trial.save_checkpoint(step, lambda folder: Path(folder, "step").write_text(str(step)))
        trial.report(step=step, loss=trial.params()["x"] + 1 / step, checkpoint=saved)
"""
PROMOTE = {"maxSteps": 3, "scheduler": {"mode": "promote", "minSteps": 1}}


def test_promotion_resumes_the_best_and_keep_removes_the_losers_files(ns):
    claim = ns.claim()
    checkpoints = {"claimName": claim.name, "keep": 1}
    manifest = tuning("promote", script(SAVING), checkpoints=checkpoints, **PROMOTE, **in_order([0.5, 0.25, 0.75, 0.1]))
    pod = manifest["spec"]["template"]["spec"]
    pod["volumes"] = [{"name": "dataset", "persistentVolumeClaim": {"claimName": claim.name, "readOnly": True}}]
    pod["containers"][0]["volumeMounts"] = [{"name": "dataset", "mountPath": "/dataset"}]
    ns.apply(manifest)
    status = wait_succeeded(ns, "promote")

    trials = ns.trials("promote")
    assert phases(ns, "promote") == ["Pruned", "Succeeded", "Pruned", "Succeeded"]
    assert [trial["status"]["attempts"] for trial in trials] == [1, 2, 1, 1]
    assert status["stepsUsed"] == 1 + 3 + 1 + 3
    assert ["checkpoint" in trial["status"] for trial in trials] == [False, False, False, True]
    (folder,) = claim.folder.glob("*/*")
    assert folder.name == status["best"]["trial"] == trials[3]["metadata"]["name"]
    best = folder / PurePosixPath(status["best"]["checkpoint"]).name / "step"
    assert best.read_text() == "3"

    ns.delete("Tuning", "promote")
    ns.wait(lambda: not ns.trials() and not ns.pods())
    assert best.exists()


def test_keep_removes_files_although_an_injected_sidecar_comes_first_and_never_ends(ns, tmp_path):
    claim = ns.claim()
    checkpoints = {"claimName": claim.name, "keep": 1}
    with sidecars_injected(ns, tmp_path):
        ns.apply(tuning("meshed", script(SAVING), checkpoints=checkpoints, parallelism=2, **in_order([0.25, 0.5])))
        status = wait_succeeded(ns, "meshed", timeout=80)

    assert [trial["status"].get("files") for trial in ns.trials()] == [None, "Removed"]
    assert [folder.name for folder in claim.folder.glob("*/*")] == [status["best"]["trial"]]
    ns.wait(lambda: not ns.pods("meshed"))


def test_a_script_that_never_saves_is_told_so(ns):
    ns.apply(tuning("forgetful", script("for step in (1, 2, 3): trial.report(step=step, loss=1)"), **PROMOTE))
    assert "reported no checkpoint" in ns.wait_finished("forgetful")["status"]["message"]
    assert ns.trials()[0]["status"]["reason"] == "NoCheckpoint"
