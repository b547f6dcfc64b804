"""What pods ask for and what their ends mean, with hardware and add-ons that the development cluster lacks."""

import pytest

from rungwise.api.errors import SpecError
from rungwise.pods import accelerators, crash_log
from rungwise.pods.status import view_pod
from rungwise.validation.checks import check_spec, preview_pod, spec_advice
from rungwise.validation.stored import read_tuning
from tests.unit.lifecycle.rig import Rig, exited, manifest, pod, spec_of
from tests.unit.lifecycle.test_failures import LOW_MEMORY
from tests.unit.lifecycle.test_pods import SITE, built, with_container


@pytest.mark.parametrize(
    ("limits", "counted"),
    [
        ({"google.com/tpu": 4}, 4),
        ({"aws.amazon.com/neuron": 1}, 1),
        ({"aws.amazon.com/neuroncore": 2}, 2),
        ({"habana.ai/gaudi": "8"}, 8),
        ({"nvidia.com/mig-1g.10gb": 1}, 1),
        ({"nvidia.com/gpu.shared": 1}, 1),
        ({"nvidia.com/a100": 2}, 2),
        ({"nvidia.com/gpu": 2, "nvidia.com/gpumem": 3000, "nvidia.com/gpucores": 30}, 2),
        ({"nvidia.com/gpumem-percentage": 50}, 1),
        ({"volcano.sh/vgpu-number": 1, "volcano.sh/vgpu-memory": 3000}, 1),
        ({"aliyun.com/gpu-mem": 8}, 1),
    ],
)
def test_a_template_with_its_own_accelerator_gets_no_second(limits, counted):
    template = with_container(resources={"limits": limits})
    assert built(**template)["containers"][0]["resources"]["limits"] == limits
    assert accelerators.count(spec_of(**template)) == counted


def test_a_resource_claim_is_the_trials_accelerator():
    claims = {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "one-gpu"}]}
    template = with_container(claims, resources={"claims": [{"name": "gpu"}]})
    assert built(**template)["containers"][0]["resources"] == {"claims": [{"name": "gpu"}]}
    assert accelerators.count(spec_of(**template)) == 1
    assert accelerators.count(spec_of(**template, gpus={"count": 0})) == 0


@pytest.mark.parametrize("device", ["rdma/hca", "vpc.amazonaws.com/efa", "nvidia.com/hostdev", "nvidia.com/mlnxnics"])
def test_a_network_device_is_no_accelerator(device):
    limits = built(**with_container(resources={"limits": {device: 1}}))["containers"][0]["resources"]["limits"]
    assert limits == {device: 1, "nvidia.com/gpu": "1"}


def test_autoscalers_leave_trials_alone_unless_the_template_says_otherwise():
    karpenter, autoscaler = "karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/safe-to-evict"
    spec = with_container()
    spec["template"]["metadata"] = {"annotations": {autoscaler: "true"}}
    for given, expected in (with_container(), ["true", "false"]), (spec, ["true", "true"]):
        annotations = preview_pod(read_tuning(manifest(**given))[0], SITE, {"x": 1})["metadata"]["annotations"]
        assert [annotations[karpenter], annotations[autoscaler]] == expected


@pytest.mark.parametrize(("amount", "hint"), [("512m", "Did you mean 512Mi?"), (16, "Add a unit")])
def test_a_memory_limit_of_a_few_bytes_is_refused_and_such_a_request_is_advice(amount, hint):
    with pytest.raises(SpecError) as refusal:
        check_spec(spec_of(**with_container(resources={"limits": {"memory": amount}})))
    assert refusal.value.path == "spec.template.spec.containers[0].resources.limits.memory"
    assert hint in str(refusal.value)
    spec = spec_of(**with_container(resources={"requests": {"memory": amount}, "limits": {"memory": "1181116006400m"}}))
    check_spec(spec)
    assert [hint in advice for advice in spec_advice(spec)] == [True]


def test_an_eviction_for_a_sidecars_memory_is_not_blamed_on_the_parameters():
    message = f"{LOW_MEMORY}Container proxy was using 9Gi, request is 1Gi, has larger consumption of memory. "
    rig = Rig()
    assert rig.end(rig.start(), exited(137, failure_reason="Evicted", failure_message=message)) == "Retrying"
    assert "Container proxy" in rig[0].message


@pytest.mark.parametrize(
    ("reason", "message"),
    [
        ("UnexpectedAdmissionError", "Pod was rejected: Allocate failed due to no healthy devices present"),
        ("OutOfnvidia.com/gpu", "Node didn't have enough resource: nvidia.com/gpu"),
        ("Evicted", "Pod was rejected: The node had condition: [DiskPressure]. "),
    ],
)
def test_a_rejection_is_a_blocker_unless_the_attempt_had_run(reason, message):
    rejected = pod(over=True, started_at=None, failure_reason=reason, failure_message=message)
    rig = Rig()
    rig.start()
    assert rig.end(0, rejected) == "Retrying"
    assert rig[0].disruptions == 1
    rig.store(0, rig.unstarted(0))
    assert rig.end(0, rejected) == "NodeRejected"
    assert rig[0].disruptions == 1


def test_kueues_reason_for_a_preemption_is_kept():
    why = {"type": "TerminationTarget", "status": "True", "reason": "WorkloadEvictedDueToPreempted", "message": "For b"}
    seen = view_pod({"metadata": {"name": "a", "uid": "1"}, "status": {"conditions": [why]}})
    assert seen.disruption == "WorkloadEvictedDueToPreempted: For b"


@pytest.mark.parametrize(
    "line",
    [
        "RuntimeError: CUDA driver error: out of memory",
        "RuntimeError: Triton Error [CUDA]: out of memory",
        "Cuda failure 2 'out of memory'",
        "Failed to CUDA calloc 6291456 bytes",
        "cupy.cuda.memory.OutOfMemoryError: Out of memory allocating 8,000,000,000 bytes",
        "cupy_backends.cuda.api.runtime.CUDARuntimeError: cudaErrorMemoryAllocation: out of memory",
        "numba.cuda.cudadrv.driver.CudaAPIError: [2] Call to cuMemAlloc results in CUDA_ERROR_OUT_OF_MEMORY",
    ],
)
def test_other_libraries_words_for_a_full_gpu(line):
    rig = Rig()
    assert rig.end(rig.start(), exited(1), f"training\n{line}\n") == "GPUOutOfMemory"


@pytest.mark.parametrize(
    "prefix",
    [
        "2026-01-05 10:00:00.123456: I external/local_xla/xla/stream_executor/cuda/cuda_driver.cc:1193]",
        "E0000 00:00:1767607200.123456      71 cuda_executor.cc:1193]",
    ],
)
def test_an_allocation_that_tensorflow_got_over_does_not_explain_a_crash(prefix):
    log = f"{prefix} failed to allocate 7.9GiB from device: CUDA_ERROR_OUT_OF_MEMORY: out of memory\nKeyError: 'lr'\n"
    rig = Rig()
    assert rig.end(rig.start(), exited(1), log) == "Error"
    assert crash_log.crash(log).line == "KeyError: 'lr'"
