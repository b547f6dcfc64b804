"""Applies checkpoints.keep, through one short pod at a time."""

from collections.abc import Callable

from rungwise.api.trial import Trial
from rungwise.backend import Kind
from rungwise.controller.cache import Cache
from rungwise.controller.writer import Writer
from rungwise.lifecycle import checkpoint_cleanup
from rungwise.pods import volume_pods
from rungwise.runtimes.base import Runtime

_FOLDERS_PER_POD = 100
_RETRY_SECONDS = 30
_PATIENCE_SECONDS = 90


class CheckpointCleanup:
    def __init__(self, cache: Cache, writer: Writer, runtime: Callable[[], Runtime]) -> None:
        self._cache, self._writer, self._runtime = cache, writer, runtime
        self._with_folder: set[int] = set()
        self._removing: set[int] = set()
        self._retry_at = 0.0
        self.trouble: str | None = None

    def note(self, index: int, trial: Trial | None) -> None:
        self._with_folder.discard(index)
        self._removing.discard(index)
        if trial and trial.status.files == "Removing":
            self._removing.add(index)
        elif trial and checkpoint_cleanup.has_folder(trial):
            self._with_folder.add(index)

    @property
    def is_busy(self) -> bool:
        return not self.trouble and bool(self._removing or self._surplus())

    def _surplus(self) -> list[int]:
        return checkpoint_cleanup.surplus(self._cache.state, self._with_folder)

    async def sweep(self) -> float | None:
        """Runs in turn with the planner, so that no clone is given a checkpoint that is being given up."""
        cache = self._cache
        for index in self._surplus():
            async with self._writer.hold(index) as trial:
                if trial and checkpoint_cleanup.has_folder(trial):
                    await self._writer.store(trial, checkpoint_cleanup.give_up_folder(trial))
        pod = cache.pods.get(volume_pods.cleanup_pod_name(cache.state))
        if pod is None:
            return await self._start_pod()
        if pod.deleted_at is not None:
            return None
        if not pod.exit and not pod.over:  # Its own exit counts: an injected sidecar may never end.
            if (left := pod.created_at + _PATIENCE_SECONDS - cache.clock()) > 0 and not pod.blocker:
                return left
            cause = pod.blocker.message if pod.blocker else "`kubectl describe` it."
            self.trouble = f"checkpoints.keep: {pod.name}, which removes files, has not finished. {cause}"
            return None
        if pod.exit and pod.exit.code == 0:
            await self._mark_removed(pod.name)
        else:
            cause = pod.exit.message if pod.exit else pod.failure_message
            self._fail(f"`rm` in the trials' image failed: {cause}")
        await self._writer.delete_pod(pod)
        return None

    async def _start_pod(self) -> float | None:
        cache, state = self._cache, self._cache.state
        ready = [
            trial
            for index in sorted(self._removing)
            if not self._runtime().may_write_files(trial := state.trials[index])
        ]
        if not ready or state.problem or not state.spec.checkpoints:
            return None
        if cache.clock() >= self._retry_at:
            manifest = volume_pods.build_cleanup_pod(state, ready[:_FOLDERS_PER_POD], cache.site)
            if (blocker := await self._writer.create_pod(manifest)) is None:
                return None
            self._fail(blocker.message)
        return self._retry_at - cache.clock()

    async def _mark_removed(self, pod_name: str) -> None:
        cache = self._cache
        manifest = await self._writer.backend.read(Kind.POD, cache.namespace, pod_name)
        removed = volume_pods.removed_by(manifest) if manifest else set()
        self.trouble = None
        for index in sorted(self._removing):
            async with self._writer.hold(index) as trial:
                if trial and trial.name in removed:
                    await self._writer.store(trial, trial.status.model_copy(update={"files": "Removed"}))

    def _fail(self, cause: str) -> None:
        self.trouble = f"checkpoints.keep: files could not be removed. {cause}"
        self._retry_at = self._cache.clock() + _RETRY_SECONDS
