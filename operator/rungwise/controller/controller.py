"""Hands each observed object, report and poll to the TuningReconciler of its Tuning."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from heapq import nlargest

from rungwise.api import TUNING_LABEL
from rungwise.api.base import Manifest
from rungwise.api.reasons import TrialPhase
from rungwise.api.report import Report, Verdict
from rungwise.api.trial import Trial
from rungwise.backend import ApiError, Backend, Kind
from rungwise.controller.cache import Cache, Known, Tombstones, metadata_of, version_of
from rungwise.controller.finished import FinishedTuning, may_unload
from rungwise.controller.rate_limits import WriteLimit
from rungwise.controller.recorder import NewRecorder, Recorder
from rungwise.controller.report_handler import Superseded, write_size
from rungwise.controller.tenants import Tenants
from rungwise.controller.tuning_reconciler import TuningReconciler
from rungwise.lifecycle import warm_start
from rungwise.lifecycle.names import label_value
from rungwise.lifecycle.state import TuningState
from rungwise.lifecycle.timeouts import progress_timeout
from rungwise.pods.build import Site
from rungwise.pods.status import PodView
from rungwise.runtimes.poll import Poll
from rungwise.validation.stored import read_tuning

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Caller:
    """The pod that a token is bound to."""

    namespace: str
    pod: str
    pod_uid: str


class WrongPod(Exception):
    pass


class Controller:
    """Show it every Tuning with `observe`, then `start` it, and show it each change to a Tuning, Trial or pod."""

    def __init__(
        self,
        backend: Backend,
        site: Site,
        write_limit: WriteLimit,
        clock: Callable[[], float] = time.time,
        shares_cpu: bool = False,
        new_recorder: NewRecorder = Recorder,
    ) -> None:
        self.new_recorder = new_recorder
        self._backend, self._site, self._clock = backend, site, clock
        self._tenants = Tenants(write_limit, self._count_running, shares_cpu, clock)
        self.reconcilers: dict[str, TuningReconciler] = {}
        self.finished_tunings: dict[str, FinishedTuning] = {}
        self._uid_by_label: dict[tuple[str, str], str] = {}
        self._created: dict[str, tuple[str, str]] = {}
        self._deleted_tunings = Tombstones()
        self.old_tunings = asyncio.Lock()
        self.started = False
        self.sees_everything = True
        self.listening_since = clock()
        """Silence before this does not count against a trial."""

    def start(self) -> None:
        self.started, self.listening_since = True, self._clock()
        for reconciler in self.reconcilers.values():
            reconciler.start()

    def close(self) -> None:
        self.started = False
        for reconciler in self.reconcilers.values():
            reconciler.close()
        for unloaded in self.finished_tunings.values():
            unloaded.close()

    def note_downtime(self, since: float, until: float) -> None:
        """Nothing could run then, so that time is no silence of any trial, and is charged to nobody."""
        self.listening_since = until
        for reconciler in self.reconcilers.values():
            reconciler.cache.state.ledger.note_downtime(since, until)

    def loaded(self) -> list[TuningReconciler]:
        return [each for each in self.reconcilers.values() if each.is_loaded]

    def unloaded(self) -> Iterator[Known]:
        return (each.known for each in self.finished_tunings.values())

    def is_unloaded(self, namespace: str, label: str) -> bool:
        return self._uid_by_label.get((namespace, label)) in self.finished_tunings

    def use_site(self, site: Site) -> None:
        """For the pods that are made from now on."""
        self._site = site
        for reconciler in self.reconcilers.values():
            reconciler.cache.site = site

    def observe(self, manifest: Manifest, deleted: bool = False) -> None:
        try:
            self._observe(manifest, deleted)
        except Exception:  # No object, whatever it holds, may stop the work on the others.
            about = {key: manifest["metadata"].get(key) for key in ("namespace", "uid")}
            logger.exception("Ignoring an unreadable object", extra={"kind": manifest["kind"], **about})

    def _observe(self, manifest: Manifest, deleted: bool) -> None:
        metadata = metadata_of(manifest)
        if manifest["kind"] == Kind.TUNING:
            self._observe_tuning(manifest, deleted or metadata.deletion_timestamp is not None)
            return
        key = metadata.namespace or "", (metadata.labels or {}).get(TUNING_LABEL, "")
        uid, is_trial = self._uid_by_label.get(key, ""), manifest["kind"] == Kind.TRIAL
        if is_trial and (unloaded := self.finished_tunings.get(uid)) and unloaded.is_affected_by(manifest, deleted):
            self._wake(uid)
        elif reconciler := self.reconcilers.get(metadata.owner_uid or "") or self.reconcilers.get(uid):
            if is_trial and not metadata.owner_references and metadata.uid not in reconciler.cache.index_by_uid:
                reconciler.orphan_changed()
            else:
                reconciler.cache.observe(manifest, deleted)

    def forget(self, kind: Kind, known: Known) -> None:
        """For an object that went without a watch event."""
        if kind is Kind.TUNING:
            self._drop(known.uid)
            return
        for reconciler in self.reconcilers.values():
            if reconciler.cache.namespace == known.namespace:
                reconciler.cache.forget(kind, known.name, known.uid)

    def known(self, kind: Kind) -> Iterator[Known]:
        if kind is Kind.TUNING:
            yield from self.unloaded()
        for reconciler in self.reconcilers.values() if kind is Kind.TUNING else self.loaded():
            yield from reconciler.cache.known(kind)

    def find_attempt(self, tuning_uid: str, trial_uid: str, attempt: int) -> tuple[TuningReconciler, int]:
        """Asked before the token is checked: a superseded pod's token may be dead, yet it must learn to stop."""
        reconciler = self.find_tuning(tuning_uid)
        index = reconciler.cache.index_by_uid.get(trial_uid)
        if index is None or attempt < 1 or reconciler.cache.state.trials[index].status.attempts != attempt:
            raise Superseded
        return reconciler, index

    def find_tuning(self, uid: str) -> TuningReconciler:
        if uid not in self.reconcilers:
            sure = self.sees_everything or uid in self._deleted_tunings or uid in self.finished_tunings
            raise Superseded if sure else ApiError(503, "the operator cannot read all of its namespaces")
        if not self.reconcilers[uid].is_loaded:
            raise ApiError(503, "the operator is still reading this Tuning's Trials")
        return self.reconcilers[uid]

    def check_reporter(self, caller: Caller, tuning_uid: str, trial_uid: str, attempt: int) -> None:
        reconciler, index = self.find_attempt(tuning_uid, trial_uid, attempt)
        status = reconciler.cache.state.trials[index].status
        assert status.attempt is not None
        pod = caller.pod if caller.pod in status.attempt.pods else status.attempt.pod
        if _check_caller(reconciler.cache, caller, pod) is None and status.open_attempt:
            raise ApiError(503, "The trial's pod is not known yet.")

    def check_poller(self, caller: Caller, tuning_uid: str, pod_name: str) -> PodView:
        if (pod := _check_caller(self.find_tuning(tuning_uid).cache, caller, pod_name)) is None:
            raise Superseded
        return pod

    async def report(
        self,
        caller: Caller,
        tuning_uid: str,
        trial_uid: str,
        attempt: int,
        reports: Sequence[Report],
        more: bool = False,
        large: bool = False,
    ) -> tuple[Verdict, float]:
        """The verdict, and the seconds that the trial should leave before its next routine report."""
        self.check_reporter(caller, tuning_uid, trial_uid, attempt)
        reconciler, index = self.find_attempt(tuning_uid, trial_uid, attempt)
        tenant, size = reconciler.tenant, write_size(reconciler.cache.state.trials[index].status)
        verdict = await reconciler.report_handler.take(index, attempt, reports, tenant.requests(large), more)
        self._tenants.rebalance()
        pace, timeout = tenant.write_limit.pace(tenant.running, size), progress_timeout(reconciler.cache.state)
        return verdict, pace if timeout is None else min(pace, timeout / 4)

    async def poll(self, caller: Caller, tuning_uid: str, pod_name: str, poll: Poll) -> Manifest:
        pod = self.check_poller(caller, tuning_uid, pod_name)
        if (order := await self.find_tuning(tuning_uid).runtime().answer(pod, poll)) is None:
            raise Superseded
        return order

    def latest_tunings(self, namespace: str, but: str) -> Iterator[Manifest]:
        """Yields the Tunings of a namespace, the newest first, except the one with that UID."""
        uids = (uid for (where, _), uid in self._uid_by_label.items() if where == namespace and uid != but)
        for uid in nlargest(warm_start.MOST_LOOKED_AT, uids, key=self._created.__getitem__):
            awake = self.reconcilers.get(uid)
            yield awake.cache.manifest if awake else self.finished_tunings[uid].manifest

    async def find_state(self, namespace: str, name: str) -> TuningState | None:
        """Another Tuning's results. Those of a finished one are read for the occasion."""
        uid = self._uid_by_label.get((namespace, label_value(name)))
        if uid is None:
            return None
        if (awake := self.reconcilers.get(uid)) and awake.is_loaded:
            return awake.cache.state
        state = TuningState(read_tuning(awake.cache.manifest if awake else self.finished_tunings[uid].manifest)[0])
        async for page in self._backend.objects_of(Kind.TRIAL, namespace, name):
            for trial in map(Trial.model_validate, page):
                if trial.metadata.owner_uid == uid:
                    state.put(trial)
        return state

    def unload(self, reconciler: TuningReconciler) -> None:
        if self._unload(reconciler.cache.manifest, reconciler.report_handler.reports_taken):
            self.reconcilers.pop(reconciler.cache.uid).close()

    def _observe_tuning(self, manifest: Manifest, deleted: bool) -> None:
        metadata = manifest["metadata"]
        uid, key = metadata["uid"], (metadata["namespace"], label_value(metadata["name"]))
        if deleted:
            self._drop(uid)
        elif uid in self.reconcilers:
            self.reconcilers[uid].cache.observe(manifest)
        elif unloaded := self.finished_tunings.get(uid):
            if version_of(manifest) > unloaded.known.version:
                self._wake(uid, manifest)
        elif uid not in self._deleted_tunings:
            if namesake := self._uid_by_label.get(key):
                if self._known_tuning(namesake).version > version_of(manifest):
                    return
                self._drop(namesake)
            if not self._unload(manifest, 0):
                self._take_up(manifest)
            self._uid_by_label[key], self._created[uid] = uid, (metadata.get("creationTimestamp") or "", key[1])

    def _unload(self, manifest: Manifest, reports_taken: int) -> bool:
        if not (self._site.is_cluster and may_unload(manifest)):
            return False
        unloaded, uid = FinishedTuning(manifest, reports_taken), manifest["metadata"]["uid"]
        if unloaded.expires_at is not None and unloaded.expires_at <= self._clock():
            return False
        unloaded.on_expiry(self._clock(), partial(self._wake, uid))
        self.finished_tunings[uid] = unloaded
        return True

    def _wake(self, uid: str, manifest: Manifest | None = None) -> None:
        unloaded = self.finished_tunings[uid]
        self._take_up(manifest or unloaded.manifest).report_handler.reports_taken = unloaded.reports_taken
        self.finished_tunings.pop(uid).close()

    def _take_up(self, manifest: Manifest) -> TuningReconciler:
        tenant = self._tenants[manifest["metadata"]["namespace"]]
        reconciler = TuningReconciler(manifest, self._backend, self._site, tenant, self, self._clock)
        self.reconcilers[reconciler.cache.uid] = reconciler
        if self.started:
            reconciler.start()
        return reconciler

    def _drop(self, uid: str) -> None:
        self._deleted_tunings.add(uid)
        if uid in self.reconcilers or uid in self.finished_tunings:
            known = self._known_tuning(uid)
            if awake := self.reconcilers.pop(uid, None):
                awake.close(is_deleted=True)
            else:
                self.finished_tunings.pop(uid).close()
            del self._uid_by_label[known.namespace, label_value(known.name)], self._created[uid]

    def _known_tuning(self, uid: str) -> Known:
        awake = self.reconcilers.get(uid)
        return next(awake.cache.known(Kind.TUNING)) if awake else self.finished_tunings[uid].known

    def _count_running(self) -> dict[str, int]:
        running: Counter[str] = Counter()
        for reconciler in self.reconcilers.values():
            running[reconciler.cache.namespace] += reconciler.cache.state.totals.count(TrialPhase.RUNNING)
        return running


def _check_caller(cache: Cache, caller: Caller, pod_name: str) -> PodView | None:
    """The pod, or None if it is gone already."""
    pod = cache.pods.get(pod_name)
    if (caller.namespace, caller.pod) != (cache.namespace, pod_name) or (pod and pod.uid != caller.pod_uid):
        raise WrongPod(f"This token belongs to the pod {caller.namespace}/{caller.pod}, which does not run this trial.")
    return pod
