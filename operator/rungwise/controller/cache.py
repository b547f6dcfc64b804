"""The cache of one Tuning's objects."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Set
from typing import NamedTuple, Protocol

from rungwise.api.base import Manifest, Metadata
from rungwise.api.errors import SpecError
from rungwise.api.trial import Trial
from rungwise.api.tuning import TuningStatus
from rungwise.backend import Kind
from rungwise.lifecycle.state import TuningState
from rungwise.pods.build import Site
from rungwise.pods.status import PodView, view_pod
from rungwise.validation.stored import read_tuning

_MAX_TOMBSTONES = 4096


class Known(NamedTuple):
    namespace: str
    name: str
    uid: str
    version: int


class Listener(Protocol):
    def tuning_changed(self) -> None: ...
    def trial_changed(self, old: Trial | None, new: Trial | None) -> None: ...
    def pod_changed(self, name: str) -> None: ...


class Tombstones:
    """The UIDs of the latest deleted objects, so that a late event or list cannot bring one back."""

    def __init__(self) -> None:
        self._uids: dict[str, None] = {}

    def __contains__(self, uid: str) -> bool:
        return uid in self._uids

    def add(self, uid: str) -> None:
        self._uids[uid] = None
        if len(self._uids) > _MAX_TOMBSTONES:
            del self._uids[next(iter(self._uids))]


def metadata_of(manifest: Manifest) -> Metadata:
    return Metadata.model_validate(manifest["metadata"])


def version_of(manifest: Manifest) -> int:
    return int(manifest["metadata"]["resourceVersion"])


def _pod_names(trial: Trial | None) -> list[str]:
    return trial.status.attempt.pods if trial and trial.status.attempt else []


def _unchecked(manifest: Manifest, trials: Iterable[Trial]) -> TuningState:
    tuning = read_tuning(manifest, within_limits=True)[0]
    return TuningState(tuning, trials, SpecError("spec", "has not been checked yet."))


class Cache:
    """Watch events, lists and the answers to our own writes arrive in any order; the newest version wins."""

    def __init__(self, manifest: Manifest, site: Site, listener: Listener, clock: Callable[[], float]) -> None:
        self.manifest, self.site, self.clock, self._listener = manifest, site, clock, listener
        metadata = manifest["metadata"]
        self.namespace: str = metadata["namespace"]
        self.name: str = metadata["name"]
        self.uid: str = metadata["uid"]
        self.state = _unchecked(manifest, ())
        self.index_by_uid: dict[str, int] = {}
        self.pods: dict[str, PodView] = {}
        self.pod_owners: dict[str, int] = {}
        """The trial that owns each pod. Pods that the Tuning itself owns are not here."""
        self._pod_users: defaultdict[str, set[int]] = defaultdict(set)
        self._past_users: defaultdict[str, set[int]] = defaultdict(set)
        self._pod_versions: dict[str, int] = {}
        self._vanished: set[str] = set()
        self._tombstones = Tombstones()

    @property
    def generation(self) -> int:
        return int(self.manifest["metadata"]["generation"])

    def start_from_stored(self) -> None:
        """For a status that changed before this replica took the Tuning up, as a restore changes it."""
        if self.state.stored is not self.state.tuning.status:
            self.state = _unchecked(self.manifest, self.state.trials.values())

    def observe(self, manifest: Manifest, deleted: bool = False) -> None:
        metadata = manifest["metadata"]
        if manifest["kind"] == Kind.TUNING:
            self._observe_tuning(manifest)
        elif metadata["uid"] in self._tombstones:
            return
        elif manifest["kind"] == Kind.POD:
            self._observe_pod(manifest)
        elif metadata.get("deletionTimestamp"):
            deleted = True
        elif not deleted:
            self._observe_trial(manifest)
        if deleted:
            self.forget(Kind(manifest["kind"]), metadata["name"], metadata["uid"])

    def forget(self, kind: Kind, name: str, uid: str) -> None:
        self._tombstones.add(uid)
        if kind is Kind.TRIAL and uid in self.index_by_uid:
            old = self.state.trials[self.index_by_uid.pop(uid)]
            self.state.remove(old.index, self.clock())
            self._changed(old, None)
        elif kind is Kind.POD and (pod := self.pods.get(name)) and pod.uid == uid:
            # Its last state stays until the attempt's outcome has been drawn from it.
            self.pods[name] = dataclasses.replace(pod, over=True, deleted_at=pod.deleted_at or self.clock())
            self._vanished.add(name)
            self._listener.pod_changed(name)
            self._drop_if_unused(name)

    def known(self, kind: Kind) -> Iterator[Known]:
        if kind is Kind.TUNING:
            yield Known(self.namespace, self.name, self.uid, version_of(self.manifest))
        elif kind is Kind.TRIAL:
            for trial in self.state.trials.values():
                yield Known(self.namespace, trial.name, trial.metadata.uid, int(trial.metadata.resource_version))
        else:
            present = (pod for name, pod in self.pods.items() if name not in self._vanished)
            yield from (Known(self.namespace, pod.name, pod.uid, self._pod_versions[pod.name]) for pod in present)

    def pod_of(self, trial: Trial) -> PodView | None:
        """The pod of its latest attempt."""
        return self.pods.get(trial.status.attempt.pod) if trial.status.attempt else None

    def pods_of(self, trial: Trial) -> list[PodView | None]:
        """All of them, by rank."""
        return list(map(self.pods.get, _pod_names(trial)))

    def users_of(self, pod: str) -> Set[int]:
        """Returns the trials whose latest attempt names this pod, but not those that have made way for another."""
        return self._pod_users.get(pod, frozenset())

    def past_users(self, pod: str) -> int:
        """Returns how many trials have made way for another in this pod."""
        return len(self._past_users.get(pod, ()))

    def mark_deleted(self, pod: PodView) -> None:
        """For our own deletion, ahead of the watch."""
        if (cached := self.pods.get(pod.name)) and cached.uid == pod.uid and cached.deleted_at is None:
            self.pods[pod.name] = dataclasses.replace(cached, deleted_at=self.clock())
            self._listener.pod_changed(pod.name)

    def _observe_tuning(self, manifest: Manifest) -> None:
        if manifest["metadata"]["uid"] == self.uid and version_of(manifest) > version_of(self.manifest):
            self.manifest = manifest
            self.state.note_stored(TuningStatus.model_validate(manifest.get("status") or {}))
            self._listener.tuning_changed()

    def _observe_trial(self, manifest: Manifest) -> None:
        uid = manifest["metadata"]["uid"]
        old = self.state.trials.get(manifest["spec"]["index"])
        if old and (old.metadata.uid != uid or int(old.metadata.resource_version) >= version_of(manifest)):
            return
        if not old and metadata_of(manifest).owner_uid != self.uid:
            return
        metadata = {key: manifest["metadata"][key] for key in ("name", "namespace", "uid", "resourceVersion")}
        new = Trial.model_validate({**manifest, "metadata": metadata})
        self.index_by_uid[uid] = new.index
        self.state.put(new)
        self._changed(old, new)

    def _changed(self, old: Trial | None, new: Trial | None) -> None:
        trial = old or new
        assert trial is not None
        for name in _pod_names(old):
            self._pod_users[name].discard(trial.index)
        for name in _pod_names(new):
            self._pod_users[name].add(trial.index)
            self._past_users.get(name, set()).discard(trial.index)
            if self.state.spec.reuses_pods and not (old and old.status.open_attempt and trial.status.open_attempt):
                self._retire_users(name)
        for name in _pod_names(old):
            self._drop_if_unused(name)
        self._listener.trial_changed(old, new)

    def _retire_users(self, pod: str) -> None:
        """Keeps the work for a reused pod from growing with the trials that it has run."""
        attempts = {index: self.state.trials[index].status.attempt for index in self._pod_users[pod]}
        newest_first = sorted(
            ((each.created_at, index, each) for index, each in attempts.items() if each), reverse=True
        )
        taken = set()
        for _, index, attempt in newest_first:
            if attempt.slot in taken and attempt.ended_at is not None and (attempt.log_saved or not attempt.started_at):
                self._pod_users[pod].remove(index)
                self._past_users[pod].add(index)
            taken.add(attempt.slot)

    def _observe_pod(self, manifest: Manifest) -> None:
        name, owner = manifest["metadata"]["name"], metadata_of(manifest).owner_uid
        old = self.pods.get(name)
        if old is None and owner != self.uid and owner not in self.index_by_uid:
            return
        if old and (old.uid != manifest["metadata"]["uid"] or self._pod_versions[name] >= version_of(manifest)):
            return
        pod = view_pod(manifest)
        # The first time counts. An event can be from before our own deletion, and the kubelet's last
        # deletion moves the time past the exit that the first one caused.
        if old and old.deleted_at:
            pod = dataclasses.replace(pod, deleted_at=min(old.deleted_at, pod.deleted_at or old.deleted_at))
        if old and (old.exit or (old.deleted_at and old.interrupted_at)):
            pod = dataclasses.replace(pod, interrupted_at=old.interrupted_at)
        self.pods[name], self._pod_versions[name] = pod, version_of(manifest)
        if owner in self.index_by_uid:
            self.pod_owners[name] = self.index_by_uid[owner]
        if pod != old:
            self._listener.pod_changed(name)

    def _drop_if_unused(self, name: str) -> None:
        statuses = (self.state.trials[index].status for index in self.users_of(name))
        needed = (each.open_attempt or self.state.ledger.awaits_release(each) for each in statuses)
        if name in self._vanished and not any(needed):
            self._vanished.remove(name)
            del self.pods[name], self._pod_versions[name]
            self.pod_owners.pop(name, None)
        if not self._pod_users[name]:
            del self._pod_users[name]
        if name not in self.pods and name not in self._pod_users:
            self._past_users.pop(name, None)
