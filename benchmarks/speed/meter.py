"""What the operator has used, from its own metrics."""

from dataclasses import dataclass

from tests.e2e.harness import SYSTEM, Cluster


@dataclass(frozen=True)
class Usage:
    api_writes: float
    """Every request but a GET, TokenReviews and Events too; not the Lease, nor the check of this meter's token."""
    trial_writes: float
    requests: float
    reports: float
    cpu_seconds: float


class Meter:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._start = usage(cluster)

    def since_start(self) -> Usage:
        now = usage(self._cluster)
        return Usage(**{name: value - getattr(self._start, name) for name, value in vars(now).items()})


def usage(cluster: Cluster) -> Usage:
    metrics = cluster.tuning_metrics()
    calls = [sample for sample in metrics.samples if sample.name == "rungwise_api_requests_total"]
    writes = [each for each in calls if each.labels["method"] != "GET" and each.labels["resource"] != "leases"]
    scrapes = sum(each.value for each in writes if each.labels["resource"] == "subjectaccessreviews")
    return Usage(
        api_writes=sum(each.value for each in writes) - 2 * scrapes,  # Each has a TokenReview too.
        trial_writes=sum(each.value for each in writes if each.labels["resource"] == "tuningtrials/status"),
        requests=metrics.value("rungwise_report_requests_total", code="200") or 0,
        reports=metrics.value("rungwise_reports_total") or 0,
        cpu_seconds=metrics.value("process_cpu_seconds_total"),
    )


def memory_mib(cluster: Cluster, field: str) -> float:
    """A line of the operator's /proc files: Pss for its share now, VmHWM for its peak."""
    pod = cluster.leader()["metadata"]["name"]
    text = cluster.kubectl("exec", "-n", SYSTEM, pod, "--", "cat", "/proc/1/smaps_rollup", "/proc/1/status").stdout
    return next(int(line.split()[1]) / 1024 for line in text.splitlines() if line.startswith(f"{field}:"))
