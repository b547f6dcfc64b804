"""Names what keeps a pod from being created, scheduled or started, and what to do about it."""

import re

from rungwise.api.base import Manifest
from rungwise.api.errors import SpecError
from rungwise.api.reasons import Reason
from rungwise.lifecycle.attempt import Blocker
from rungwise.pods import template

_IMAGE_ERRORS = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "RegistryUnavailable")
_ORDINARY_WAITS = ("ContainerCreating", "PodInitializing")
_MISSING = {
    Reason.MISSING_SECRET: r"\bsecrets? .* not found|key .* in Secret|non-existent secret key",
    Reason.MISSING_CONFIG_MAP: r"\bconfigmaps? .* not found|key .* in ConfigMap|non-existent config key",
    Reason.MISSING_CLAIM: r"persistentvolumeclaim .* not found",
    Reason.MISSING_SERVICE_ACCOUNT: r"serviceaccount .* not found",
}


def refusal(message: str, what: str = "pod") -> Blocker:
    """For the API server's answer to creating a pod, a Service or a Trial."""
    message = re.sub(r'^[\w.]+ "[^"]*" is forbidden: ', "", message)
    # The last is a conflict between API servers that count pods against one quota at the same moment.
    if re.search(r"exceeded quota|status unknown for quota|cannot be fulfilled on \w*resourcequotas", message):
        return Blocker(Reason.QUOTA_EXCEEDED, f"Waiting for quota: {message}")
    if "violates PodSecurity" in message:
        return Blocker(Reason.POD_SECURITY, f"The pod {message}. Fix spec.template.")
    return _missing(message) or Blocker(Reason.POD_REFUSED, f"The API server refused the {what}: {message}")


def dry_run_problem(message: str) -> SpecError | None:
    """What the API server's refusal of the previewed pod says about the template, if anything."""
    if unreadable := re.search(r"cannot be handled as a Pod: (.*)", message, re.DOTALL):
        if unknown := re.search(r'unknown field "([^"]+)"', unreadable[1]):
            return SpecError(f"spec.template.{unknown[1]}", "is not a field of a pod.")
        return SpecError("spec.template", unreadable[1])
    if invalid := re.match(r'Pod "[^"]*" is invalid: \[?([^\s:]+): (.*)', message, re.DOTALL):
        return SpecError(f"spec.template.{invalid[1]}", invalid[2].removesuffix("]"))
    return None


def node_trouble(message: str) -> Blocker:
    """For what a kubelet says of a pod that it cannot start."""
    return _missing(message) or Blocker(Reason.CANNOT_START, f"The node cannot start the pod: {message}")


def pod_blocker(spec: Manifest, scheduled: Manifest, container_statuses: list[Manifest]) -> Blocker | None:
    if gates := spec.get("schedulingGates"):
        names = ", ".join(gate["name"] for gate in gates)
        return Blocker(Reason.SCHEDULING_GATED, f"Waiting for the scheduling gate {names} to be lifted.")
    if scheduled.get("status") == "False":
        return _unschedulable(spec, scheduled.get("message", ""))
    for each in container_statuses:
        waiting = (each.get("state") or {}).get("waiting") or {}
        reason, message = waiting.get("reason"), waiting.get("message", "")
        if reason in _IMAGE_ERRORS:
            advice = "Check its name and imagePullSecrets."
            return Blocker(Reason.IMAGE_PULL_FAILED, f"Cannot pull {each.get('image')}. {advice} {reason}: {message}")
        if reason and reason not in _ORDINARY_WAITS:
            return node_trouble(f"container {each['name']}: {reason}: {message}")
    return None


def _unschedulable(spec: Manifest, message: str) -> Blocker:
    # What follows is about making room, and "not found" there is no word on any object of the user's.
    message = re.split(r" no new claims to deallocate| still not schedulable| preemption:|(?<=\.) not found", message)[
        0
    ]
    if re.search(r"unbound immediate PersistentVolumeClaims|binding volumes", message):
        sources = (volume.get("persistentVolumeClaim") for volume in spec.get("volumes") or ())
        claims = " or ".join(source["claimName"] for source in sources if source)
        advice = "If that lasts, `kubectl describe pvc` says why; it may need a StorageClass with its access mode."
        return Blocker(Reason.CLAIM_PENDING, f"Waiting for a volume for the claim {claims or 'of the pod'}. {advice}")
    extended = [name for _, each in template.containers(spec) for name in template.limits(each) if "/" in name]
    if any(f"Insufficient {name}" in message for name in extended) or "cannot allocate all claims" in message:
        return Blocker(Reason.NO_GPU, f"Waiting for a GPU: {message} For CPU training set spec.gpus.count to 0.")
    return _missing(message) or Blocker(Reason.UNSCHEDULABLE, f"Waiting for a node: {message}")


def _missing(message: str) -> Blocker | None:
    reason = next((reason for reason, pattern in _MISSING.items() if re.search(pattern, message)), None)
    return Blocker(reason, f"{message.rstrip('.')}. Work resumes when it is there.") if reason else None
