"""Metrics that are counted as things happen. Those that describe stored state are in `server.metrics`."""

from collections import deque

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics

from rungwise.api.trial import Trial

disable_created_metrics()  # type: ignore[no-untyped-call]

_REQUEST = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_WAIT = (0.05, 0.1, 0.25, 0.5, 1, 2, 3, 5, 10, 30, 60, 300, 900, 3600)
_HANDOVER_SECONDS = 5

HANDOVER = Histogram("rungwise_handover_seconds", "From one attempt's end to its successor's start.", buckets=_WAIT)
QUEUED = Histogram("rungwise_trial_queued_seconds", "From an attempt's creation to its start.", buckets=_WAIT)
RECONCILE = Histogram("rungwise_reconcile_duration_seconds", "One pass over a Tuning or a trial.", buckets=_REQUEST)
REPORT = Histogram("rungwise_report_duration_seconds", "From a report's arrival to its answer.", buckets=_REQUEST)
REPORT_REQUESTS = Counter("rungwise_report_requests", "Requests to the report endpoint, by HTTP status.", ["code"])
API_REQUESTS = Counter(
    "rungwise_api_requests",
    "Requests to the API server. With no answer, the code is error.",
    ["method", "resource", "code"],
)
QUEUE_DEPTH = Gauge("rungwise_queue_depth", "Reconcile jobs that are under way.")
LEADER = Gauge("rungwise_leader", "1 on the replica that holds the Lease.")
BUILD = Gauge("rungwise_build_info", "The operator's version.", ["version"])


class StartTimer:
    """Feeds QUEUED and HANDOVER from the changes to one Tuning's trials."""

    def __init__(self) -> None:
        self._slots_freed_at: deque[float] = deque(maxlen=10_000)

    def note(self, old: Trial, new: Trial, now: float) -> None:
        before, after, freed = old.status.open_attempt, new.status.attempt, self._slots_freed_at
        if not before or not after or after.started_at is None:
            return
        if before.started_at is None:
            QUEUED.observe(max(0, after.started_at - after.created_at))
            while freed and freed[0] < after.created_at - _HANDOVER_SECONDS:
                freed.popleft()  # Nothing was waiting for that slot.
            if freed:
                HANDOVER.observe(now - freed.popleft())
        if after.ended_at is not None:
            freed.append(after.ended_at)
