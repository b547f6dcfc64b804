"""Applies checkpoints.keep, through one short pod at a time."""

from rungwise.api.trial import Trial
from rungwise.control.backend import Kind
from rungwise.control.launcher import create_pod
from rungwise.control.records import Records
from rungwise.engine import retention

_FOLDERS_PER_POD = 100
_RETRY_SECONDS = 30
_PATIENCE_SECONDS = 90


class Janitor:
    def __init__(self, records: Records) -> None:
        self._records = records
        self._with_folder: set[int] = set()
        self._removing: set[int] = set()
        self._retry_at = 0.0
        self.trouble: str | None = None

    def note(self, index: int, trial: Trial | None) -> None:
        self._with_folder.discard(index)
        self._removing.discard(index)
        if trial and trial.status.files == "Removing":
            self._removing.add(index)
        elif trial and retention.has_folder(trial):
            self._with_folder.add(index)

    @property
    def is_busy(self) -> bool:
        return not self.trouble and bool(self._removing or self._surplus())

    def _surplus(self) -> list[int]:
        study = self._records.study
        return [] if study.problem else retention.surplus(study, self._with_folder)

    def _still_writing(self, trial: Trial) -> bool:
        records, attempt = self._records, trial.status.attempt
        pod = records.pod_of(trial)
        if records.study.spec.pod_reuse:
            return bool(pod and attempt and attempt.started_at and not attempt.log_saved and not pod.over)
        return bool(pod and not pod.over and not pod.node_lost)

    async def sweep(self) -> float | None:
        """Runs in turn with the planner, so that no clone is given a checkpoint that is being given up."""
        records = self._records
        for index in self._surplus():
            async with records.hold(index) as trial:
                if trial and retention.has_folder(trial):
                    await records.store(trial, retention.give_up_folder(trial))
        pod = records.pods.get(retention.janitor_name(records.study))
        if pod is None:
            return await self._start_pod()
        if pod.deleted_at is not None:
            return None
        if not pod.exit and not pod.over:  # Its own exit counts: an injected sidecar may never end.
            if (left := pod.created_at + _PATIENCE_SECONDS - records.clock()) > 0 and not pod.blocker:
                return left
            cause = pod.blocker.message if pod.blocker else "`kubectl describe` it."
            self.trouble = f"checkpoints.keep: {pod.name}, which removes files, has not finished. {cause}"
            return None
        if pod.exit and pod.exit.code == 0:
            await self._mark_removed(pod.name)
        else:
            cause = pod.exit.message if pod.exit else pod.failure_message
            self._fail(f"`rm` in the trials' image failed: {cause}")
        await records.delete_pod(pod)
        return None

    async def _start_pod(self) -> float | None:
        records, study = self._records, self._records.study
        ready = [trial for index in sorted(self._removing) if not self._still_writing(trial := study.trials[index])]
        if not ready or study.problem or not study.spec.checkpoints:
            return None
        if records.clock() >= self._retry_at:
            manifest = retention.build_janitor(study, ready[:_FOLDERS_PER_POD], records.site)
            if (blocker := await create_pod(records, manifest)) is None:
                return None
            self._fail(blocker.message)
        return self._retry_at - records.clock()

    async def _mark_removed(self, pod_name: str) -> None:
        records = self._records
        manifest = await records.backend.read(Kind.POD, records.namespace, pod_name)
        removed = retention.removed_by(manifest) if manifest else set()
        self.trouble = None
        for index in sorted(self._removing):
            async with records.hold(index) as trial:
                if trial and trial.name in removed:
                    await records.store(trial, trial.status.model_copy(update={"files": "Removed"}))

    def _fail(self, cause: str) -> None:
        self.trouble = f"checkpoints.keep: files could not be removed. {cause}"
        self._retry_at = self._records.clock() + _RETRY_SECONDS
