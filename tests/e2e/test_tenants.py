"""One team's trouble stops no other. How little it slows them is measured in benchmarks/speed/neighbours.py."""

import contextlib
import functools

import pytest

from tests.e2e import neighbours
from tests.e2e.cases import in_order, phases, script, wait_succeeded
from tests.e2e.harness import tuning

pytestmark = pytest.mark.exclusive
GROUPS = {
    "requests": [neighbours.large_batches, neighbours.unfinished_uploads],
    "sizes": [neighbours.huge_spaces, functools.partial(neighbours.large_templates, pods=20)],
    "refusals": [neighbours.no_pod_quota, neighbours.hanging_webhook, neighbours.trial_quota],
}


@pytest.mark.parametrize(
    "group", [pytest.param(name, marks=() if name == "requests" else pytest.mark.slow) for name in GROUPS]
)
def test_a_healthy_tuning_runs_beside_noisy_neighbours(cluster, new_namespace, group):
    def terms():
        return cluster.operator_logs(tail=None).count("Leading"), cluster.leader()["status"]["containerStatuses"]

    ns = new_namespace()
    with contextlib.ExitStack() as stack:
        before = terms()
        for trouble in GROUPS[group]:
            stack.enter_context(trouble(new_namespace()))
        before = terms() if group == "sizes" else before  # That one restarts the operator itself.
        body = "for step in (1, 3): trial.report(step=step, loss=trial.params()['x'])"
        ns.apply(tuning("healthy", script(body), maxSteps=3, **in_order([0.1, 0.2, 0.05])))
        wait_succeeded(ns, "healthy", 60)
        assert phases(ns, "healthy") == ["Succeeded", "Pruned", "Succeeded"]
        assert terms() == before
        assert cluster.operator_metrics().value("process_resident_memory_bytes") < 400 << 20


def test_a_finished_tuning_keeps_its_metrics_and_a_retry_made_while_the_operator_is_away_runs(cluster, ns):
    def series():
        samples = cluster.tuning_metrics().samples
        ours = (each for each in samples if each.labels.get("namespace") == ns.name and "reports" not in each.name)
        return {(each.name, *sorted(each.labels.items())): each.value for each in ours}

    body = "sys.exit(1) if (index, attempt) == (1, 1) else trial.report(step=3, loss=-index)"
    ns.apply(tuning("done", script(body), maxSteps=3, maxTrials=2, gpus={"count": 1}))
    wait_succeeded(ns, "done")
    before = series()
    cluster.restart_operator()
    assert ns.wait(series) == before

    with cluster.operator_down():
        ns.patch("TuningTrial", ns.trials()[1]["metadata"]["name"], {"spec": {"retry": 1}})
    ns.wait(lambda: ns.tuning("done")["status"]["best"]["value"] == -1)
