"""A wrong manifest is refused, or fails with the field's name, and starts nothing."""

import json

import pytest

from tests.e2e.cases import script, wait_blocked, wait_succeeded
from tests.e2e.harness import ApiError, condition, tuning
from tests.e2e.held import HELD_SCRIPT, held_pods, release
from tests.unit.test_compatibility import STORED


def one(**parameter):
    return {"parameters": [{"name": "x", **parameter}]}


REFUSED = {
    "spec.objective.mode": {"objective": {"metric": "loss", "mode": "minimize"}},
    "spec.maxTrials": {"maxTrials": None},
    "spec.parallelism": {"parallelism": 0},
    "spec.paralelism": {"paralelism": 2},
    "spec.timeout": {"timeout": "10 minutes"},
    "spec.parameters[0].float.min": one(float={"min": "small", "max": 1}),
    "spec.parameters[0]": one(float={"min": 0, "max": 1}, value=3),
}
INVALID = {
    "spec.parameters[0].float": one(float={"min": 0, "max": 1, "log": True}),
    "spec.parameters[0].int.min": one(int={"min": 0.5, "max": 3}),
    "spec.parameters[0].expression": one(expression="y + 1"),
    "spec.constraints": {"constraints": ["x > 2"]},
    "spec.maxSteps": {"scheduler": {"algorithm": "asha"}},
    "spec.container": {"container": "mian"},
    "spec.podReuse": {"podReuse": {}, "main": {"command": ["torchrun", "train.py"]}},
    "spec.metrics.pattern": {"metrics": {"source": "stdout", "pattern": "("}},
    "spec.template.spec.containers[0].args[0]": {"args": ["$(params.y)"]},
    "spec.template.spec.containers[0].args[1]": {"args": ["--epochs", 3]},
    "spec.template.spec.containers[0].imagee": {"main": {"imagee": "x"}},
    "spec.template.spec.containers[0].image": {"main": {"image": None}},
    "spec.template.spec": {"template": {}},
}


def test_the_schema_refuses_what_it_can(ns):
    for field, spec in REFUSED.items():
        with pytest.raises(ApiError) as refusal:
            ns.apply(tuning("wrong", "", **spec))
        assert field in refusal.value.message


def test_the_rest_is_invalid_spec_until_it_is_corrected(ns):
    for number, spec in enumerate(INVALID.values()):
        ns.apply(tuning(f"wrong-{number}", "", **spec))
    for number, field in enumerate(INVALID):
        failed = condition(ns.wait_finished(f"wrong-{number}"), "Failed")
        assert (failed["status"], failed["reason"]) == ("True", "InvalidSpec")
        assert failed["message"].startswith(field), failed["message"]
    assert not ns.pods()
    assert not ns.trials()

    ns.apply(tuning("wrong-0", script("trial.report(loss=1)")))
    wait_succeeded(ns, "wrong-0")


def test_results_lock_the_search_and_an_invalid_edit_blocks_only_new_pods(ns):
    ns.apply(tuning("edits", HELD_SCRIPT, maxTrials=2))
    (pod,) = held_pods(ns, "edits", 1)
    ns.wait(lambda: ns.tuning("edits")["status"]["specLocked"])
    for field, spec in [("objective", {"objective": {"mode": "max"}}), ("parameters", one(int={"min": 0, "max": 2}))]:
        with pytest.raises(ApiError, match=f"spec.{field}.*cannot change once results are stored.*warmStart"):
            ns.patch("Tuning", "edits", {"spec": spec})
    with pytest.raises(ApiError, match="only stop and retry"):
        ns.patch("TuningTrial", ns.trials()[0]["metadata"]["name"], {"spec": {"params": {"x": 7}}})

    ns.patch("Tuning", "edits", {"spec": {"constraints": ["y < 1"]}})
    wait_blocked(ns, "edits", "InvalidSpec")
    release(ns, pod)
    assert ns.wait_finished("edits")["status"]["reason"] == "InvalidSpec"
    assert [trial["status"]["value"] for trial in ns.trials()] == [0.25]

    ns.patch("Tuning", "edits", {"spec": {"constraints": None}})
    release(ns, *held_pods(ns, "edits", 1))
    assert wait_succeeded(ns, "edits")["trials"]["succeeded"] == 2


def test_kubectl_explains_the_fields(cluster):
    assert "Default: 3." in " ".join(cluster.kubectl("explain", "tuning.spec.scheduler.reductionFactor").stdout.split())


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.stem)
def test_todays_crds_take_what_earlier_releases_stored(ns, path):
    """As dry runs on objects that the operator leaves alone: a suspended Tuning, and a Trial that nothing owns."""
    for stored in json.loads(path.read_text())["items"]:
        kind, name = stored["kind"], stored["metadata"]["name"]
        paused = {"suspend": True} if kind == "Tuning" else {}
        created = ns.apply(stored | {"metadata": {"name": name}, "spec": stored["spec"] | paused})
        assert created["spec"] == stored["spec"] | paused
        replace = [{"op": "add", "path": "/status", "value": stored["status"]}]
        address = ns.api.path(kind, ns.name, f"{name}/status")
        written = ns.api.request("PATCH", address, replace, "application/json-patch+json", dryRun="All")
        assert written["status"] == stored["status"]
