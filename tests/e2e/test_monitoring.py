"""A real Prometheus scrapes a run, and the dashboards' own queries are compared with the Trials."""

import json
import math
import re
from collections import Counter
from string import Template

import pytest

from tests.e2e.harness import CHART, program, run, tuning, wait
from tests.e2e.held import HOLD, held_pods, release
from tests.e2e.prometheus import prometheus_on_node
from tests.health import argocd_health, flux_health

pytestmark = pytest.mark.exclusive

SCRIPT = (
    HOLD
    + """
x = trial.params()["x"]
if x == 0.7:
    raise SystemExit(3)
trial._nvml.news = lambda: [{"index": 0, "samples": 1, "utilization": 0.5, "peakMemory": 9, "memory": 99}]
trial.report(step=1, loss=x)
if x == 0.2:
    hold()
trial.report(step=3, loss=x / 2)
"""
)
# One at a time, these succeed, are pruned, fail, and wait to be released.
POINTS = [{"x": x} for x in (0.4, 0.9, 0.7, 0.2)]
DASHBOARDS = [json.loads(path.read_text()) for path in (CHART / "files/dashboards").iterdir()]
QUERIES = {
    (dashboard["uid"].removeprefix("rungwise-"), panel["title"], target["refId"]): target["expr"]
    for dashboard in DASHBOARDS
    for panel in dashboard["panels"]
    for target in panel.get("targets", [])
}
EMPTY_WHEN_ALL_IS_WELL = {("tuning", "Blocked by", "A"), ("fleet", "API errors", "A")}


@pytest.fixture
def monitor_crd(cluster):
    """The Prometheus operator's own is not here. With this one, the chart installs its ServiceMonitor."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "monitoring.coreos.com",
        "scope": "Namespaced",
        "names": {"kind": "ServiceMonitor", "plural": "servicemonitors"},
    }
    spec["versions"] = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    metadata = {"name": "servicemonitors.monitoring.coreos.com"}
    crd = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": metadata,
        "spec": spec,
    }
    cluster.require_development()
    cluster.kubectl("apply", "-f", "-", input=json.dumps(crd))
    cluster.kubectl("wait", "--for=condition=Established", f"crd/{metadata['name']}")


def test_dashboards_and_alerts_agree_with_the_trials(cluster, ns, tmp_path, monitor_crd):
    cluster.reinstall(metrics={"trialSeries": 8, "serviceMonitor": {"enabled": True}})
    with prometheus_on_node(cluster, tmp_path) as prometheus:

        def panel(board, title, reference="A", name="watched"):
            expression = Template(QUERIES[board, title, reference])
            return prometheus.query(expression.substitute(namespace=ns.name, tuning=name, __rate_interval="5m"))

        def shows(title, expected):
            def shown():
                return {key: value for key, value in panel("tuning", title).items() if value}

            wait(lambda: shown() == expected, 30, lambda: f"{title} shows {shown()}, not {expected}")

        def empty_panels():
            return {key for key in QUERIES if all(math.isnan(value) for value in panel(*key).values())}

        scheduler = {"algorithm": "asha", "minSteps": 1, "reductionFactor": 3}
        search = {"maxTrials": 4, "maxSteps": 3, "scheduler": scheduler, "initialPoints": POINTS}
        ns.apply(tuning("watched", SCRIPT, gpus={"count": 1}, **search))
        ns.apply(tuning("starved", SCRIPT, gpus={"count": 5}))
        (pod,) = held_pods(ns, "watched", 1)

        # While a trial runs, every query has something to show.
        shows("Live learning curves", {(ns.trials("watched")[3]["metadata"]["name"],): 0.2})
        ns.wait(lambda: panel("tuning", "Blocked by", name="starved") == {("NoGPU",): 1})
        wait(lambda: empty_panels() <= EMPTY_WHEN_ALL_IS_WELL, 30, lambda: f"empty: {empty_panels()}")
        assert panel("fleet", "What is blocked")[ns.name, "NoGPU", "starved"] == 1
        assert panel("fleet", "Leaders") == {(): 1}
        ns.wait(lambda: prometheus.query(f'ALERTS{{alertname="RungwiseTuningBlocked", namespace="{ns.name}"}}'))
        assert {rule["health"] for rule in prometheus.get("rules")["groups"][0]["rules"]} == {"ok"}
        assert_variables_offer(prometheus, namespace=ns.name, tuning="watched")
        exposed = cluster.tuning_metrics().text
        run(program("promtool"), "check", "metrics", input=exposed)
        assert argocd_health(ns.tuning("starved"))["status"] == "Progressing"

        release(ns, pod)
        finished = ns.wait_finished("watched")
        trials = [trial["status"] for trial in ns.trials("watched")]
        assert [trial["phase"] for trial in trials] == ["Succeeded", "Pruned", "Failed", "Succeeded"]
        assert (argocd_health(finished)["status"], flux_health(finished)) == ("Healthy", "current")

        def assert_final_values():
            shows("Phase", {("Succeeded",): 1})
            shows("Trials by phase", Counter((trial["phase"],) for trial in trials))
            shows("Trials by reason", Counter((trial["phase"], trial["reason"]) for trial in trials))
            shows("Best value", {("loss",): 0.1})
            shows("Progress", {(): 1})
            shows("Trials at each rung", {("1",): 3})
            shows("Prunes, stalls and disruptions", {(): 1})
            shows("Training saved", {(): pytest.approx(2 / 9)})
            shows("GPU time", {(): pytest.approx(sum(trial.get("gpuSeconds", 0) for trial in trials), abs=0.01)})
            shows("Live learning curves", {})

        assert_final_values()

        # A new process, with no series of trials, gets the same numbers from the Trials.
        cluster.reinstall(metrics={"public": True})
        assert 'tuning="watched"' in cluster.scrape("")[1]
        prometheus.discover()
        leader = cluster.leader()["metadata"]["name"]
        ns.wait(lambda: prometheus.query("count by (pod) (rungwise_trials)").keys() == {(leader,)})
        assert_final_values()

        ns.delete("Tuning")
        ns.wait(lambda: not prometheus.query(f'{{namespace="{ns.name}"}}'))


def assert_variables_offer(prometheus, **expected):
    variables = [v for dashboard in DASHBOARDS for v in dashboard["templating"]["list"] if v["type"] == "query"]
    assert {variable["name"] for variable in variables} == set(expected)
    for variable in variables:
        query = Template(variable["query"]).substitute(expected)
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", query).groups()
        assert expected[variable["name"]] in prometheus.get(f"label/{label}/values", **{"match[]": series})
