"""The only way that a Tuning's objects are written. Every answer goes straight into the cache."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from rungwise.api import API_VERSION
from rungwise.api.base import Manifest, Metadata, Model
from rungwise.api.reasons import Reason
from rungwise.api.trial import Trial, TrialStatus
from rungwise.backend import ApiError, Backend, Kind
from rungwise.controller.cache import Cache
from rungwise.controller.recorder import Recorder
from rungwise.lifecycle.attempt import Blocker
from rungwise.pods import volume_group
from rungwise.pods.blockers import refusal
from rungwise.pods.status import PodView
from rungwise.reports import bounds


class Stale(Exception):
    """A write lost to a newer version, which the cache now holds. Decide again."""


class Writer:
    def __init__(self, cache: Cache, backend: Backend, recorder: Recorder) -> None:
        self._cache, self.backend, self._recorder = cache, backend, recorder
        self._unsure: set[int] = set()
        self._locks: WeakValueDictionary[int, asyncio.Lock] = WeakValueDictionary()

    async def refresh(self, kind: Kind, name: str, uid: str | None = None) -> None:
        live = await self.backend.read(kind, self._cache.namespace, name)
        if uid and (live is None or live["metadata"]["uid"] != uid):
            self._cache.forget(kind, name, uid)
        elif live:
            self._cache.observe(live)

    @asynccontextmanager
    async def hold(self, index: int) -> AsyncIterator[Trial | None]:
        """The trial, with nobody else in this process writing it. None if it has been deleted."""
        async with self._locks.setdefault(index, asyncio.Lock()):
            if index in self._unsure and (trial := self._cache.state.trials.get(index)):
                await self.refresh(Kind.TRIAL, trial.name, trial.metadata.uid)
            self._unsure.discard(index)
            yield self._cache.state.trials.get(index)

    async def store(self, trial: Trial, status: TrialStatus, urgent: bool = False) -> None:
        """Call it while holding the trial, with no await since the status was decided."""
        status = bounds.fit(trial, status, self._cache.state.spec.objective.secondary)
        self._cache.state.enter_rungs(trial, status)
        try:
            await self.write_status(Kind.TRIAL, trial.metadata, status, urgent)
        except ApiError:
            self._unsure.add(trial.index)
            raise
        finally:
            self._cache.state.enter_rungs(trial, None)

    async def write_status(self, kind: Kind, metadata: Metadata, status: Model, urgent: bool = False) -> None:
        identity = metadata.model_dump(by_alias=True, include={"name", "namespace", "uid", "resource_version"})
        body = {"apiVersion": API_VERSION, "kind": kind.value, "metadata": identity, "status": status.to_dict()}
        await self._update(kind, metadata, self.backend.write_status(body, urgent))

    async def annotate(self, tuning: Metadata, annotations: dict[str, str]) -> None:
        await self._update(
            Kind.TUNING, tuning, self.backend.patch_metadata(Kind.TUNING, tuning, {"annotations": annotations})
        )

    async def _update(self, kind: Kind, metadata: Metadata, write: Awaitable[Manifest]) -> None:
        try:
            self._cache.observe(await write)
        except ApiError as error:
            if error.code not in (404, 409):
                raise
            await self.refresh(kind, metadata.name, metadata.uid)
            raise Stale from None

    async def create_trial(self, trial: Trial) -> Blocker | None:
        """Returns the quota that refused it, if one did."""
        state = self._cache.state
        try:
            self._cache.observe(await self.backend.create(trial.to_dict()))
        except ApiError as error:
            if (blocker := refusal(error.message)).reason is Reason.QUOTA_EXCEEDED:
                return blocker
            if error.code != 409:
                raise
            await self.refresh(Kind.TRIAL, trial.name)
            if trial.index >= state.next_index:
                raise ApiError(409, f"A Trial named {trial.name} exists, but is not this Tuning's.") from None
        state.note_created(trial.index)  # Also if it has been deleted already.
        return None

    async def create_pod(self, manifest: Manifest) -> Blocker | None:
        """Returns what refused it, if anything did."""
        blocker = await self._create_pod(manifest)
        is_policy = blocker and blocker.reason is Reason.POD_REFUSED
        if is_policy and (plain := volume_group.without_grant(self._cache.state.spec, manifest)):
            return await self._create_pod(plain)
        return blocker

    async def _create_pod(self, manifest: Manifest) -> Blocker | None:
        name = manifest["metadata"]["name"]
        try:
            self._cache.observe(await self.backend.create(manifest))
        except ApiError as error:
            if error.transient:
                raise
            if error.code == 409:
                await self.refresh(Kind.POD, name)  # Adopted only if it has the right owner.
            if name not in self._cache.pods:
                return refusal(error.message)
        return None

    async def delete_pod(self, pod: PodView) -> None:
        await self._recorder.before_deleting(pod)
        await self.backend.delete(Kind.POD, self._cache.namespace, pod.name, pod.uid)
        self._cache.mark_deleted(pod)
