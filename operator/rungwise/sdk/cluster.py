"""Tunings in one namespace of a cluster."""

import contextlib
import copy
import json
import shlex
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from itertools import chain
from pathlib import Path
from typing import Self
from urllib.parse import quote

from rungwise.api import API_VERSION, ORIGIN_ANNOTATION, RESTORED_ANNOTATION, TUNING_LABEL
from rungwise.api.base import Manifest
from rungwise.api.errors import SpecError
from rungwise.api.reasons import Reason
from rungwise.api.trial import Trial
from rungwise.api.tuning import Tuning
from rungwise.archive import layout
from rungwise.archive.bucket import CLOUD_PREFIXES, Bucket, BucketError
from rungwise.files.channel import Channel
from rungwise.files.trees import FOLDER
from rungwise.lifecycle import names
from rungwise.pods import template
from rungwise.pods.build import Site
from rungwise.sdk import manifests, snapshot
from rungwise.sdk.backup import Backup
from rungwise.sdk.changes import answer
from rungwise.sdk.errors import ManifestError, NotFound, Refused
from rungwise.sdk.logs import LogRequest, archived_log
from rungwise.sdk.project import Project
from rungwise.sdk.results import Results
from rungwise.sdk.store import Notify, Store, Submission, log_note
from rungwise.sdk.volumes import ROOT, Volume
from rungwise.validation.stored import read_tuning

_PATIENCE_SECONDS = 600
_ADOPTION_SECONDS = 30
_LINES_OF_THE_END = 2000
_PASSING_TROUBLES = (0, 403, 410, 429, 500, 502, 503, 504)  # An API server that is starting can answer 403.


class Cluster(Store):
    """The defaults are kubectl's. A submitted Tuning runs on whether or not this process does."""

    def __init__(
        self,
        namespace: str | None = None,
        context: str | None = None,
        kubeconfig: str | Path | None = None,
        notify: Notify = log_note,
    ) -> None:
        from rungwise.sdk.connection import Connection  # Slow to import, and local runs have no use for it.

        super().__init__(notify)
        self._api = Connection(context, str(kubeconfig) if kubeconfig else None)
        self.namespace = namespace or self._api.namespace
        self.place = f"in the namespace {self.namespace}"
        given = {"--context": context, "--kubeconfig": kubeconfig}
        self._flags = "".join(f" {option} {shlex.quote(str(value))}" for option, value in given.items() if value)

    @property
    def flags(self) -> str:
        return f"-n {self.namespace}{self._flags}"

    def tunings(self, all_namespaces: bool = False) -> list[Manifest]:
        with _needing_the_crds():
            return self._api.list_all(f"/apis/{API_VERSION}/tunings" if all_namespaces else self._path("tunings"))[0]

    def apply(self, manifest: Manifest) -> Manifest:
        """Server-side apply of an object of any kind."""
        version, kind, metadata = manifest["apiVersion"], manifest["kind"], manifest.get("metadata") or {}
        prefix = "/api/v1" if version == "v1" else f"/apis/{quote(version)}"
        served = (self._api.get(prefix) or {}).get("resources", ())
        resource = next((each for each in served if each["kind"] == kind and "/" not in each["name"]), None)
        if resource is None:
            raise Refused(f"This cluster has no kind {kind} in {version}.", 404)
        if not isinstance(metadata.get("name"), str):
            raise ManifestError(f"A {kind} has no metadata.name.")
        scope = f"/namespaces/{_part(metadata.get('namespace') or self.namespace)}" if resource["namespaced"] else ""
        path = f"{prefix}{scope}/{resource['name']}/{_part(metadata['name'])}"
        options = {"fieldManager": "rungwise", "force": "true", "fieldValidation": "Strict"}
        return self._api.call("PATCH", path, manifest, "apply-patch+yaml", **options)

    def describe_image(self, manifest: Manifest, modules: list[str]) -> Manifest | None:
        """Asks a pod without a GPU for its Python version and the modules that it lacks, if the user may."""
        tuning = manifests.check(manifest, started=True).tuning
        pod = template.pod_spec(tuning.spec)
        training = template.training_container(pod, tuning.spec.container)
        is_extended = pod.get("initContainers") or any(
            each["name"] == "PYTHONPATH" for each in training.get("env") or ()
        )
        bare = tuning.spec.model_copy(
            update={"checkpoints": None, "template": tuning.spec.template | {"spec": pod | {"volumes": []}}}
        )
        try:
            with self._volume("").open(tuning.model_copy(update={"spec": bare}), as_a_trial=True) as channel:
                found: Manifest = channel.ask("describe", modules=[] if is_extended else modules)
        except Refused as error:
            if error.code != 403:
                raise
            return None
        return found

    def in_namespace(self, namespace: str) -> Self:
        """Another namespace, over the same connection."""
        other = copy.copy(self)
        other.namespace, other.place = namespace, f"in the namespace {namespace}"
        return other

    def _log(self, request: LogRequest) -> Iterator[bytes] | None:
        """Once the attempt has ended the archive comes first: the pod's log may have lost its start to rotation."""
        if request.ended_at is None:
            return self._pod_log(request)
        archived = self._archived_log(request)
        return archived or (None if request.is_shared else self._pod_log(request))

    def _pod_log(self, request: LogRequest) -> Iterator[bytes] | None:
        spec = request.tuning.spec
        query = {
            "container": template.training_container(template.pod_spec(spec), spec.container).get("name"),
            "follow": "true" if request.follow else None,
            "tailLines": _LINES_OF_THE_END if request.only_the_end else None,
        }
        chunks = self._api.stream("GET", self._path("pods", request.pod) + "/log", None, "json", **query)
        try:
            return chain([next(chunks, b"")], chunks)
        except Refused as error:
            if error.code not in (400, 403, 404):
                raise
            return None

    def _archived_log(self, request: LogRequest) -> Iterator[bytes] | None:
        if (archive := request.tuning.status.archive) is None or not archive.url.startswith(CLOUD_PREFIXES):
            return None
        try:
            return archived_log(Bucket(archive.url, archive.region), layout.folder(request.tuning), request)
        except BucketError as error:
            request.notify(f"{error} It is read with your own credentials.")
            return None

    def delete(self, name: str, files: bool = False) -> str | None:
        manifest = self._require(name)
        tuning, others = read_tuning(manifest)[0], [each for each in self.tunings() if each["metadata"]["name"] != name]
        volumes = [self._volume(claim) for claim in sorted(_claims(manifest))]
        volumes = [each for each in volumes if each.read() is not None]
        shared = {claim for each in others for claim in _claims(each)}
        own = next((each for each in volumes if each.claim not in shared and each.is_ours), None)
        with contextlib.ExitStack() as stack:  # First, so that the Tuning stays if its files cannot be reached.
            opened = {each: stack.enter_context(each.open(tuning)) for each in volumes if files}
            self._delete(tuning)
            while files and self._api.list_all(self._path("pods"), labelSelector=_selector(name))[0]:
                time.sleep(0.2)
            left = []
            for volume, channel in opened.items():
                in_use = [tree for each in others for tree in snapshot.uploads(each["spec"]).get(volume.claim, ())]
                folder = f"{ROOT}/{tuning.origin_uid}"
                left += channel.ask("remove", root=f"{ROOT}/{FOLDER}", owner=name, folder=folder, in_use=in_use)
        if files and own and all("-smoke-" in each for each in left):
            own.delete()
            return None
        said = [
            f"Its files stay in the claim {each.claim}, under {tuning.origin_uid}/." for each in volumes if not files
        ]
        said += [f"Files of other Tunings, or of an earlier {name}, are left."] * bool(files and own)
        return (
            " ".join([*said, *([f"`kubectl delete pvc {own.claim} {self.flags}` removes them."] if own else [])])
            or None
        )

    def _delete(self, tuning: Tuning) -> None:
        with contextlib.suppress(Refused):  # Left to the garbage collector, one could vanish under a new namesake.
            self._api.call(
                "DELETE", self._path("configmaps"), labelSelector=f"{snapshot.LABEL},{_selector(tuning.name)}"
            )
        options = {"preconditions": {"uid": tuning.metadata.uid}, "propagationPolicy": "Background"}
        self._api.call("DELETE", self._path("tunings", tuning.name), options)

    def _files(self, tuning: Tuning) -> AbstractContextManager[Channel]:
        if not (checkpoints := tuning.spec.checkpoints) and not template.lasting_mounts(tuning.spec):
            remedy = "Add `checkpoints: {}` to the spec of a new Tuning, and `rungwise run` gives it one."
            raise NotFound(f"{tuning.name} has no volume, so its trials' files went with their pods. {remedy}")
        return self._volume(checkpoints.claim_name if checkpoints else "").open(tuning, as_a_trial=True)

    def _volume(self, claim: str) -> Volume:
        return Volume(self._api, self._path, claim, self._notify)

    def close(self) -> None:
        self._api.close()

    def _read_tuning(self, name: str) -> Manifest | None:
        return self._api.get(self._path("tunings", name))

    def _submit(self, submission: Submission) -> None:
        checked, project, old, replace, on_change, beside = submission
        name = checked.tuning.name
        if (given := checked.tuning.metadata.namespace) not in (None, self.namespace):
            raise SpecError("metadata.namespace", f"is {given!r}, but the namespace in use is {self.namespace!r}.")
        shipped = snapshot.Snapshot(project, self._notify)
        manifest = Project().applied_to(checked.manifest, old.tuning if old else None, needs_volume=bool(shipped.trees))
        tuning, config_map = Tuning.model_validate(manifest), shipped.config_map(name)
        own = tuning.spec.checkpoints.claim_name if tuning.spec.checkpoints else None
        claim = project.claim or own or manifests.default_claim(name)
        if old:
            manifests.check_edit(old.tuning, tuning.spec)
        shipped.add_to(manifest, claim, beside)
        if old:
            manifest["spec"] |= answer(old, manifest["spec"], on_change, self._notify)
        for other in beside:
            self._notify(f"Applied the {other['kind']} {self.apply(other)['metadata']['name']}.")
        self.tunings()  # Without Rungwise in the cluster, nothing is worth uploading.
        for each in dict.fromkeys(filter(None, [claim if shipped.trees or project.claim else None, own])):
            trees = shipped.trees if each == claim else []
            self._volume(each).prepare(manifest, tuning, trees, is_named=each == project.claim)
        if replace:
            self._delete(read_tuning(self._require(name))[0])
            manifest["metadata"].get("annotations", {}).pop(ORIGIN_ANNOTATION, None)
        if config_map:
            self.apply(config_map)  # Before the Tuning, so that no pod waits for it.
        stored = self.apply(manifest)
        if config_map:
            self._give_to(stored, config_map)
        if stored["spec"].get("suspend") and not checked.tuning.spec.suspend:
            self._edit(name, {"suspend": None})

    def _submit_beside(self, original: Results, manifest: Manifest) -> None:
        """Shipped code is copied, since it goes when its own Tuning does."""
        name = manifests.check(manifest).tuning.name
        copies = [snapshot.holding(name, each["binaryData"]) for each in self._shipped_code(original.tuning.name)]
        for config_map in copies:
            volumes = manifest["spec"]["template"]["spec"]["volumes"]
            volume = next(each for each in volumes if each["name"] == snapshot.VOLUME)
            volume["configMap"]["name"] = self.apply(config_map)["metadata"]["name"]
        self.submit(manifest)
        for config_map in copies:
            self._give_to(self._require(name), config_map)

    def _checkpoint_root(self, name: str) -> str:
        return Site.checkpoint_root

    def _shipped_code(self, name: str) -> list[Manifest]:
        volumes = template.pod_spec(read_tuning(self._require(name))[0].spec).get("volumes") or ()
        shipped = [each["configMap"]["name"] for each in volumes if each.get("name") == snapshot.VOLUME]
        return list(filter(None, (self._api.get(self._path("configmaps", each)) for each in shipped)))

    def _restore(self, backup: Backup) -> None:
        """The Tuning comes last and adopts the Trials. So if this breaks off, nothing runs, and it can be repeated."""
        name = backup.name
        with _needing_the_crds():
            present = self._api.list_all(self._path("tuningtrials"), labelSelector=_selector(name))[0]
        wanted = {trial["metadata"]["name"] for trial in backup.trials}
        if any(each["metadata"].get("ownerReferences") or each["metadata"]["name"] not in wanted for each in present):
            advice = f"Wait until they are gone, or run `kubectl delete tuningtrials -l {_selector(name)}`."
            raise Refused(f"Trials of an earlier {name} are still {self.place}. {advice}")
        stored = {each["metadata"]["name"]: each for each in present}
        for trial in backup.trials:
            path = self._path("tuningtrials", trial["metadata"]["name"])
            made = stored.get(trial["metadata"]["name"]) or self._api.call("POST", self._path("tuningtrials"), trial)
            self._api.call("PUT", f"{path}/status", made | {"status": trial["status"]})
        for config_map in backup.config_maps:
            self.apply(config_map | {"apiVersion": "v1", "kind": "ConfigMap"})
        record = json.dumps({"status": backup.tuning["status"], "trials": len(backup.trials)})
        metadata = backup.tuning["metadata"]
        metadata = metadata | {"annotations": metadata.get("annotations", {}) | {RESTORED_ANNOTATION: record}}
        tuning = {"apiVersion": API_VERSION, "kind": "Tuning", "metadata": metadata, "spec": backup.tuning["spec"]}
        created = self._api.call("POST", self._path("tunings"), tuning, fieldManager="rungwise")
        for config_map in backup.config_maps:
            self._give_to(created, config_map)
        if backup.reports:
            self._notify(f"A cluster keeps thinned curves. Keep the backup of {name}: it has every report.")
        self._wait_for_adoption(name, time.monotonic() + _ADOPTION_SECONDS + len(backup.trials) / 10)

    def _wait_for_adoption(self, name: str, deadline: float) -> None:
        while not (status := read_tuning(self._require(name))[0].status).observed_generation:
            if time.monotonic() > deadline:
                self._notify(f"No operator has taken {name} up yet. Its results will show when one does.")
                return
            time.sleep(0.2)
        if status.reason in (Reason.RESTORE_INCOMPLETE, Reason.INVALID_SPEC):
            raise Refused(f"{name} and its Trials are stored, but: {status.message}")

    def _give_to(self, tuning: Manifest, config_map: Manifest) -> None:
        owner = {
            "apiVersion": API_VERSION,
            "kind": "Tuning",
            **{key: tuning["metadata"][key] for key in ("name", "uid")},
        }
        self._patch("configmaps", config_map["metadata"]["name"], {"metadata": {"ownerReferences": [owner]}})

    def _updates(self, name: str, endless: bool = False) -> Iterator[Results]:
        trials: dict[str, Trial] = {}
        uid = version = troubled_since = listed_for = None
        while True:
            try:
                manifest = self._require(name)  # First, so that its trials are at least as new as it is.
                if uid not in (None, manifest["metadata"]["uid"]):
                    raise NotFound(f"{name} has been deleted, and another Tuning has its name.")
                ending = manifest.get("status", {}).get("finishedAt")  # The watch could be behind that.
                version = self._catch_up(name, trials, version if ending in (None, listed_for) else None)
                listed_for = ending
            except Refused as error:
                began = troubled_since or time.monotonic()
                may_wait = bool(uid) and error.code in ((410,) if endless else _PASSING_TROUBLES)
                if not may_wait or time.monotonic() - began > _PATIENCE_SECONDS:
                    raise
                if troubled_since is None and error.code != 410:
                    self._notify(f"{error} Trying again.")
                version, troubled_since = None, began
                time.sleep(1)
                continue
            uid, troubled_since = manifest["metadata"]["uid"], None
            yield Results(manifest, trials.values(), source=self)

    def _catch_up(self, name: str, trials: dict[str, Trial], version: str | None) -> str:
        """Lists the trials, or watches them for a second. Returns the version to go on from."""
        path, selector = self._path("tuningtrials"), _selector(name)
        if version is None:
            items, listed_at = self._api.list_all(path, labelSelector=selector)
            trials.clear()
            trials.update({item["metadata"]["uid"]: Trial.model_validate(item) for item in items})
            return listed_at
        query = {"watch": "true", "timeoutSeconds": 1, "resourceVersion": version, "labelSelector": selector}
        for line in b"".join(self._api.stream("GET", path, None, "json", **query)).splitlines():
            event = json.loads(line)
            if event["type"] == "ERROR":
                raise Refused(event["object"].get("message", ""), event["object"].get("code", 410))
            trial = Trial.model_validate(event["object"])
            trials[trial.metadata.uid], version = trial, trial.metadata.resource_version
            if event["type"] == "DELETED":
                del trials[trial.metadata.uid]
        return version

    def _edit(self, name: str, changes: Manifest) -> None:
        self._require(name)
        self._patch("tunings", name, {"spec": changes})

    def _edit_trial(self, name: str, trial: Trial, changes: Manifest) -> None:
        self._patch("tuningtrials", trial.name, {"spec": changes})

    def _patch(self, resource: str, name: str, patch: Manifest) -> None:
        self._api.call("PATCH", self._path(resource, name), patch, "merge-patch+json", fieldManager="rungwise")

    def _path(self, resource: str, name: str | None = None) -> str:
        prefix = f"/apis/{API_VERSION}" if resource.startswith("tuning") else "/api/v1"
        return f"{prefix}/namespaces/{_part(self.namespace)}/{resource}" + (f"/{_part(name)}" if name else "")


def _claims(manifest: Manifest) -> set[str]:
    """Returns the claims that a stored Tuning keeps files on."""
    own = (manifest["spec"].get("checkpoints") or {}).get("claimName")
    return {*snapshot.uploads(manifest["spec"]), *filter(None, [own])}


def _part(text: str) -> str:
    return quote(text, safe="")


def _selector(name: str) -> str:
    return f"{TUNING_LABEL}={names.label_value(name)}"


@contextlib.contextmanager
def _needing_the_crds() -> Iterator[None]:
    try:
        yield
    except Refused as error:
        if error.code == 404 and "namespaces" not in str(error):
            raise Refused("Rungwise is not installed in this cluster. Run `rungwise install`.", 404) from None
        raise
