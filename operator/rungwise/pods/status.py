"""The few facts that decisions need from a Kubernetes pod."""

import re
from dataclasses import dataclass, replace
from datetime import datetime

from rungwise.api.base import Manifest
from rungwise.lifecycle.attempt import Blocker
from rungwise.pods import template
from rungwise.pods.blockers import pod_blocker
from rungwise.pods.build import CONTAINER_ANNOTATION, TEMPLATE_ANNOTATION

_DISRUPTIONS = ("DisruptionTarget", "TerminationTarget")  # The second is Kueue's, when it preempts.


@dataclass(frozen=True, slots=True)
class ContainerExit:
    container: str
    code: int
    reason: str = ""
    message: str = ""
    """The container's termination message."""
    finished_at: float | None = None
    before_training: bool = False


@dataclass(frozen=True, slots=True)
class PodView:
    """Kubernetes gives times in whole seconds, rounded down."""

    name: str
    uid: str
    container: str
    template_hash: str | None = None
    image_digest: str | None = None
    memory_limit: str | None = None
    node: str | None = None
    created_at: float = 0
    scheduled_at: float | None = None
    sandbox_ready: bool = False
    """Its volumes are mounted and its network is up."""
    started_at: float | None = None
    """Of the training container."""
    exit: ContainerExit | None = None
    """Of the training container, or of an init container that failed."""
    over: bool = False
    """Nothing in it runs or will run, so it holds no GPU."""
    others_alive: bool = False
    """Another container runs or waits to, and so keeps the pod, and its GPU, from ending."""
    has_sidecars: bool = False
    deleted_at: float | None = None
    """When its deletion was asked for."""
    grace_ends_at: float | None = None
    disruption: str | None = None
    interrupted_at: float | None = None
    """This is the earliest time at which a deletion, an eviction or a preemption may have asked it to end."""
    node_lost: bool = False
    failure_reason: str = ""
    """The kubelet's own verdict on the pod, such as Evicted."""
    failure_message: str = ""
    blocker: Blocker | None = None
    grace_seconds: float = template.DEFAULT_GRACE_SECONDS


def view_pod(pod: Manifest) -> PodView:
    metadata, spec, status = pod["metadata"], pod.get("spec") or {}, pod.get("status") or {}
    annotations = metadata.get("annotations") or {}
    training = template.training_container(spec, annotations.get(CONTAINER_ANNOTATION))
    name = training.get("name", "")
    conditions = {condition["type"]: condition for condition in status.get("conditions") or ()}
    inits, mains = status.get("initContainerStatuses") or [], status.get("containerStatuses") or []
    own_status: Manifest = next((each for each in mains if each["name"] == name), {})
    own = own_status.get("state") or {}
    grace_ends_at = _time(metadata.get("deletionTimestamp"))
    causes = [conditions[kind] for kind in _DISRUPTIONS if _holds(conditions, kind)]
    disruption = causes[0] if causes else {}
    scheduled = conditions["PodScheduled"] if _holds(conditions, "PodScheduled") else {}
    created_at = _time(metadata.get("creationTimestamp")) or 0
    node = spec.get("nodeName")
    # The node controller clears Ready for a silent node, and leaves ContainersReady as the kubelet last set it.
    unready = conditions.get("Ready", {})
    marked_unready = unready.get("status") == "False" and unready.get("reason") != "ReadinessGatesNotReady"
    view = PodView(
        name=metadata["name"],
        uid=metadata["uid"],
        container=name,
        template_hash=annotations.get(TEMPLATE_ANNOTATION),
        image_digest=re.sub(r".*[@/]", "", own_status.get("imageID") or "") or None,
        memory_limit=template.limits(training).get("memory"),
        node=node,
        created_at=created_at,
        grace_seconds=template.grace_seconds(spec),
        scheduled_at=_time(scheduled.get("lastTransitionTime")) or (created_at if node else None),
        sandbox_ready=_holds(conditions, "PodReadyToStartContainers"),
        started_at=_time((own.get("running") or own.get("terminated") or {}).get("startedAt")),
        exit=_init_failure(spec, inits) or _exit(name, own.get("terminated")),
        over=status.get("phase") in ("Succeeded", "Failed") or (grace_ends_at is not None and not node),
        others_alive=any("terminated" not in (each.get("state") or {}) for each in mains if each["name"] != name),
        has_sidecars=len(mains) > 1,
        deleted_at=grace_ends_at and grace_ends_at - (metadata.get("deletionGracePeriodSeconds") or 0),
        grace_ends_at=grace_ends_at,
        disruption=f"{disruption.get('reason')}: {disruption.get('message', '')}" if disruption else None,
        node_lost=disruption.get("reason") == "DeletionByTaintManager"
        or (marked_unready and _holds(conditions, "ContainersReady")),
        failure_reason=status.get("reason") or "",
        failure_message=status.get("message") or "",
        blocker=pod_blocker(spec, conditions.get("PodScheduled", {}), [*inits, *mains]),
    )
    if view.deleted_at is None and not disruption and not view.failure_reason:
        return view
    times = [view.deleted_at, _time(disruption.get("lastTransitionTime"))]
    if view.exit and view.exit.finished_at and not metadata.get("deletionGracePeriodSeconds"):
        # The kubelet stamps its own deletion and evictions after the exit, so only the grace period bounds their start.
        times.append(view.exit.finished_at - view.grace_seconds)
    return replace(view, interrupted_at=min(filter(None, times), default=created_at))


def _init_failure(spec: Manifest, statuses: list[Manifest]) -> ContainerExit | None:
    sidecars = {each["name"] for each in spec.get("initContainers") or () if each.get("restartPolicy") == "Always"}
    for each in statuses:
        ended = (each.get("state") or {}).get("terminated")
        if ended and ended["exitCode"] != 0 and each["name"] not in sidecars:
            return _exit(each["name"], ended, before_training=True)
    return None


def _exit(container: str, ended: Manifest | None, before_training: bool = False) -> ContainerExit | None:
    if not ended:
        return None
    reason = ended.get("reason") or ""
    return ContainerExit(
        container=container,
        code=ended["exitCode"],
        reason=reason,
        message=ended.get("message") or "",
        finished_at=_time(ended.get("finishedAt")),
        before_training=before_training or reason in ("StartError", "ContainerCannotRun"),
    )


def _holds(conditions: dict[str, Manifest], kind: str) -> bool:
    return conditions.get(kind, {}).get("status") == "True"


def _time(text: str | None) -> float | None:
    """A container that never started has the Unix epoch as its start."""
    return (datetime.fromisoformat(text).timestamp() or None) if text else None
