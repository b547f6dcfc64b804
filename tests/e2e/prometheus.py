"""A real Prometheus server on the node, set up from the chart's ServiceMonitor."""

import base64
import contextlib
import json
import subprocess

import yaml

from tests.e2e.harness import CHART, SYSTEM, ApiError, program, render_chart, wait

PORT = 19090  # in the node's own network


class Prometheus:
    def __init__(self, cluster, folder):
        self._api, self._folder = cluster.api, folder
        (node,) = cluster.api.list(None, "Node")
        self._path = cluster.api.path("Node", name=f"{node['metadata']['name']}:{PORT}/proxy/api/v1")
        objects = render_chart(metrics={"serviceMonitor": {"enabled": True}})
        (self._monitor,) = [obj["spec"] for obj in objects if obj["kind"] == "ServiceMonitor"]
        (self._endpoint,) = self._monitor["endpoints"]
        assert set(self._endpoint) == {"port", "interval", "honorLabels", "authorization"}, (
            "teach this class the new field"
        )
        credentials = self._endpoint["authorization"]["credentials"]
        secret = wait(lambda: cluster.api.get(SYSTEM, "Secret", credentials["name"])["data"])
        self._token = base64.b64decode(secret[credentials["key"]]).decode()

    def config(self):
        targets = [{"files": ["targets.json"], "refresh_interval": "1s"}]
        return {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(CHART / "files/alerts.yaml")],
            "scrape_configs": [
                {
                    "job_name": "monitor",
                    "honor_labels": self._endpoint["honorLabels"],
                    "authorization": {"credentials": self._token},
                    "file_sd_configs": targets,
                }
            ],
        }

    def discover(self):
        """Finds and labels targets as the Prometheus operator would. Debian's build has no Kubernetes discovery."""
        groups = []
        for service in self._api.list(SYSTEM, "Service", self._monitor["selector"]["matchLabels"]):
            name = service["metadata"]["name"]
            for found in self._api.list(SYSTEM, "EndpointSlice", {"kubernetes.io/service-name": name}):
                (port,) = [port["port"] for port in found["ports"] if port["name"] == self._endpoint["port"]]
                for endpoint in found["endpoints"]:
                    labels = {"namespace": SYSTEM, "service": name, "job": name, "pod": endpoint["targetRef"]["name"]}
                    groups.append({"targets": [f"{endpoint['addresses'][0]}:{port}"], "labels": labels})
        (self._folder / "targets.json").write_text(json.dumps(groups))

    def get(self, endpoint, **query):
        return self._api.request("GET", f"{self._path}/{endpoint}", **query)["data"]

    def query(self, expression):
        """The result's values, by their labels' values in the order of the labels' names."""
        return {
            tuple(value for _, value in sorted(series["metric"].items())): float(series["value"][1])
            for series in self.get("query", query=expression)["result"]
        }

    def has_scraped(self):
        with contextlib.suppress(ApiError):
            return bool(self.query("rungwise_leader == 1"))


@contextlib.contextmanager
def prometheus_on_node(cluster, folder):
    server = Prometheus(cluster, folder)
    server.discover()
    (folder / "prometheus.yaml").write_text(yaml.safe_dump(server.config()))
    options = ["--config.file=prometheus.yaml", "--storage.tsdb.path=data", f"--web.listen-address=:{PORT}"]
    command = cluster.node_command("net", program("prometheus"), *options)
    with (folder / "log").open("w") as log, subprocess.Popen(command, cwd=folder, stderr=log) as process:
        try:
            wait(lambda: process.poll() is not None or server.has_scraped(), explain=(folder / "log").read_text)
            assert process.returncode is None, (folder / "log").read_text()
            yield server
        finally:
            process.terminate()  # Under kind this is a Docker client, which can pass on no SIGKILL.
