"""A Tuning's claim, and the short-lived pod through which the user reaches its files, with the user's own rights."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from rungwise.api import GROUP, TUNING_LABEL
from rungwise.api.base import Manifest
from rungwise.api.reasons import CAPACITY_BLOCKERS, Reason
from rungwise.api.spec import Checkpoints
from rungwise.api.tuning import Tuning
from rungwise.files.channel import AGENT, Channel
from rungwise.files.trees import FOLDER, Notify, Tree
from rungwise.lifecycle import names
from rungwise.pods import blockers, build, template, volume_group, volume_pods
from rungwise.pods.placeholders import escape
from rungwise.pods.status import view_pod
from rungwise.sdk.errors import Refused
from rungwise.sdk.manifests import OWN_CLAIMS

if TYPE_CHECKING:
    from rungwise.sdk.connection import Connection

ROOT = "/rungwise-volume"
_CONTAINER = "files"
_LABEL = f"{GROUP}/files"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_ROOM_FOR_RESULTS = 20 << 30
_START_SECONDS, _QUIET_SECONDS = 1800, 5
# It ends by itself, should the command be killed.
_WAIT_WHILE_USED = """
import os, time
used = time.time()
while time.time() < used + 60:
    time.sleep(1)
    used = time.time() if sum(name.isdigit() for name in os.listdir("/proc")) > 1 else used
"""


class _CannotProvision(Refused):
    pass


class Volume:
    def __init__(self, api: "Connection", path: Callable[..., str], claim: str, notify: Notify) -> None:
        self._api, self._path, self.claim, self._notify = api, path, claim, notify

    def read(self) -> Manifest | None:
        """Returns None if there is no such claim, and an empty manifest if the user may not see it."""
        try:
            return self._api.get(self._path("persistentvolumeclaims", self.claim))
        except Refused as error:
            if error.code != 403:
                raise
            return {}

    @property
    def is_ours(self) -> bool:
        return _LABEL in (((self.read() or {}).get("metadata") or {}).get("labels") or ())

    def prepare(self, manifest: Manifest, tuning: Tuning, trees: list[Tree], is_named: bool) -> None:
        """A claim that only the manifest names may come later, as with kubectl."""
        found = self.read()
        never_bound = found and self.is_ours and not found["spec"].get("volumeName")  # A killed command has left it.
        if is_missing := found is None or never_bound or "deletionTimestamp" in found.get("metadata", ()):
            self.delete()
        if trees or (is_missing and (is_named or self.claim.startswith(OWN_CLAIMS))):
            with self._open_or_make(
                tuning, sum(file.size for each in trees for file in each.files.values())
            ) as channel:
                self._fit(manifest, tuning)
                for tree in trees:
                    tree.upload(channel, f"{ROOT}/{FOLDER}", tuning.name, self._notify)
        else:
            self._fit(manifest, tuning)

    @contextlib.contextmanager
    def _open_or_make(self, tuning: Tuning, size: int) -> Iterator[Channel]:
        """A new claim is one that all nodes can mount, if the default StorageClass has such."""
        modes = ["ReadWriteMany", "ReadWriteOnce"] if self.read() is None and self.claim.startswith(OWN_CLAIMS) else []
        with contextlib.ExitStack() as stack:
            while True:
                if is_new := bool(modes):
                    storage = self._make(mode := modes.pop(0), size)
                try:
                    channel = stack.enter_context(self.open(tuning, is_new=is_new))
                    break
                except BaseException as error:
                    if is_new:
                        self.delete()
                    if not (modes and isinstance(error, _CannotProvision)):
                        raise
            if is_new:
                self._notify(f"Made the claim {self.claim} ({storage}, {mode}) from the default StorageClass.")
            yield channel

    @contextlib.contextmanager
    def open(self, tuning: Tuning, as_a_trial: bool = False, is_new: bool = False) -> Iterator[Channel]:
        """The pod has the whole claim at ROOT, or else what outlives trials where they see it."""
        if (tuning.spec.checkpoints or not as_a_trial) and self.read() is None:
            raise Refused(f"There is no PersistentVolumeClaim {self.claim} in this namespace.", 422)
        with contextlib.suppress(Refused):  # Those that killed commands have left.
            for phase in ("Succeeded", "Failed"):
                self._api.call(
                    "DELETE", self._path("pods"), labelSelector=_LABEL, fieldSelector=f"status.phase={phase}"
                )
        manifest = self._pod(tuning, as_a_trial)
        try:
            pod = self._api.call("POST", self._path("pods"), manifest)
        except Refused as error:
            if error.code not in (403, 422) or not (plain := volume_group.without_grant(tuning.spec, manifest)):
                raise
            pod = self._api.call("POST", self._path("pods"), plain)
        path, python = self._path("pods", pod["metadata"]["name"]), manifest["spec"]["containers"][0]["command"][0]
        try:
            self._wait_until_it_runs(path, is_new)
            with self._api.execute(path, _CONTAINER, [python, "-c", "import os;exec(os.environ['AGENT'])"]) as channel:
                yield channel
        finally:
            with contextlib.suppress(Refused):
                self._api.call("DELETE", path)

    def delete(self) -> None:
        if self.read():
            self._api.call("DELETE", self._path("persistentvolumeclaims", self.claim))
        deadline = time.monotonic() + 120
        while self.read():
            if time.monotonic() > deadline:
                raise Refused(f"The claim {self.claim} is being deleted, and waits for the pods that mount it.")
            time.sleep(0.2)

    def _fit(self, manifest: Manifest, tuning: Tuning) -> None:
        """Keeps the trials on one node if only one can mount the claim, and says so."""
        modes = set(((self.read() or {}).get("spec") or {}).get("accessModes") or ["ReadWriteMany"])
        spec, remedy = tuning.spec, "For several nodes, name a ReadWriteMany claim with --claim."
        if "ReadWriteMany" in modes:
            return
        if "ReadWriteOnce" not in modes and spec.parallelism * spec.nodes > 1:
            raise Refused(f"The claim {self.claim} is {', '.join(sorted(modes))}, so pods cannot share it.", 422)
        pod = manifest["spec"]["template"]["spec"]
        affinity = pod["affinity"] = pod.get("affinity") or {}
        together = affinity["podAffinity"] = affinity.get("podAffinity") or {}
        if (term := _beside_the_trials(tuning)) not in (terms := together.setdefault(_REQUIRED, [])):
            terms.append(term)
        if spec.parallelism * spec.nodes > 1:
            self._notify(f"Only one node can mount the claim {self.claim}, so all trials run on one. {remedy}")

    def _make(self, mode: str, size: int) -> str:
        storage = f"{math.ceil((2 * size + _ROOM_FOR_RESULTS) / 2**30)}Gi"
        spec = {"accessModes": [mode], "resources": {"requests": {"storage": storage}}}
        metadata = {"name": self.claim, "labels": {_LABEL: "true"}}
        made = self._api.call("POST", self._path("persistentvolumeclaims"), {"metadata": metadata, "spec": spec})
        if not made["spec"].get("storageClassName"):
            self.delete()
            raise Refused(
                "This needs a volume, and the cluster has no default StorageClass. Name a claim with --claim."
            )
        return storage

    def _pod(self, tuning: Tuning, as_a_trial: bool) -> Manifest:
        spec = tuning.spec
        python = template.interpreter(template.training_container(template.pod_spec(spec), spec.container))
        pod = volume_pods.bare_pod(spec, _CONTAINER, [python, "-Ic", _WAIT_WHILE_USED])
        mounts = [each for each in template.lasting_mounts(spec) if as_a_trial and "subPathExpr" not in each]
        volumes = template.pod_spec(spec).get("volumes") or ()
        pod["volumes"] = [each for each in volumes if any(mount["name"] == each["name"] for mount in mounts)]
        if spec.checkpoints or not as_a_trial:
            at = (
                {"mountPath": build.Site("").checkpoints_of(tuning), "subPath": tuning.origin_uid} if as_a_trial else {}
            )
            mounts.append({"name": build.writable_volume(pod, self.claim), "mountPath": ROOT} | at)
            settings = (spec.checkpoints or Checkpoints(claim_name=self.claim)).model_copy(
                update={"claim_name": self.claim}
            )
            volume_group.grant(spec.model_copy(update={"checkpoints": settings}), pod)
        pod["containers"][0] |= {
            "volumeMounts": mounts,
            "env": [{"name": "AGENT", "value": escape(AGENT.read_text())}],
            "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"cpu": "2", "memory": "512Mi"}},
        }
        # A disk that a running trial has attached can be mounted only on its node.
        near = {"weight": 100, "podAffinityTerm": _beside_the_trials(tuning)}
        pod["affinity"] = {
            "nodeAffinity": (pod.get("affinity") or {}).get("nodeAffinity"),
            "podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [near]},
        }
        given = spec.template.get("metadata") or {}
        metadata = {
            "generateName": f"{tuning.name[:40].rstrip('.-')}-files-",
            "labels": (given.get("labels") or {}) | {_LABEL: "true"},
            "annotations": volume_pods.for_container(given.get("annotations") or {}, spec, _CONTAINER),
        }
        return {"metadata": metadata, "spec": pod | {"terminationGracePeriodSeconds": 1, "enableServiceLinks": False}}

    def _wait_until_it_runs(self, path: str, is_new: bool) -> None:
        began, said = time.monotonic(), set[Reason]()
        while not (pod := view_pod(self._api.call("GET", path))).started_at or pod.exit:
            waited, blocker = time.monotonic() - began, pod.blocker
            if pod.exit or pod.over:
                cause = pod.exit.message if pod.exit else pod.failure_message
                raise Refused(f"The pod that moves the files has failed. It needs Python in the trials' image. {cause}")
            if is_new and (trouble := self._warning((self.read() or {})["metadata"]["uid"], "ProvisioningFailed")):
                raise _CannotProvision(
                    f"The default StorageClass gives no volume: {trouble} Name a claim with --claim."
                )
            if not blocker and waited > _QUIET_SECONDS and (trouble := self._warning(pod.uid, "Failed")):
                blocker = blockers.node_trouble(trouble)
            may_pass = not blocker or blocker.reason in CAPACITY_BLOCKERS or not pod.sandbox_ready
            if not may_pass or waited > _START_SECONDS:
                raise Refused(f"The pod that moves the files cannot start. {blocker.message if blocker else ''}")
            if waited > _QUIET_SECONDS and (reason := blocker.reason if blocker else Reason.SLOW_START) not in said:
                said.add(reason)
                self._notify(f"{pod.name}, which moves the files: {blocker.message if blocker else 'It is starting.'}")
            time.sleep(min(1, 0.05 + waited / 50))

    def _warning(self, uid: str, reason: str) -> str | None:
        events = self._api.list_all(self._path("events"), fieldSelector=f"involvedObject.uid={uid},type=Warning")[0]
        found = (
            each["message"] for each in events if each["reason"].startswith(reason) and "Sched" not in each["reason"]
        )
        return next(found, None)


def _beside_the_trials(tuning: Tuning) -> Manifest:
    selector = {"matchLabels": {TUNING_LABEL: names.label_value(tuning.name)}}
    return {"labelSelector": selector, "topologyKey": "kubernetes.io/hostname"}
