"""The read-only page that the chart's ui.enabled runs."""

import os
import socket
import sys

from rungwise.sdk import Cluster
from rungwise.ui.guard import Guard
from rungwise.ui.scope import Scope
from rungwise.ui.server import Server

_PORT = 8000


def main() -> None:
    token = os.environ.get("RUNGWISE_UI_TOKEN", "").strip()
    if not token and os.environ.get("RUNGWISE_UI_REQUIRE_TOKEN") != "false":
        sys.exit("RUNGWISE_UI_TOKEN is empty. Put a token in its Secret, or set ui.requireToken to false.")
    guard = Guard(token or None, _words("RUNGWISE_UI_HOSTS"))
    family = socket.AF_INET6 if ":" in os.environ.get("POD_IP", "") else socket.AF_INET
    listener = socket.create_server(("", _PORT), family=family, dualstack_ipv6=family is socket.AF_INET6)
    with Cluster() as cluster:
        scope, reads_logs = Scope(cluster, _words("RUNGWISE_NAMESPACES")), os.environ.get("RUNGWISE_UI_LOGS") == "true"
        print(f"Showing the Tunings {scope.place} on port {_PORT}.", flush=True)
        Server(scope, guard, can_steer=False, reads_logs=reads_logs).run(listener)


def _words(variable: str) -> list[str]:
    return os.environ.get(variable, "").lower().replace(",", " ").split()
