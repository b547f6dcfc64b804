"""The chart as Helm renders it, and its alerts as promtool evaluates them."""

import json
from pathlib import Path

import pytest
import yaml

import rungwise
import rungwise_trial
from tests.e2e.harness import CHART, ROOT, program, render_chart, run


def only(objects, kind):
    (found,) = [obj for obj in objects if obj["kind"] == kind]
    return found


def test_the_default_install_needs_nothing_but_kubernetes():
    kinds = {obj["kind"] for obj in render_chart()}
    rbac = {"ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"}
    assert kinds == rbac | {"CustomResourceDefinition", "Deployment", "Service", "Pod"}


def test_chart_operator_and_client_have_one_version():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == rungwise.__version__ == rungwise_trial.__version__


def test_crds_come_through_unchanged_and_are_kept():
    rendered = {obj["metadata"]["name"]: obj for obj in render_chart() if obj["kind"] == "CustomResourceDefinition"}
    sources = [yaml.safe_load(path.read_text()) for path in (ROOT / "crds").glob("*.yaml")]
    assert len(rendered) == len(sources) == 2
    for source in sources:
        crd = rendered[source["metadata"]["name"]]
        assert crd["spec"] == source["spec"]
        assert crd["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"


def test_a_namespaced_operator_may_only_review_tokens_and_read_its_crd_cluster_wide():
    objects = render_chart(namespaces=["team-a", "123"])
    bindings = [obj for obj in objects if obj["kind"] == "ClusterRoleBinding"]
    (role_name,) = [obj["roleRef"]["name"] for obj in bindings if obj["subjects"][0]["name"] == "rungwise"]
    (role,) = [obj for obj in objects if obj["kind"] == "ClusterRole" and obj["metadata"]["name"] == role_name]
    resources = [name for rule in role["rules"] for name in rule.get("resourceNames", rule["resources"])]
    assert resources == ["tokenreviews", "subjectaccessreviews", "tuningtrials.rungwise.dev"]
    bound_in = {obj["metadata"]["namespace"] for obj in objects if obj["kind"] == "RoleBinding"}
    assert bound_in == {"team-a", "123", "rungwise-system"}


def test_options_reach_the_operators_pod():
    placement = {
        "imagePullSecrets": [{"name": "pull"}],
        "nodeSelector": {"pool": "system"},
        "tolerations": [{"key": "system", "operator": "Exists"}],
        "affinity": {"nodeAffinity": {}},
        "topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": "zone"}],
        "priorityClassName": "high",
    }
    digest = "sha256:" + "0" * 64
    objects = render_chart(
        replicas=2,
        image={"registry": "example.com", "digest": digest},
        reports={"bytesPerSecond": 10_000_000},
        resources={"limits": {"memory": "2Gi"}},
        podLabels={"team": "ml", "app.kubernetes.io/name": "must-not-break-the-selector"},
        **placement,
    )
    template = only(objects, "Deployment")["spec"]["template"]
    (container,) = template["spec"]["containers"]
    assert {field: template["spec"][field] for field in placement} == placement
    assert container["image"] == f"example.com/rungwise/operator@{digest}"
    assert container["resources"]["limits"] == {"memory": "2Gi"}
    assert {"name": "RUNGWISE_REPORT_BYTES_PER_SECOND", "value": "10000000"} in container["env"]
    selector = only(objects, "PodDisruptionBudget")["spec"]["selector"]["matchLabels"]
    assert template["metadata"]["labels"] == selector | {"team": "ml"}


def test_monitoring_objects_carry_the_files_and_the_labels_that_find_them():
    found_by = {"enabled": True, "labels": {"release": "stack"}}
    metrics = {"serviceMonitor": found_by, "prometheusRule": found_by, "dashboards": {"enabled": True}}
    objects = render_chart(metrics=metrics)
    monitor, rules = only(objects, "ServiceMonitor"), only(objects, "PrometheusRule")
    assert monitor["metadata"]["labels"]["release"] == rules["metadata"]["labels"]["release"] == "stack"
    assert rules["spec"] == yaml.safe_load((CHART / "files/alerts.yaml").read_text())
    maps = [obj for obj in objects if obj["kind"] == "ConfigMap"]
    assert [obj["metadata"]["labels"]["grafana_dashboard"] for obj in maps] == ["1", "1"]
    shipped = {name: json.loads(text) for obj in maps for name, text in obj["data"].items()}
    assert shipped == {path.name: json.loads(path.read_text()) for path in (CHART / "files/dashboards").iterdir()}


@pytest.mark.parametrize(
    ("setting", "named"),
    [("replica=2", "replica"), ("log.format=xml", "format"), ("namespaces={Team_A}", "namespaces")],
)
def test_a_wrong_value_is_refused_by_name(setting, named):
    done = run(program("helm"), "template", CHART, "--set", setting, check=False)
    assert done.returncode != 0
    assert named in done.stderr


def test_every_alert_passes_its_promtool_test():
    cases = Path(__file__).with_name("alerts_test.yaml")
    run(program("promtool"), "test", "rules", cases)
    (group,) = yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"]
    checks = [check for test in yaml.safe_load(cases.read_text())["tests"] for check in test["alert_rule_test"]]
    assert {check["alertname"] for check in checks if "exp_alerts" in check} == {r["alert"] for r in group["rules"]}


def test_a_mesh_can_find_each_replica_and_the_test_pod_can_opt_out():
    opt_out = {"podLabels": {"sidecar.istio.io/inject": "false"}, "podAnnotations": {"linkerd.io/inject": "disabled"}}
    objects = render_chart(replicas=2, test=opt_out)
    service, peers = (obj["spec"] for obj in objects if obj["kind"] == "Service")
    assert (peers["clusterIP"], peers["selector"], peers["ports"]) == (
        "None",
        service["selector"],
        service["ports"][:1],
    )
    metadata = only(objects, "Pod")["metadata"]
    assert (metadata["labels"]["sidecar.istio.io/inject"], metadata["annotations"]["linkerd.io/inject"]) == (
        "false",
        "disabled",
    )


def test_the_page_has_rights_only_to_read_in_the_watched_namespaces():
    allowed = [{"podSelector": {"matchLabels": {"app": "sign-in"}}}]
    ui = {"enabled": True, "logs": True, "requireToken": False, "allowFrom": allowed}
    objects = [obj for obj in render_chart(ui=ui, namespaces=["team-a"]) if obj["metadata"]["name"].endswith("ui")]
    role = only(objects, "Role")
    assert role["metadata"]["namespace"] == "team-a"
    assert {verb for rule in role["rules"] for verb in rule["verbs"]} == {"get", "list", "watch"}
    assert only(objects, "NetworkPolicy")["spec"]["ingress"] == [{"from": allowed}]
    assert not {"Secret", "ClusterRole"} & {obj["kind"] for obj in objects}


def test_extra_volumes_reach_the_operator():
    volume, mount = {"name": "ca", "configMap": {"name": "ca"}}, {"name": "ca", "mountPath": "/etc/ca"}
    pod = only(render_chart(extraVolumes=[volume], extraVolumeMounts=[mount]), "Deployment")["spec"]["template"]["spec"]
    assert volume in pod["volumes"] and mount in pod["containers"][0]["volumeMounts"]
