"""A pod as the lifecycle sees it: as an attempt."""

import math

from rungwise.lifecycle.attempt import AttemptView, Exit
from rungwise.pods import crash_log
from rungwise.pods.exits import diagnose
from rungwise.pods.status import PodView
from rungwise.search import Params


def view_attempt(pod: PodView, params: Params, log: str | None = None) -> AttemptView:
    ending = pod.exit
    return AttemptView(
        name=pod.name,
        node=pod.node,
        grace_seconds=pod.grace_seconds,
        created_at=pod.created_at,
        scheduled_at=pod.scheduled_at,
        blocker=pod.blocker,
        awaits_order=False,
        held_since=pod.scheduled_at,
        started_at=pod.started_at,
        stopping_since=pod.deleted_at,
        grace_ends_at=pod.grace_ends_at,
        disruption=pod.disruption,
        interrupted_at=pod.interrupted_at,
        node_lost=pod.node_lost,
        exit=Exit(ending.code, ending.message, ending.finished_at) if ending else None,
        released=pod.over,
        can_be_kept=pod.over or (ending is not None and not pod.others_alive),
        freed_at=freed_at(pod),
        log=crash_log.with_the_error(log) if log and ending and ending.code else log,
        image_digest=pod.image_digest,
        failure=diagnose(pod, params, log) if log is not None and (ending or pod.over) else None,
    )


def freed_at(pod: PodView) -> float | None:
    """A pod's times are rounded down to seconds. A sidecar may have held the GPU for longer than its exit shows."""
    if not pod.over:
        return None
    return pod.exit.finished_at + 1 if pod.exit and pod.exit.finished_at and not pod.has_sidecars else math.inf
