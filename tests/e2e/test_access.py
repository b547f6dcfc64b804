"""Who may report, and what the chart's roles allow."""

import json

import pytest

from rungwise.sdk import Cluster, Refused
from tests.e2e.harness import SYSTEM, tuning
from tests.e2e.held import HELD_SCRIPT, credentials, held_pods, post

OPERATOR = f"system:serviceaccount:{SYSTEM}:rungwise"


def allowed(ns, user, verb, resource, namespace=None):
    resource, _, subresource = resource.partition("/")
    resource, _, group = resource.partition(".")
    attributes = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
    spec = {"user": user, "resourceAttributes": attributes | {"namespace": namespace or ns.name}}
    return ns.api.request("POST", ns.api.path("SubjectAccessReview"), {"spec": spec})["status"]["allowed"]


def test_only_the_present_attempts_own_token_changes_a_trial(cluster, ns):
    ns.apply(tuning("guarded", HELD_SCRIPT, maxTrials=2, parallelism=2))
    pod, neighbour = held_pods(ns, "guarded", 2)
    trial_name = pod["metadata"]["labels"]["rungwise.dev/trial"]
    old_url, old_token = credentials(ns, pod)
    ns.delete("Pod", pod["metadata"]["name"])
    (pod,) = [p for p in held_pods(ns, "guarded", 2) if p["metadata"]["uid"] != neighbour["metadata"]["uid"]]
    url, token = credentials(ns, pod)

    def issue(*options):
        return ns.kubectl("create", "token", "default", *options).stdout.strip()

    bound = ["--bound-object-kind=Pod", f"--bound-object-name={pod['metadata']['name']}"]
    wrong = {
        "another pod": (url, credentials(ns, neighbour)[1]),
        "another audience": (url, issue("--audience=elsewhere", *bound)),
        "the API server's audience": (url, issue(*bound)),
        "no pod": (url, issue("--audience=rungwise.dev")),
        "not a token": (url, "not-a-token"),
        "the old attempt": (old_url, old_token),
        "the old attempt's token": (url, old_token),
        "the old attempt's address": (old_url, token),
    }
    for case, (address, bearer) in wrong.items():
        status, reply = post(ns, pod, address, bearer, {"step": 1.5, "metrics": {"loss": -1, "unwanted": 1}})
        assert status in (401, 403, 410), case
        assert reply["message"], case

    # Had any of those counted, this would be a repeat, and change nothing.
    assert post(ns, pod, url, token, {"step": 1.5, "metrics": {"loss": 0.4}})[0] == 200
    stored = ns.get("TuningTrial", trial_name)["status"]
    assert (stored["attempts"], stored["value"], stored["metrics"]) == (2, 0.4, {"loss": 0.4})
    log = cluster.operator_logs(tail=None)
    assert [case for case, (_, bearer) in wrong.items() if bearer in log] == []


def test_a_tunings_series_need_the_right_to_read_metrics(cluster, ns):
    ns.apply(tuning("secret-project", "", suspend=True))
    ns.wait(lambda: "secret-project" in cluster.tuning_metrics().text)
    status, text = cluster.scrape("")
    assert status == 200 and "rungwise_leader 1" in text and "secret-project" not in text and ns.name not in text
    for token in ns.kubectl("create", "token", "default").stdout.strip(), "not-a-token":
        assert cluster.scrape(token)[0] == 403


def test_a_kubeconfig_that_impersonates_a_reader_can_only_read(ns, tmp_path):
    ns.apply(tuning("shown", "", suspend=True))
    ns.kubectl("create", "rolebinding", "readers", "--clusterrole=view", "--group=readers")
    settings = json.loads(ns.kubectl("config", "view", "--flatten", "--minify", "-o", "json").stdout)
    settings["users"][0]["user"] |= {"as": "someone", "as-groups": ["others", "readers"]}
    (tmp_path / "config").write_text(json.dumps(settings))
    ns.wait(lambda: ns.kubectl("get", "tunings", f"--kubeconfig={tmp_path}/config", check=False).returncode == 0)
    with Cluster(ns.name, kubeconfig=tmp_path / "config") as store:
        assert store.results("shown").tuning.spec.suspend
        with pytest.raises(Refused, match='"someone" cannot patch'):
            store.resume("shown")


@pytest.mark.parametrize("namespace", [None, SYSTEM])
def test_the_operator_has_no_more_rights_than_it_needs(ns, namespace):
    assert allowed(ns, OPERATOR, "create", "pods", namespace)
    for verb, resource in [
        ("get", "secrets"),
        ("list", "secrets"),
        ("get", "configmaps"),
        ("create", "pods/exec"),
        ("patch", "pods"),
        ("create", "serviceaccounts/token"),
        ("create", "tunings.rungwise.dev"),
        ("update", "tunings.rungwise.dev"),
    ]:
        assert not allowed(ns, OPERATOR, verb, resource, namespace), (verb, resource)


def test_the_built_in_roles_cover_tunings_but_not_their_results(ns):
    for role in "view", "edit", "admin":
        ns.kubectl("create", "rolebinding", role, f"--clusterrole={role}", f"--user={role}")
    ns.wait(lambda: allowed(ns, "admin", "create", "tunings.rungwise.dev"))

    def who_may(verb, resource):
        return [role for role in ("view", "edit", "admin") if allowed(ns, role, verb, resource)]

    assert who_may("list", "tuningtrials.rungwise.dev") == ["view", "edit", "admin"]
    assert who_may("create", "tunings.rungwise.dev") == ["edit", "admin"]
    assert who_may("patch", "tuningtrials.rungwise.dev") == ["edit", "admin"]
    assert who_may("create", "tuningtrials.rungwise.dev") == []
    assert who_may("update", "tuningtrials.rungwise.dev/status") == []
    assert who_may("update", "tunings.rungwise.dev/status") == []
