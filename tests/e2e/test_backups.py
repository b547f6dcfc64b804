"""Moving a Tuning with its Trials."""

import json
import shutil
import sys

import yaml

from rungwise.sdk import Cluster
from tests.e2e.cases import in_order, script, wait_blocked, wait_succeeded
from tests.e2e.harness import SYSTEM, run, tuning

QUICK = script("for step in (1, 3): trial.report(step=step, loss=trial.params()['x'])")
RESUMING = """
    from pathlib import Path

    done = int(Path(trial.restore_from(), "step").read_text()) if trial.restore_from() else 0
    saved = trial.save_checkpoint(done + 1, lambda folder: Path(folder, "step").write_text(str(done + 1)))
    trial.report(step=done + 1, loss=1, checkpoint=saved)
    time.sleep(0 if done else 600)
"""


def rungwise(ns, *words, **options):
    return run(sys.executable, "-m", "rungwise.cli", *words, env=ns.cluster.env, **options)


def finished_search(ns):
    ns.apply(tuning("search", QUICK, maxSteps=3, **in_order([0.3, 0.5, 0.1])))
    return wait_succeeded(ns, "search")


def results(ns):
    status = ns.tuning("search")["status"]
    kept = {key: status[key] for key in ("phase", "reason", "best", "trials", "rungs", "stepsUsed", "nextIndex")}
    return kept, [(trial["metadata"]["name"], trial["spec"], trial["status"]) for trial in ns.trials()]


def as_saved(obj):
    metadata = {key: obj["metadata"][key] for key in ("name", "labels", "uid") if key in obj["metadata"]}
    return obj | {"metadata": {key: value for key, value in metadata.items() if key != "uid"}}


def test_a_finished_tuning_goes_to_a_folder_and_on_to_another_namespace_and_can_be_extended(new_namespace, tmp_path):
    old, new = new_namespace(), new_namespace()
    finished_search(old)
    rungwise(old, "backup", "-n", old.name, "-o", tmp_path / "first.json")
    rungwise(old, "restore", tmp_path / "first.json", "--dir", tmp_path / "results")
    assert old.trials()[2]["metadata"]["name"] in rungwise(old, "best", "--dir", tmp_path / "results").stdout
    saved = rungwise(old, "backup", "--dir", tmp_path / "results").stdout
    rungwise(new, "restore", "-", "-n", new.name, input=saved)

    assert results(new) == results(old)
    assert new.pods() == []
    assert "already" in rungwise(new, "restore", "-", "-n", new.name, input=saved, check=False).stderr
    assert "x" in rungwise(new, "explain", new.trials()[1]["metadata"]["name"], "-n", new.name).stdout
    rungwise(new, "extend", "--trials", 1, "-n", new.name)
    wait_succeeded(new, "search")
    assert [trial["status"]["attempts"] for trial in new.trials()] == [1, 1, 1, 1]
    new.delete("Tuning", "search")
    new.wait(lambda: not new.trials())


def test_a_suspended_tuning_goes_on_from_its_checkpoints_with_the_rights_of_the_restore_role(new_namespace, tmp_path):
    old, new = new_namespace(), new_namespace()
    volumes = old.claim(), new.claim()
    old.apply(tuning("search", script(RESUMING), maxSteps=2, checkpoints={"claimName": "data"}))
    old.wait(lambda: old.trials()[0]["status"]["checkpoint"])
    assert "suspend it" in rungwise(old, "backup", "-n", old.name, check=False).stderr
    rungwise(old, "suspend", "-n", old.name)
    old.wait(lambda: old.tuning("search")["status"]["phase"] == "Suspended")

    for role in "edit", f"rungwise:{SYSTEM}:restore":
        new.kubectl("create", "rolebinding", role, f"--clusterrole={role}", f"--serviceaccount={new.name}:default")
    settings = yaml.safe_load(new.cluster.kubeconfig.read_text())
    settings["users"][0]["user"] = {"token": new.kubectl("create", "token", "default").stdout.strip()}
    (tmp_path / "config").write_text(json.dumps(settings))
    with (
        Cluster(old.name, kubeconfig=old.cluster.kubeconfig) as source,
        Cluster(new.name, None, tmp_path / "config") as to,
    ):
        to.restore(source.backup("search"))
        (folder,) = volumes[0].folder.iterdir()
        shutil.copytree(folder, volumes[1].folder / folder.name)
        to.resume("search")
    wait_succeeded(new, "search")
    status = new.trials()[0]["status"]
    assert (status["attempt"]["restoreStep"], status["step"], status["stepsUsed"]) == (1, 2, 2)


def test_a_tuning_saved_with_kubectl_waits_for_its_trials_and_adopts_them(new_namespace):
    old, new = new_namespace(), new_namespace()
    finished_search(old)
    new.kubectl("apply", "-f", "-", input=json.dumps(as_saved(old.tuning("search"))))
    assert "with 3 Trials, and 0 are here" in wait_blocked(new, "search", "RestoreIncomplete")["message"]
    trials = [
        as_saved(trial) | {"apiVersion": "rungwise.dev/v1alpha1", "kind": "TuningTrial"} for trial in old.trials()
    ]
    new.kubectl("apply", "-f", "-", input=json.dumps({"apiVersion": "v1", "kind": "List", "items": trials}))
    wait_succeeded(new, "search")
    assert results(new) == results(old)


def test_a_saved_tuning_whose_status_the_api_server_drops_does_not_train_again(new_namespace):
    old, new = new_namespace(), new_namespace()
    finished_search(old)
    old.wait(lambda: old.tuning("search")["metadata"].get("annotations", {}).get("rungwise.dev/has-results"))
    saved = old.tuning("search")
    saved["metadata"] = {key: saved["metadata"][key] for key in ("name", "annotations")}
    new.kubectl("create", "-f", "-", input=json.dumps(saved))
    assert "none of its Trials is here" in wait_blocked(new, "search", "RestoreIncomplete")["message"]
    assert new.trials() == []


def test_orphans_are_adopted_and_a_tuning_deleted_on_purpose_starts_over(ns):
    finished_search(ns)
    before = results(ns)
    ns.kubectl("delete", "tuning", "search", "--cascade=orphan")
    finished_search(ns)
    assert results(ns) == before

    ns.delete("Tuning", "search")
    assert finished_search(ns)["best"]["trial"] != before[0]["best"]["trial"]


def test_imported_results_run_no_pod_and_teach_a_new_search(ns, tmp_path):
    (file := tmp_path / "old.csv").write_text("x,loss\n" + "".join(f"{at / 10},{-at}\n" for at in range(11)))
    rungwise(ns, "import", "results", file, "--metric", "loss", "--mode", "min", "-n", ns.name)
    ns.apply(
        tuning("new", QUICK, maxSteps=3, maxTrials=1, search={"algorithm": "auto"}, warmStart={"tunings": ["old"]})
    )
    status = wait_succeeded(ns, "new")
    assert status["warmStart"][0]["results"] == 11 and status["best"]["trial"].startswith("new-")
    old = ns.tuning("old")["status"]
    assert (old["phase"], old["best"]["value"], old["trials"]["succeeded"]) == ("Succeeded", -10, 11)
    assert {each["status"]["attempts"] for each in ns.trials("old")} == {1}
