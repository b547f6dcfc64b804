"""Who may write to the checkpoint volume, and whose files stay as they are."""

import pytest
import yaml

from tests.e2e.cases import in_order, script, wait_blocked, wait_succeeded
from tests.e2e.harness import ROOT, tuning
from tests.e2e.policy import pods_must
from tests.e2e.test_checkpoints import SAVING

STRANGER = {"securityContext": {"runAsUser": 1000710000, "runAsGroup": 0}}


def with_dataset(claim, **pod):
    volume = {"name": "dataset", "persistentVolumeClaim": {"claimName": claim.name}}
    return {"main": {"volumeMounts": [{"name": "dataset", "mountPath": "/data"}]}, "pod": {"volumes": [volume], **pod}}


def ownership(folder):
    return {path: (path.stat().st_uid, path.stat().st_gid, path.stat().st_mode) for path in (folder, *folder.iterdir())}


def dataset_in(ns):
    dataset = ns.claim("dataset")
    (dataset.folder / "images").write_text("pixels")
    return dataset, ownership(dataset.folder)


@pytest.mark.parametrize("reuse", [None, {}], ids=["own-pod", "podReuse"])
def test_checkpoints_work_on_a_new_disk_and_other_volumes_keep_their_owner(ns, reuse):
    dataset, before = dataset_in(ns)
    options = {"checkpoints": {"claimName": ns.claim().name}, "podReuse": reuse, "maxTrials": 2, "parallelism": 2}
    ns.apply(tuning("owner", script(SAVING), **with_dataset(dataset), **options))

    assert wait_succeeded(ns, "owner")["trials"]["succeeded"] == 2
    assert ownership(dataset.folder) == before
    ns.wait(lambda: not ns.pods())


@pytest.mark.parametrize("has_dataset", [False, True])
def test_an_arbitrary_uid_saves_and_cleans_up_under_policies_on_groups_and_labels(ns, has_dataset):
    claim = ns.claim(mode=0o777)
    mounts = with_dataset(dataset_in(ns)[0], **STRANGER) if has_dataset else {"pod": STRANGER}
    checkpoints = {"claimName": claim.name, "keep": 1}
    manifest = tuning("policy", script(SAVING), checkpoints=checkpoints, **mounts, **in_order([0.5, 0.1]))
    manifest["spec"]["template"]["metadata"] = {"labels": {"team": "a"}, "annotations": {"cost-centre": "7"}}
    rule = (
        "!has(object.spec.securityContext.fsGroup) && !has(object.spec.securityContext.supplementalGroups)"
        " && 'team' in object.metadata.labels && 'cost-centre' in object.metadata.annotations"
    )
    with pods_must(ns, rule, "not on this platform"):
        ns.apply(manifest)
        status = wait_succeeded(ns, "policy")

    assert (status["trials"]["succeeded"], status["warnings"]) == (2, [])
    assert [folder.name for folder in claim.folder.glob("*/*")] == [status["best"]["trial"]]


def test_set_group_false_leaves_the_checkpoint_volume_alone(ns):
    claim = ns.claim(mode=0o777)
    before = ownership(claim.folder)[claim.folder]
    ns.apply(tuning("alone", script(SAVING), checkpoints={"claimName": claim.name, "setGroup": False}))
    wait_succeeded(ns, "alone")
    assert ownership(claim.folder)[claim.folder] == before


def test_a_claim_that_is_not_provisioned_is_a_named_wait(ns):
    claim = yaml.safe_load((ROOT / "examples/checkpoints-claim.yaml").read_text())
    claim["spec"]["storageClassName"] = "absent"
    ns.apply(claim)
    ns.apply(tuning("unbound", "", checkpoints={"claimName": "checkpoints"}))
    assert wait_blocked(ns, "unbound", "ClaimPending")["message"].startswith(
        "Waiting for a volume for the claim checkpoints. If"
    )
