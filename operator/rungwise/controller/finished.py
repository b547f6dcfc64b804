"""All that the operator keeps of a finished Tuning. Its Trials are read again if it gets more to do."""

import asyncio
import json
import zlib
from collections.abc import Callable

from rungwise import migrations
from rungwise.api.base import Manifest
from rungwise.api.reasons import FINISHED_PHASES
from rungwise.controller import samples
from rungwise.controller.cache import Known, version_of
from rungwise.lifecycle.endings import expires_at
from rungwise.validation.stored import read_tuning


class FinishedTuning:
    __slots__ = ("_packed", "_timer", "expires_at", "known", "reports_taken", "samples", "winner")

    def __init__(self, manifest: Manifest, reports_taken: int) -> None:
        tuning, metadata = read_tuning(manifest)[0], manifest["metadata"]
        self.known = Known(metadata["namespace"], metadata["name"], metadata["uid"], version_of(manifest))
        self.samples = tuple(samples.of_status(tuning.spec, tuning.status))
        self.reports_taken = reports_taken
        self.expires_at = expires_at(tuning.spec, tuning.metadata, tuning.status)
        self.winner = tuning.status.best.trial if tuning.status.best else None
        self._packed = zlib.compress(json.dumps(manifest).encode(), 1)
        self._timer: asyncio.TimerHandle | None = None

    @property
    def manifest(self) -> Manifest:
        unpacked: Manifest = json.loads(zlib.decompress(self._packed))
        return unpacked

    def is_affected_by(self, trial: Manifest, deleted: bool) -> bool:
        """By the loss of its winner, a Trial from a backup, or a retry, also one that an earlier leader has begun."""
        if deleted:
            return bool(trial["metadata"]["name"] == self.winner)
        spec, status = trial["spec"], trial.get("status") or {}
        is_retried = spec.get("retry", 0) > status.get("observedRetry", 0) and not spec.get("stop")
        return is_retried or status.get("phase") not in FINISHED_PHASES or not trial["metadata"].get("ownerReferences")

    def on_expiry(self, now: float, wake: Callable[[], object]) -> None:
        if self.expires_at is not None:
            self._timer = asyncio.get_running_loop().call_later(self.expires_at - now, wake)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()


def has_ended(manifest: Manifest) -> bool:
    status = manifest.get("status") or {}
    return "finishedAt" in status and status.get("observedGeneration") == manifest["metadata"]["generation"]


def may_unload(manifest: Manifest) -> bool:
    status = manifest.get("status") or {}
    return (
        has_ended(manifest)
        and not migrations.is_incomplete(status)
        and not (status.get("archive") or {}).get("pending")
    )
