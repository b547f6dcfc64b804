"""The GPUs and other accelerators of a trial: those that its template asks for, or else those of `spec.gpus`."""

import re

from rungwise.api.base import Manifest
from rungwise.api.spec import TuningSpec
from rungwise.pods import template

_DEVICE = re.compile(
    r"/(v?gpu|mig-|i915$|xe$|tpu|neuron|gaudi|Ascend|mlu|dcu)|^cloud-tpus\."
    r"|^nvidia\.com/([A-Z]|[a-z]{1,2}\d)"  # A resource named after its model, such as nvidia.com/a100.
)
# Amounts of one device, such as HAMi's megabytes and percent. They are no count of devices.
_SHARE = re.compile(r"/(v?gpu|v?mlu|v?dcu|Ascend\w*)[-.]?(mem|core)")


def own_limits(spec: TuningSpec) -> dict[str, object]:
    """The accelerator limits that the template sets itself, on the training container."""
    limits = template.limits(_training(spec))
    return {name: amount for name, amount in limits.items() if name == spec.gpus.resource or _DEVICE.search(name)}


def count(spec: TuningSpec) -> int:
    """For GPU time. A slice, a share or a claim counts as one."""
    limits = own_limits(spec)
    if not limits:
        return len(_claims(spec)) if spec.gpus.count and _claims(spec) else spec.gpus.count
    devices = [str(amount) for name, amount in limits.items() if not _SHARE.search(name)]
    return sum(int(amount) for amount in devices if amount.isdecimal()) if devices else 1


def is_cuda(spec: TuningSpec) -> bool:
    """Whether PyTorch would reach them through `torch.cuda`, as it does AMD's. What a claim holds is not known."""
    names = own_limits(spec) or (() if _claims(spec) else [spec.gpus.resource])
    return count(spec) > 0 and any(name.startswith(("nvidia.com/", "amd.com/")) for name in names)


def add_to(spec: TuningSpec, pod: Manifest, training: Manifest) -> None:
    limits = own_limits(spec)
    if not limits and spec.gpus.count:
        limits = {spec.gpus.resource: str(spec.gpus.count)}
        if not _claims(spec):
            training["resources"] = (training.get("resources") or {}) | {"limits": template.limits(training) | limits}
    if not count(spec) and not _claims(spec):
        # A CUDA image sets this to "all", which shows it the node's GPUs although it asks for none.
        training["env"] = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}, *(training.get("env") or ())]
    tolerations = pod["tolerations"] = pod.get("tolerations") or []
    for name, amount in limits.items():
        if str(amount) != "0" and not any(each.get("key") == name for each in tolerations):
            tolerations.append({"key": name, "operator": "Exists", "effect": "NoSchedule"})
    if not tolerations:
        del pod["tolerations"]


def _claims(spec: TuningSpec) -> list[Manifest]:
    """Dynamic resource allocation."""
    return (_training(spec).get("resources") or {}).get("claims") or template.pod_spec(spec).get("resourceClaims") or []


def _training(spec: TuningSpec) -> Manifest:
    return template.training_container(template.pod_spec(spec), spec.container)
