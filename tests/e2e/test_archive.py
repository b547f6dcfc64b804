"""The chart's archive, on a real S3 server on the node, and its read-only page."""

import base64
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import urllib3
from playwright.sync_api import expect

from tests import s3
from tests.browser import chromium, open_page, traces
from tests.e2e.harness import ROOT, SYSTEM, program, run, tuning

pytestmark = pytest.mark.exclusive
RUNGWISE = Path(sys.executable).with_name("rungwise")
SCRIPT = """
import rungwise_trial as trial
x = trial.params()["x"]
for line in range(3000):
    print(f"line {line} of {x}", flush=True)
for step in range(1, 301):
    trial.report(step=step, loss=x + 1 / step, train_loss=x)
"""


def test_the_archive_outlives_the_tuning_and_the_charts_page_only_reads(cluster, ns, tmp_path):
    (node,) = cluster.api.list(None, "Node")
    host = next(each["address"] for each in node["status"]["addresses"] if each["type"] == "InternalIP")
    on_node, kubeconfig = cluster.node_command("net"), tmp_path / "kubeconfig"
    api = cluster.api.get("default", "Service", "kubernetes")["spec"]["clusterIP"]
    flat = cluster.kubectl("config", "view", "--flatten", "--minify").stdout
    kubeconfig.write_text(re.sub(r"server: \S+", f"server: https://{api}", flat))
    with s3.s3_server(tmp_path, cluster.env, host, on_node) as variables:
        cluster.api.apply(
            SYSTEM, {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s3"}, "stringData": variables}
        )
        cluster.reinstall(archive={"url": s3.URL, "secretName": "s3"}, ui={"enabled": True})

        def rungwise(*arguments):
            done = run(
                *on_node,
                RUNGWISE,
                *arguments,
                "-n",
                ns.name,
                env=cluster.env | variables | {"KUBECONFIG": str(kubeconfig)},
            )
            assert done.stderr == ""
            return done.stdout

        spec = {"maxTrials": 2, "maxSteps": 300, "initialPoints": [{"x": 0.25}, {"x": 0.75}], "parallelism": 1}
        ns.apply(tuning("kept", SCRIPT, scheduler={"algorithm": "asha", "minSteps": 150, "reductionFactor": 2}, **spec))
        ns.wait_finished("kept")
        ns.wait(
            lambda: ns.tuning("kept")["status"]["archive"] == {"url": s3.URL, "region": "us-east-1"} and not ns.pods()
        )
        assert [each["status"]["phase"] for each in ns.trials()] == ["Succeeded", "Pruned"]
        assert rungwise("logs", "kept/1").splitlines()[:3000] == [f"line {line} of 0.75" for line in range(3000)]
        check_the_page(cluster, ns)

        ns.delete("Tuning", "kept")
        ns.wait(lambda: not ns.trials())
        assert json.loads(rungwise("best", "--archive", s3.URL, "-o", "json"))["params"] == {"x": 0.25}
        assert rungwise("logs", "kept/best", "--archive", s3.URL).count("\n") == 3000
        assert rungwise("export", "--history", "--archive", s3.URL).count(",train_loss,0.25") == 300
        page = [sys.executable, "-m", "tests.e2e.archive_page", "--archive", s3.URL, "-n", ns.name]
        run(*on_node, *page, env=cluster.env | variables | {"PYTHONPATH": str(ROOT)})


def check_the_page(cluster, ns):
    def may(verb, resource):
        account = f"--as=system:serviceaccount:{SYSTEM}:rungwise-ui"
        return ns.kubectl("auth", "can-i", verb, resource, account, check=False).returncode == 0

    assert [may("watch", "tuningtrials"), may("patch", "tunings"), may("get", "pods"), may("get", "secrets")] == [
        True,
        False,
        False,
        False,
    ]
    cluster.kubectl("-n", SYSTEM, "rollout", "status", "deployment/rungwise-ui", "--timeout=90s")
    token = base64.b64decode(cluster.api.get(SYSTEM, "Secret", "rungwise-ui")["data"]["token"]).decode()
    command = [program("kubectl"), "-n", SYSTEM, "port-forward", "--address=127.0.0.1", "service/rungwise-ui", ":80"]
    with (
        subprocess.Popen(command, env=cluster.env, stdout=subprocess.PIPE, text=True) as forward,
        chromium() as browser,
    ):
        try:
            address = "http://" + re.search(r"127.0.0.1:\d+", forward.stdout.readline())[0]
            path = f"{address}/api/tunings/{ns.name}/kept"
            assert urllib3.request("GET", path).status == 401
            assert (
                urllib3.request("POST", path, headers={"X-Rungwise-Token": token}, json={"action": "suspend"}).status
                == 403
            )
            with open_page(browser, f"{address}/?token={token}") as page:
                page.get_by_role("link", name="kept").click()
                assert {"Best", "Pruned"} <= set(traces(page, "train_loss"))
                expect(page.get_by_text("A cluster thins long curves").first).to_be_visible()
                expect(page.get_by_role("button", name="Extend")).to_have_count(0)
                page.get_by_role("link", name="Best: trial 0").click()
                expect(page.get_by_role("log")).to_contain_text("line 2999 of 0.25")
        finally:
            forward.terminate()


@pytest.mark.slow
def test_a_bad_setting_of_the_archive_stops_no_search_and_is_not_silent(cluster, ns):
    cluster.reinstall(archive={"url": "az://results"})
    ns.wait(lambda: "Account must be specified" in cluster.operator_logs())
    ns.apply(tuning("unkept", SCRIPT))
    assert ns.wait_finished("unkept")["status"]["phase"] == "Succeeded"
    ns.wait(lambda: "The archive cannot be written" in "".join(ns.tuning("unkept")["status"]["warnings"]))
