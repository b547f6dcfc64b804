"""The pods of one attempt as the lifecycle sees them: as one attempt, which the first of them to fail ends."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from rungwise.lifecycle.attempt import AttemptView, Shortfall
from rungwise.pods.attempts import freed_at, view_attempt
from rungwise.pods.exits import diagnose, was_interrupted
from rungwise.pods.status import PodView
from rungwise.search import Params


def has_ended(pod: PodView) -> bool:
    return pod.exit is not None or pod.over


def is_disrupted(pod: PodView) -> bool:
    """It was taken away, or is about to be."""
    if pod.exit:
        return was_interrupted(pod, pod.exit)
    return bool(pod.over or pod.deleted_at or pod.disruption or pod.node_lost)


def suspects(pods: Sequence[PodView]) -> list[PodView]:
    """The pods that may have ended the attempt, the likeliest first. Empty while none has failed."""
    if not any(has_ended(pod) and (is_disrupted(pod) or (pod.exit and pod.exit.code)) for pod in pods):
        return []
    return sorted((pod for pod in pods if is_disrupted(pod) or (pod.exit and pod.exit.code)), key=_trouble_began)


def _trouble_began(pod: PodView) -> float:
    """Times are whole seconds, so a deletion counts as a little earlier than an exit."""
    if is_disrupted(pod) and not (pod.exit and pod.interrupted_at is None):
        return pod.deleted_at - 1.5 if pod.deleted_at and not pod.disruption else -math.inf
    return (pod.exit and pod.exit.finished_at) or 0


def view_gang(
    members: Sequence[PodView | None], params: Params, now: float, log: str | None, culprit: str | None
) -> AttemptView | None:
    """`members` is by rank. `culprit` is the pod that the log is from."""
    if not (pods := [pod for pod in members if pod]):
        return None
    failed, all_ended = suspects(pods), len(pods) == len(members) and all(map(has_ended, pods))
    first = next((pod for pod in failed if pod.name == culprit), (failed or pods)[0])
    view = view_attempt(first, params, log)
    scheduled = [pod.scheduled_at for pod in pods if pod.scheduled_at is not None]
    leaving = [pod for pod in pods if pod.deleted_at is not None and (not pod.exit or is_disrupted(pod))]
    is_whole, lacks_pods = len(scheduled) == len(members), len(pods) < len(members)
    since = min(scheduled, default=view.created_at if lacks_pods else None)
    ending = view.exit if failed or all_ended else None
    if ending:  # Whichever pod reported may have left its last reports there.
        messages = (pod.exit.message for pod in (first, *pods) if pod.exit and "rungwiseReports" in pod.exit.message)
        last = max((pod.exit.finished_at or 0 for pod in pods if pod.exit), default=0)
        ending = replace(ending, message=next(messages, ending.message), finished_at=last if all_ended else None)
    is_released = all(pod.over for pod in pods) and (all_ended or bool(failed))
    view = replace(
        view,
        scheduled_at=max(scheduled) if is_whole else None,
        blocker=next((pod.blocker for pod in pods if pod.blocker), None),
        # The mean gives each pod's GPUs their own time.
        held_since=fmean([*scheduled, *[now] * (len(members) - len(scheduled))]) if scheduled else None,
        started_at=max(pod.started_at or 0 for pod in pods) if is_whole and all(p.started_at for p in pods) else None,
        stopping_since=max(pod.deleted_at or 0 for pod in pods) if all(pod.deleted_at for pod in pods) else None,
        grace_ends_at=max((pod.grace_ends_at or pod.deleted_at or 0 for pod in leaving), default=None),
        disruption=next((pod.disruption for pod in pods if pod.disruption), None),
        interrupted_at=min(
            (pod.interrupted_at for pod in pods if pod.interrupted_at is not None and is_disrupted(pod)), default=None
        ),
        node_lost=any(pod.node_lost for pod in pods),
        node=next((pod.node for pod in pods if pod.node_lost), first.node),
        exit=ending,
        released=is_released,
        can_be_kept=all(view_attempt(pod, params).can_be_kept for pod in pods),
        freed_at=max(freed_at(pod) or 0 for pod in pods) if is_released else None,
        failure=None,
        is_cut_short=bool(failed) and not all_ended,
        shortfall=None if is_whole else Shortfall(len(scheduled), len(members), lacks_pods, since),
    )
    if log is None or not failed:
        return view
    lost = f"The node {first.node} stopped answering." if first.node_lost else None
    failure = diagnose(replace(first, disruption=first.disruption or lost), params, log)
    assert failure is not None
    return replace(view, failure=failure._replace(message=f"Pod {members.index(first)}: {failure.message}"))
