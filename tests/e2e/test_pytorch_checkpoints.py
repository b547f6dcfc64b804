"""The real trainer on a real volume. What it did is read from a journal of its own, not from the operator."""

import json

import pytest

from tests.e2e.examples import example

# train.py as it is, with each epoch's weights and hyperparameters noted beside the checkpoints.
WITNESS = """
import hashlib, json, os, sys, time
sys.path.insert(0, "trainer-image")
import train

train_epoch = train.train_epoch

def digest(model):
    return hashlib.sha256(b"".join(weights.detach().numpy().tobytes() for weights in model.parameters())).hexdigest()

def witnessed(model, optimizer, images, labels, params, epoch):
    entry = {"trial": train.trial.name(), "epoch": epoch, "before": digest(model)}
    loss = train_epoch(model, optimizer, images, labels, params, epoch)
    entry.update(after=digest(model), weight_decay=optimizer.param_groups[0]["weight_decay"])
    with open(os.environ["RUNGWISE_CHECKPOINT_DIR"] + "/journal", "a") as journal:
        print(json.dumps(entry), file=journal)
    if epoch == params.get("stop_in_epoch") and not train.trial.restore_from():
        time.sleep(600)
    return loss

train.train_epoch = witnessed
train.main()
"""
SMALL = {"epochs": 4, "epoch_size": 512, "validation_size": 500}
# The first learns far faster than the others, so the ranking is known.
RATES = [{"lr": rate, "dropout": 0, "width": 128} for rate in (0.005, 0.0001, 0.00011)]


def witnessed(ns, name, claim, *, constants=None, **changes):
    changes = {"maxSteps": 4, "gpus": {"count": 0}, "checkpoints": {"claimName": claim.name}, **changes}
    manifest = example(name, constants=SMALL | (constants or {}), **changes)
    ns.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"witness.py": WITNESS}})
    pod = manifest["spec"]["template"]["spec"]
    pod["volumes"] = [{"name": "witness", "configMap": {"name": name}}]
    pod["containers"][0]["volumeMounts"] = [{"name": "witness", "mountPath": "/witness"}]
    pod["containers"][0]["command"] = ["python", "/witness/witness.py"]
    return manifest


def journal(claim, trial):
    lines = [line for path in claim.folder.rglob("journal") for line in path.read_text().split("\n")[:-1]]
    return [entry for entry in map(json.loads, lines) if entry["trial"] == trial["metadata"]["name"]]


def assert_unbroken(entries):
    """Each epoch began with the very weights that the one before it ended with."""
    ends = {entry["epoch"]: entry["after"] for entry in entries}
    assert list(ends) == list(range(entries[0]["epoch"], entries[-1]["epoch"] + 1))
    assert all(entry["before"] == ends.get(entry["epoch"] - 1, entries[0]["before"]) for entry in entries)


def assert_clones_start_from_their_parents(ns, claim):
    trials = {trial["metadata"]["name"]: trial for trial in ns.trials("pbt")}
    clones = [trial for trial in trials.values() if "parent" in trial["spec"]]
    assert clones
    for clone in clones:
        origin, entries = clone["spec"]["parent"], journal(claim, clone)
        parent = trials[origin["trial"]]
        inherited = next(entry for entry in journal(claim, parent) if entry["epoch"] == origin["step"])
        assert (entries[0]["epoch"], entries[0]["before"]) == (origin["step"] + 1, inherited["after"])
        assert entries[0]["weight_decay"] == clone["spec"]["params"]["weight_decay"]
        assert clone["spec"]["params"] != parent["spec"]["params"]
        assert clone["spec"]["params"]["width"] == parent["spec"]["params"]["width"]


def test_an_evicted_trial_ends_with_the_same_weights_as_an_undisturbed_one(ns):
    claim = ns.claim()
    constants = {"lr": 0.01, "width": 32, "dropout": 0.3}
    changes = {"scheduler": {"algorithm": "none"}, "maxTrials": 2, "initialPoints": [{"stop_in_epoch": 3}]}
    manifest = witnessed(ns, "promote", claim, constants=constants, **changes)
    manifest["spec"]["parameters"].append({"name": "stop_in_epoch", "choice": [3, 0]})
    ns.apply(manifest)

    ns.wait(lambda: len(journal(claim, ns.trials()[0])) == 3, 120)
    name = ns.trials()[0]["status"]["attempt"]["pod"]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    path = f"/api/v1/namespaces/{ns.name}/pods/{name}/eviction"
    ns.cluster.kubectl("create", "--raw", path, "-f", "-", input=json.dumps(eviction))

    best = ns.wait_finished("promote")["status"]["best"]
    evicted, undisturbed = ns.trials()
    assert [trial["status"]["attempts"] for trial in (evicted, undisturbed)] == [2, 1]
    assert [entry["epoch"] for entry in journal(claim, evicted)] == [1, 2, 3, 3, 4]
    assert journal(claim, evicted)[-1]["after"] == journal(claim, undisturbed)[-1]["after"]
    assert evicted["status"]["curve"] == undisturbed["status"]["curve"]
    assert "/step-4-" in best["checkpoint"]


@pytest.mark.exclusive
@pytest.mark.slow
def test_promotion_and_pbt_complete_through_a_kill_of_the_operator(cluster, ns):
    claim = ns.claim()
    promotion = {"mode": "promote", "minSteps": 2}
    population = {"algorithm": "pbt", "minSteps": 2, "population": 2}
    ns.apply(witnessed(ns, "promote", claim, scheduler=promotion, maxTrials=3, parallelism=1, initialPoints=RATES))
    ns.apply(witnessed(ns, "pbt", claim, scheduler=population, maxTrials=3, parallelism=1, initialPoints=RATES[:2]))

    ns.wait(lambda: all(ns.trials(name)[0]["status"]["phase"] == "Paused" for name in ("promote", "pbt")), 120)
    cluster.kill_operator()
    assert [ns.wait_finished(name, 200)["status"]["phase"] for name in ("promote", "pbt")] == ["Succeeded"] * 2

    outcomes = [(trial["status"]["phase"], trial["status"]["step"]) for trial in ns.trials("promote")]
    assert outcomes == [("Succeeded", 4), ("Pruned", 2), ("Pruned", 2)]
    assert ns.trials("promote")[0]["status"]["attempts"] == 2
    assert [trial["status"]["phase"] for trial in ns.trials("pbt")] == ["Succeeded", "Pruned", "Succeeded"]
    assert_clones_start_from_their_parents(ns, claim)
    for trial in ns.trials():
        entries = journal(claim, trial)
        assert_unbroken(entries)
        assert len(entries) == len({entry["epoch"] for entry in entries}), "an epoch was trained twice"


@pytest.mark.slow
def test_pbt_in_one_reused_pod(ns):
    claim = ns.claim()
    scheduler = {"algorithm": "pbt", "minSteps": 1, "population": 4}
    reuse = example("pod-reuse")["spec"]["podReuse"]
    ns.apply(witnessed(ns, "pbt", claim, scheduler=scheduler, maxTrials=7, parallelism=1, podReuse=reuse))
    counts = ns.wait_finished("pbt", 200)["status"]["trials"]
    assert (counts["succeeded"], counts["pruned"]) == (4, 3)
    assert len({trial["status"]["attempt"]["pod"] for trial in ns.trials()}) == 1
    assert_clones_start_from_their_parents(ns, claim)
    for trial in ns.trials():
        assert_unbroken(journal(claim, trial))
