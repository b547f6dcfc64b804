"""Lets any user write to the checkpoint volume, and leaves the owners of other volumes alone.

A new disk belongs to root. `fsGroup` opens it, but the kubelet applies that to every writable volume of the pod. So a
trial with other such volumes only joins the group, and a setup pod that mounts nothing else gives the volume to it.
"""

from rungwise.api.base import Manifest
from rungwise.api.spec import TuningSpec
from rungwise.pods import template

_FALLBACK_GROUP = 65532
# These are the pod's own, or the kubelet never changes their owner.
_UNAFFECTED = {"emptyDir", "configMap", "secret", "downwardAPI", "projected", "ephemeral", "hostPath", "nfs", "image"}


def grant(spec: TuningSpec, pod: Manifest) -> None:
    if not _is_ours_to_choose(spec):
        return
    security = pod["securityContext"] = pod.get("securityContext") or {}
    group = security.get("runAsGroup", _FALLBACK_GROUP)
    if not _has_other_volumes(spec, pod):
        security["fsGroup"] = group
        security.setdefault("fsGroupChangePolicy", "OnRootMismatch")
    elif group not in (groups := security.get("supplementalGroups") or []):
        security["supplementalGroups"] = [*groups, group]


def needs_setup(spec: TuningSpec) -> bool:
    return _is_ours_to_choose(spec) and _has_other_volumes(spec, template.pod_spec(spec))


def without_grant(spec: TuningSpec, manifest: Manifest) -> Manifest | None:
    """For a policy that forbids choosing a group, as OpenShift's does. None if none was chosen."""
    given = template.pod_spec(spec).get("securityContext") or {}
    if (manifest["spec"].get("securityContext") or {}) == given:
        return None
    return manifest | {"spec": manifest["spec"] | {"securityContext": given}}


def _is_ours_to_choose(spec: TuningSpec) -> bool:
    given = template.pod_spec(spec).get("securityContext") or {}
    return spec.checkpoints is not None and spec.checkpoints.set_group is not False and "fsGroup" not in given


def _has_other_volumes(spec: TuningSpec, pod: Manifest) -> bool:
    assert spec.checkpoints is not None
    return any(
        not source.get("readOnly") and source.get("claimName") != spec.checkpoints.claim_name
        for volume in pod.get("volumes") or ()
        for kind, source in volume.items()
        if kind not in _UNAFFECTED and isinstance(source, dict)
    )
