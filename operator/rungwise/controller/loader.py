"""Reads one Tuning's Trials and pods into its cache, and adopts the Trials of a restored one."""

from collections.abc import Callable

from rungwise.api.base import Manifest
from rungwise.api.trial import Trial
from rungwise.backend import Kind
from rungwise.controller.cache import Cache, metadata_of
from rungwise.controller.tenants import CpuShare
from rungwise.controller.writer import Stale, Writer
from rungwise.lifecycle import names, status
from rungwise.validation import adoption
from rungwise.validation.stored import read_tuning


class Loader:
    """Each Tuning reads its own objects, so one that cannot be read holds up no other."""

    def __init__(self, cache: Cache, writer: Writer, cpu: CpuShare, observe: Callable[[Manifest], None]) -> None:
        self._cache, self._writer, self._cpu, self._observe = cache, writer, cpu, observe
        self.loaded_at: float | None = None
        self.obstacle: str | None = None
        """Why Trials that seem to be this Tuning's cannot be adopted."""

    async def load(self) -> None:
        cache, orphans = self._cache, []
        async for page in self._writer.backend.objects_of(Kind.TRIAL, cache.namespace, cache.name):
            for manifest in page:
                if adoption.is_orphan(manifest):
                    orphans.append(manifest)
                else:
                    self._observe(manifest)
        if orphans or (self.loaded_at is None and adoption.may_be_a_copy(cache.manifest["metadata"])):
            await self._adopt(orphans)
        else:
            self.obstacle = None
        if self.loaded_at is not None:
            return
        if self.obstacle and not cache.state.trials:
            waiting = status.waiting_for_restore(cache.state, self.obstacle, cache.generation, cache.clock())
            if waiting != cache.state.stored:
                await self._writer.write_status(Kind.TUNING, metadata_of(cache.manifest), waiting)
            return
        async for page in self._writer.backend.objects_of(Kind.POD, cache.namespace, cache.name):
            for manifest in page:
                self._observe(manifest)
        cache.start_from_stored()
        self.loaded_at = cache.clock()

    async def _is_alive(self) -> bool:
        """`--cascade=orphan` may show in the Trials first. Taken back by their dying Tuning, they would die with it."""
        cache = self._cache
        live = await self._writer.backend.read(Kind.TUNING, cache.namespace, cache.name)
        return live is not None and live["metadata"]["uid"] == cache.uid and not metadata_of(live).deletion_timestamp

    async def _adopt(self, orphans: list[Manifest]) -> None:
        cache, backend = self._cache, self._writer.backend
        if orphans and not await self._is_alive():
            raise Stale
        manifest, own, now = cache.manifest, set(cache.state.trials), cache.clock()
        # One that has results may be past the size limit, as it may when it is stored.
        tuning, problem = await self._cpu.in_thread(lambda: read_tuning(manifest, within_limits=not orphans))
        if problem:  # The planner says what is wrong with the spec.
            self.obstacle = f"Trials of an earlier Tuning of this name are here, but {problem}" if orphans else None
            return
        plan = await self._cpu.in_thread(lambda: adoption.plan(tuning, own, orphans, now))
        self.obstacle = plan.obstacle
        if plan.status and not own:
            await self._writer.write_status(Kind.TUNING, metadata_of(manifest), plan.status)
        has_status = {each["metadata"]["uid"] for each in orphans if "status" in each}
        for trial in plan.trials:
            if trial.metadata.uid not in has_status:  # First, or a crash would leave it to be run again.
                trial = Trial.model_validate(await backend.write_status(trial.to_dict()))
            owners = {"ownerReferences": [names.owned_by(tuning).to_dict()]}
            self._observe(await backend.patch_metadata(Kind.TRIAL, trial.metadata, owners))
