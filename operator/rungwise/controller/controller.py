"""Hands each observed object, report and poll to the TuningReconciler of its Tuning."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from rungwise.api import TUNING_LABEL
from rungwise.api.base import Manifest
from rungwise.api.report import Report, Verdict
from rungwise.backend import ApiError, Backend, Kind
from rungwise.controller.cache import Cache, Known, Tombstones, metadata_of, version_of
from rungwise.controller.rate_limits import SHORTEST_PACE, Throttled, WriteBudget
from rungwise.controller.report_handler import Superseded, write_size
from rungwise.controller.tuning_reconciler import TuningReconciler
from rungwise.lifecycle.names import label_value
from rungwise.lifecycle.state import TuningState
from rungwise.lifecycle.timeouts import progress_timeout
from rungwise.pods.build import Site
from rungwise.pods.status import PodView
from rungwise.runtimes.poll import Poll

logger = logging.getLogger(__name__)
MAX_REQUESTS_PER_TRIAL = 64


@dataclass(frozen=True)
class Caller:
    """The pod that a token is bound to."""

    namespace: str
    pod: str
    pod_uid: str


class WrongPod(Exception):
    pass


class Controller:
    """Show it every stored object with `observe`, owners first, then `start` it and keep showing it changes."""

    def __init__(
        self, backend: Backend, site: Site, budget: WriteBudget, clock: Callable[[], float] = time.time
    ) -> None:
        self._backend, self._site, self._budget, self._clock = backend, site, budget, clock
        self.reconcilers: dict[str, TuningReconciler] = {}
        self._by_label: dict[tuple[str, str], TuningReconciler] = {}
        self._deleted_tunings = Tombstones()
        self._requests: Counter[str] = Counter()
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
        if reconciler := self.reconcilers.get(metadata.owner_uid or "") or self._by_label.get(key):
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
        for reconciler in self.reconcilers.values():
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
            sure = self.sees_everything or uid in self._deleted_tunings
            raise Superseded if sure else ApiError(503, "the operator cannot read all of its namespaces")
        return self.reconcilers[uid]

    async def report(
        self,
        caller: Caller,
        tuning_uid: str,
        trial_uid: str,
        attempt: int,
        reports: Sequence[Report],
        more: bool = False,
    ) -> tuple[Verdict, float]:
        """The verdict, and the seconds that the trial should leave before its next routine report."""
        reconciler, index = self.find_attempt(tuning_uid, trial_uid, attempt)
        cache = reconciler.cache
        status = cache.state.trials[index].status
        assert status.attempt is not None
        if _check_caller(cache, caller, status.attempt.pod) is None and status.open_attempt:
            raise ApiError(503, "The trial's pod is not known yet.")
        if self._requests[trial_uid] >= MAX_REQUESTS_PER_TRIAL:
            raise Throttled(SHORTEST_PACE)
        self._requests[trial_uid] += 1
        try:
            verdict = await reconciler.report_handler.take(index, attempt, reports, more)
        finally:
            self._requests[trial_uid] -= 1
            if not self._requests[trial_uid]:
                del self._requests[trial_uid]
        pace = self._budget.pace(
            sum(len(each.cache.state.active) for each in self.reconcilers.values()), write_size(status)
        )
        timeout = progress_timeout(cache.state)
        return verdict, pace if timeout is None else min(pace, timeout / 4)

    async def poll(self, caller: Caller, tuning_uid: str, pod_name: str, poll: Poll) -> Manifest:
        reconciler = self.find_tuning(tuning_uid)
        pod = _check_caller(reconciler.cache, caller, pod_name)
        if pod is None or (order := await reconciler.runtime().answer(pod, poll)) is None:
            raise Superseded
        return order

    def _observe_tuning(self, manifest: Manifest, deleted: bool) -> None:
        metadata = manifest["metadata"]
        uid, key = metadata["uid"], (metadata["namespace"], label_value(metadata["name"]))
        if deleted:
            self._drop(uid)
        elif uid in self.reconcilers:
            self.reconcilers[uid].cache.observe(manifest)
        elif uid not in self._deleted_tunings:
            if namesake := self._by_label.get(key):
                if version_of(namesake.cache.manifest) > version_of(manifest):
                    return
                self._drop(namesake.cache.uid)
            find_state = partial(self._find_state, metadata["namespace"])
            reconciler = TuningReconciler(
                manifest, self._backend, self._site, self._budget, find_state, lambda: self.listening_since, self._clock
            )
            self.reconcilers[uid] = self._by_label[key] = reconciler
            if self.started:
                reconciler.start()

    def _drop(self, uid: str) -> None:
        self._deleted_tunings.add(uid)
        if reconciler := self.reconcilers.pop(uid, None):
            reconciler.close()
            del self._by_label[reconciler.cache.namespace, label_value(reconciler.cache.name)]

    def _find_state(self, namespace: str, name: str) -> TuningState | None:
        reconciler = self._by_label.get((namespace, label_value(name)))
        return reconciler.cache.state if reconciler else None


def _check_caller(cache: Cache, caller: Caller, pod_name: str) -> PodView | None:
    """The pod, or None if it is gone already."""
    pod = cache.pods.get(pod_name)
    if (caller.namespace, caller.pod) != (cache.namespace, pod_name) or (pod and pod.uid != caller.pod_uid):
        raise WrongPod(f"This token belongs to the pod {caller.namespace}/{caller.pod}, which does not run this trial.")
    return pod
