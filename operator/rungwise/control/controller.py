"""Hands each observed object, report and poll to the Reconciler of its Tuning."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from rungwise.api import TUNING_LABEL
from rungwise.api.base import Manifest
from rungwise.api.report import Report, Verdict
from rungwise.control.backend import ApiError, Backend, Kind
from rungwise.control.budget import SHORTEST_PACE, Throttled, WriteBudget
from rungwise.control.intake import Superseded, write_size
from rungwise.control.reconciler import Reconciler
from rungwise.control.records import Known, Records, Tombstones, metadata_of, version_of
from rungwise.control.workers import Poll
from rungwise.engine.names import label_value
from rungwise.engine.pods import Site
from rungwise.engine.podview import PodView
from rungwise.engine.study import Study
from rungwise.engine.timeouts import progress_timeout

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
        self.reconcilers: dict[str, Reconciler] = {}
        self._by_label: dict[tuple[str, str], Reconciler] = {}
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
            reconciler.records.site = site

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
            reconciler.records.observe(manifest, deleted)

    def forget(self, kind: Kind, known: Known) -> None:
        """For an object that went without a watch event."""
        if kind is Kind.TUNING:
            self._drop(known.uid)
            return
        for reconciler in self.reconcilers.values():
            if reconciler.records.namespace == known.namespace:
                reconciler.records.forget(kind, known.name, known.uid)

    def known(self, kind: Kind) -> Iterator[Known]:
        for reconciler in self.reconcilers.values():
            yield from reconciler.records.known(kind)

    def find_attempt(self, tuning_uid: str, trial_uid: str, attempt: int) -> tuple[Reconciler, int]:
        """Asked before the token is checked: a superseded pod's token may be dead, yet it must learn to stop."""
        reconciler = self.find_tuning(tuning_uid)
        index = reconciler.records.index_by_uid.get(trial_uid)
        if index is None or attempt < 1 or reconciler.records.study.trials[index].status.attempts != attempt:
            raise Superseded
        return reconciler, index

    def find_tuning(self, uid: str) -> Reconciler:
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
        records = reconciler.records
        status = records.study.trials[index].status
        assert status.attempt is not None
        if _check_caller(records, caller, status.attempt.pod) is None and status.open_attempt:
            raise ApiError(503, "The trial's pod is not known yet.")
        if self._requests[trial_uid] >= MAX_REQUESTS_PER_TRIAL:
            raise Throttled(SHORTEST_PACE)
        self._requests[trial_uid] += 1
        try:
            verdict = await reconciler.intake.take(index, attempt, reports, more)
        finally:
            self._requests[trial_uid] -= 1
            if not self._requests[trial_uid]:
                del self._requests[trial_uid]
        pace = self._budget.pace(
            sum(len(each.records.study.active) for each in self.reconcilers.values()), write_size(status)
        )
        timeout = progress_timeout(records.study)
        return verdict, pace if timeout is None else min(pace, timeout / 4)

    async def poll(self, caller: Caller, tuning_uid: str, pod_name: str, poll: Poll) -> Manifest:
        reconciler = self.find_tuning(tuning_uid)
        pod = _check_caller(reconciler.records, caller, pod_name)
        if pod is None or not reconciler.records.study.spec.pod_reuse:
            raise Superseded
        return await reconciler.workers.answer(pod, poll)

    def _observe_tuning(self, manifest: Manifest, deleted: bool) -> None:
        metadata = manifest["metadata"]
        uid, key = metadata["uid"], (metadata["namespace"], label_value(metadata["name"]))
        if deleted:
            self._drop(uid)
        elif uid in self.reconcilers:
            self.reconcilers[uid].records.observe(manifest)
        elif uid not in self._deleted_tunings:
            if namesake := self._by_label.get(key):
                if version_of(namesake.records.manifest) > version_of(manifest):
                    return
                self._drop(namesake.records.uid)
            find_study = partial(self._find_study, metadata["namespace"])
            reconciler = Reconciler(
                manifest, self._backend, self._site, self._budget, find_study, lambda: self.listening_since, self._clock
            )
            self.reconcilers[uid] = self._by_label[key] = reconciler
            if self.started:
                reconciler.start()

    def _drop(self, uid: str) -> None:
        self._deleted_tunings.add(uid)
        if reconciler := self.reconcilers.pop(uid, None):
            reconciler.close()
            del self._by_label[reconciler.records.namespace, label_value(reconciler.records.name)]

    def _find_study(self, namespace: str, name: str) -> Study | None:
        reconciler = self._by_label.get((namespace, label_value(name)))
        return reconciler.records.study if reconciler else None


def _check_caller(records: Records, caller: Caller, pod_name: str) -> PodView | None:
    """The pod, or None if it is gone already."""
    pod = records.pods.get(pod_name)
    if (caller.namespace, caller.pod) != (records.namespace, pod_name) or (pod and pod.uid != caller.pod_uid):
        raise WrongPod(f"This token belongs to the pod {caller.namespace}/{caller.pod}, which does not run this trial.")
    return pod
