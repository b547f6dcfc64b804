"""A healthy Tuning beside each kind of noisy neighbour, against the same Tuning in the quiet."""

import itertools
import json
from collections.abc import Iterator
from statistics import median

from benchmarks.speed.meter import memory_mib
from benchmarks.speed.rows import Row
from tests.e2e.harness import Namespace, tuning
from tests.e2e.neighbours import TROUBLES

MEMORY_LIMIT_MIB = 1024
# Each trial is the best at nine rungs and pruned at the tenth.
HEALTHY = """
import time
began = time.time()
import json, rungwise_trial as trial

index, verdicts = int(trial.name().rpartition("-")[2]), []
for rung in range(9):
    time.sleep(0.1)
    before = time.perf_counter()
    trial.report(step=2**rung, loss=-index)
    verdicts.append(time.perf_counter() - before)
print(json.dumps({"began": began, "ended": time.time(), "verdicts": verdicts[1:]}))
trial.report(step=512, loss=index)
"""


def measure(ns: Namespace) -> Iterator[Row]:
    cluster = ns.cluster
    cluster.restart_operator()
    _healthy(ns)  # The first one pays for imports.
    quiet_verdict, quiet_gap = _healthy(ns)
    for what, trouble in TROUBLES.items():
        noisy = Namespace(cluster)
        try:
            with trouble(noisy):
                verdict, gap = _healthy(ns)
                peak = memory_mib(cluster, "VmHWM")
        finally:
            noisy.remove(wait_for_pods=True)
            ns.wait(lambda noisy=noisy: not noisy.trials(), 300)
        yield Row(f"Beside {what}: verdict", verdict, "ms", "quiet", quiet_verdict, at_most=2)
        yield Row(f"Beside {what}: next pod", gap, "s", "quiet", quiet_gap, at_most=2)
        yield Row(f"Beside {what}: peak memory", peak, "MiB", at_most=MEMORY_LIMIT_MIB)
        restarts = cluster.leader()["status"]["containerStatuses"][0]["restartCount"]
        lost = cluster.operator_logs(tail=None).count("no longer leading")
        yield Row(f"Beside {what}: Leases lost and crashes", lost + restarts, "", at_most=0)


def _healthy(ns: Namespace) -> tuple[float, float]:
    """The median verdict in ms, and the median seconds from a prune to the next trial's first instruction."""
    scheduler = {"minSteps": 1, "reductionFactor": 2}
    ns.apply(tuning("healthy", HEALTHY, maxTrials=7, maxSteps=1024, scheduler=scheduler))
    ns.kubectl("wait", "--for=condition=Complete", "tuning/healthy", "--timeout=300s")
    runs = [json.loads(trial["status"]["logTail"].splitlines()[0]) for trial in ns.trials()]
    ns.kubectl("delete", "tuning", "healthy", "--cascade=foreground")
    gaps = [after["began"] - before["ended"] for before, after in itertools.pairwise(runs[1:])]
    return 1000 * median(seconds for run in runs for seconds in run["verdicts"]), median(gaps)
