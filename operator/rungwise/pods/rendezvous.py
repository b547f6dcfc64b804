"""How the pods of one attempt find each other: their ranks, an address, and a headless Service."""

from dataclasses import dataclass

from rungwise.api import GROUP, TUNING_LABEL, hashes
from rungwise.api.base import Manifest
from rungwise.api.trial import Attempt
from rungwise.api.tuning import Tuning
from rungwise.lifecycle import names
from rungwise.lifecycle.timeouts import PLACEMENT_TIMEOUT_IN_A_QUEUE, START_TIMEOUT
from rungwise.pods import template

RANK_LABEL = f"{GROUP}/node-rank"
_PORT = 29500
_SHARED_PORTS = range(20000, 29500)  # Below those of NodePorts and of outgoing connections.


@dataclass(frozen=True)
class Rendezvous:
    nodes: int
    rank: int
    processes: int
    address: str
    port: int
    timeout: int
    """A pod waits so many seconds for the others."""

    @property
    def fields(self) -> dict[str, str]:
        """For $(trial...)."""
        values = {"nodes": self.nodes, "nodeRank": self.rank, "procsPerNode": self.processes}
        return {
            key: str(value) for key, value in (values | {"masterAddr": self.address, "masterPort": self.port}).items()
        }


def plan(tuning: Tuning, attempt: Attempt, rank: int, is_cluster: bool) -> Rendezvous:
    shares_ports = not is_cluster or template.pod_spec(tuning.spec).get("hostNetwork")
    port = _SHARED_PORTS[int(hashes.digest(attempt.pod), 16) % len(_SHARED_PORTS)] if shares_ports else _PORT
    address = f"{attempt.pod}.{service_name(tuning)}" if is_cluster and attempt.nodes else "127.0.0.1"
    # The operator's own clocks must run out first, since they name the pod that is late.
    policy = tuning.spec.failure_policy
    patience = (policy.start_timeout or START_TIMEOUT) + 2 * (policy.placement_timeout or PLACEMENT_TIMEOUT_IN_A_QUEUE)
    return Rendezvous(len(attempt.pods), rank, max(1, attempt.gpus_per_pod), address, port, round(patience))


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
    # Kueue may take pods that name no queue, so every gang says that it is one.
    metadata["labels"]["kueue.x-k8s.io/pod-group-name"] = attempt.pod
    # No pod of a group is ever replaced. Unless told so, Kueue would keep a pruned group's quota for that.
    group = {"pod-group-total-count": str(len(attempt.pods)), "retriable-in-group": "false"}
    metadata["annotations"] |= {f"kueue.x-k8s.io/{key}": value for key, value in group.items()}
