"""How the pods of one attempt find each other: the variables that torchrun reads, and a headless Service."""

import re
from dataclasses import dataclass

from rungwise.api import GROUP, TUNING_LABEL, hashes
from rungwise.api.base import Manifest
from rungwise.api.errors import SpecError
from rungwise.api.spec import TuningSpec
from rungwise.api.trial import Attempt
from rungwise.api.tuning import Tuning
from rungwise.lifecycle import names
from rungwise.pods import template

RANK_LABEL = f"{GROUP}/node-rank"
_PORT = 29500
_SHARED_PORTS = range(20000, 29500)  # Below those of NodePorts and of outgoing connections.
_NNODES = re.compile(r"(?<!\S)--nnodes[= ](\d+)(?!\S)")


@dataclass(frozen=True)
class Rendezvous:
    nodes: int
    rank: int
    processes: int
    address: str
    port: int

    @property
    def fields(self) -> dict[str, str]:
        """For $(trial...)."""
        values = {"nodes": self.nodes, "nodeRank": self.rank, "procsPerNode": self.processes}
        return {
            key: str(value) for key, value in (values | {"masterAddr": self.address, "masterPort": self.port}).items()
        }

    @property
    def variables(self) -> dict[str, str]:
        """A trial of one pod gets none, so that its torchrun keeps its own defaults."""
        keys = ("PET_NNODES", "PET_NODE_RANK", "PET_NPROC_PER_NODE", "PET_MASTER_ADDR", "PET_MASTER_PORT")
        return dict(zip(keys, self.fields.values(), strict=True)) if self.nodes > 1 else {}


def plan(tuning: Tuning, attempt: Attempt, rank: int, is_cluster: bool) -> Rendezvous:
    shares_ports = not is_cluster or template.pod_spec(tuning.spec).get("hostNetwork")
    port = _SHARED_PORTS[int(hashes.digest(attempt.pod), 16) % len(_SHARED_PORTS)] if shares_ports else _PORT
    address = f"{attempt.pod}.{service_name(tuning)}" if is_cluster and attempt.nodes else "127.0.0.1"
    return Rendezvous(len(attempt.pods), rank, max(1, attempt.gpus_per_pod), address, port)


def service_name(tuning: Tuning) -> str:
    return f"rungwise-{hashes.digest(tuning.metadata.uid)}"


def service(tuning: Tuning) -> Manifest:
    """One for the whole Tuning. It gives each pod a DNS name before the pod is ready."""
    label = {TUNING_LABEL: names.label_value(tuning.name)}
    metadata = {
        "name": service_name(tuning),
        "namespace": tuning.metadata.namespace,
        "labels": label,
        "ownerReferences": [names.owned_by(tuning).to_dict()],
    }
    spec = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": label}
    return {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}


def join(pod: Manifest, tuning: Tuning, attempt: Attempt, rank: int) -> None:
    metadata = pod["metadata"]
    pod["spec"] |= {"hostname": metadata["name"], "subdomain": service_name(tuning)}
    if pod["spec"].get("hostNetwork") and pod["spec"].get("dnsPolicy", "ClusterFirst") == "ClusterFirst":
        pod["spec"]["dnsPolicy"] = "ClusterFirstWithHostNet"  # The node's resolver knows no Service.
    metadata["labels"][RANK_LABEL] = str(rank)
    if tuning.spec.is_queued:
        metadata["labels"]["kueue.x-k8s.io/pod-group-name"] = attempt.pod
        # No pod of a group is ever replaced. Unless told so, Kueue would keep a pruned group's quota for that.
        group = {"pod-group-total-count": str(len(attempt.pods)), "retriable-in-group": "false"}
        metadata["annotations"] |= {f"kueue.x-k8s.io/{key}": value for key, value in group.items()}


def check(spec: TuningSpec) -> None:
    """torchrun would wait for peers that never come, or train on each pod apart."""
    pod = template.pod_spec(spec)
    container = template.training_container(pod, spec.container)
    line = " ".join(text for _, text, is_argument in template.texts(container) if is_argument)
    if re.search(r"torchrun|torch\.distributed\.(run|launch)", line):
        if (found := _NNODES.search(line)) and int(found[1]) != spec.nodes:
            message = (
                f"is {spec.nodes}, but torchrun has --nnodes={found[1]}. Set nodes: {found[1]}, and drop the flag."
            )
            raise SpecError("spec.nodes", message)
        if spec.nodes > 1 and "--standalone" in line.split():
            raise SpecError("spec.nodes", "cannot be combined with torchrun's --standalone. Drop the flag.")
    if spec.nodes > 1 and (given := pod.keys() & {"hostname", "subdomain"}):
        raise SpecError(f"spec.template.spec.{min(given)}", "is set by Rungwise for a trial of several pods.")
