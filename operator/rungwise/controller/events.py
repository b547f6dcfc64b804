"""Tells what happens to a Tuning in Kubernetes Events and in the log, without flooding either."""

import asyncio
import contextlib
import logging
import secrets

from rungwise.api import API_VERSION
from rungwise.api.base import format_time, show
from rungwise.api.reasons import BLOCKERS, Reason, TrialPhase, TuningPhase
from rungwise.api.trial import Trial
from rungwise.api.tuning import TuningStatus
from rungwise.backend import ApiError, Backend
from rungwise.controller.cache import Cache
from rungwise.controller.rate_limits import Bucket
from rungwise.reports import bounds

logger = logging.getLogger(__name__)
_BURST = 10
_SECONDS_EACH = 120
_NOT_NEWS = (Reason.STARTING, Reason.FINISHING)


class Events:
    """Each topic has its own allowance, so that many prunes cannot crowd out the first failure."""

    def __init__(self, cache: Cache, backend: Backend) -> None:
        self._cache, self._backend = cache, backend
        self._allowances: dict[str, Bucket] = {}
        self._sending: set[asyncio.Task[None]] = set()

    def of_trial(self, old: Trial, new: Trial) -> None:
        status = new.status
        if (old.status.phase, old.status.reason) == (status.phase, status.reason):
            return
        if status.phase is TrialPhase.FAILED or status.reason == Reason.RETRYING:
            self._tell(
                "failure",
                "Warning",
                f"Trial{status.phase if status.finished else status.reason}",
                f"{new.name}: {status.message}",
            )
        elif status.phase is TrialPhase.PRUNED:
            self._tell("prune", "Normal", "TrialPruned", f"{new.name}: {status.message}")

    def of_tuning(self, old: TuningStatus, new: TuningStatus) -> None:
        best = new.best
        if best and not best.provisional and (not old.best or old.best.provisional or old.best.trial != best.trial):
            self._tell("best", "Normal", "NewBest", f"{best.trial} leads with {show(best.value)}.")
        for warning in set(new.warnings) - set(old.warnings) if len(new.warnings) > len(old.warnings) else ():
            self._tell("warning", "Warning", "CheckThis", warning)
        if new.reason != old.reason and new.reason not in _NOT_NEWS:
            bad = new.phase is TuningPhase.FAILED or new.reason in BLOCKERS or new.reason == Reason.OPERATOR_ERROR
            self._tell(
                "end" if new.finished else "state", "Warning" if bad else "Normal", new.reason or "", new.message or ""
            )

    def _tell(self, topic: str, kind: str, reason: str, message: str) -> None:
        cache = self._cache
        logger.info(reason, extra={"namespace": cache.namespace, "tuning": cache.name, "detail": message})
        allowance = self._allowances.setdefault(topic, Bucket(1 / _SECONDS_EACH, _BURST, cache.clock))
        if allowance.wait_for(1) == 0:
            allowance.take(1)
            task = asyncio.create_task(self._send(kind, reason, message))
            self._sending.add(task)
            task.add_done_callback(self._sending.discard)

    async def _send(self, kind: str, reason: str, message: str) -> None:
        cache, now = self._cache, format_time(self._cache.clock())
        name = f"{cache.name[:200].rstrip('-.')}.{secrets.token_hex(8)}"
        about = {"apiVersion": API_VERSION, "kind": "Tuning", "name": cache.name, "uid": cache.uid}
        event = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": name, "namespace": cache.namespace},
            "involvedObject": about | {"namespace": cache.namespace},
            "type": kind,
            "reason": reason,
            "message": bounds.head(message),
            "source": {"component": "rungwise"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        with contextlib.suppress(ApiError):  # The status is the record; an Event is a courtesy.
            await self._backend.create(event)
