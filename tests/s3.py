"""A real S3 server: SeaweedFS."""

import contextlib
import json
import socket
import subprocess
import sys

from tests.e2e.harness import program, run, wait

URL = "s3://results/cluster-a"
_PORTS = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
_PROBE = f"from rungwise.archive.bucket import Bucket; Bucket('{URL}-probe').open().put('ready', b'yes')"


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def credentials(endpoint):
    """Always static: without any, a client would ask the cloud's metadata address."""
    keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test-secret"}
    return keys | {"AWS_ENDPOINT": endpoint, "AWS_ALLOW_HTTP": "true", "AWS_REGION": "us-east-1"}


@contextlib.contextmanager
def s3_server(folder, env, host="127.0.0.1", launcher=()):
    """Yields the variables that a client needs. `launcher` runs the server, and its probe, in another network."""
    ports = free_ports(len(_PORTS))
    variables = credentials(f"http://{host}:{ports[0]}")
    keys = {"accessKey": variables["AWS_ACCESS_KEY_ID"], "secretKey": variables["AWS_SECRET_ACCESS_KEY"]}
    identity = {"name": "test", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    options = [f"-{name}={port}" for name, port in zip(_PORTS, ports, strict=True)]
    options += ["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-master.peers=none", "-master.telemetry=false"]
    options += ["-dir=.", f"-ip={host}", f"-ip.bind={host}", "-master.volumeSizeLimitMB=64", "-volume.max=20"]
    command, log = [*launcher, program("weed"), "server", *options], folder / "weed.log"

    def is_ready():
        assert process.poll() is None, log.read_text()
        return run(*launcher, sys.executable, "-c", _PROBE, env=env | variables, check=False).returncode == 0

    with log.open("w") as file, subprocess.Popen(command, cwd=folder, stdout=file, stderr=file) as process:
        try:
            wait(is_ready, explain=log.read_text)
            yield variables
        finally:
            process.terminate()  # Under kind this is a Docker client, which can pass on no SIGKILL.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(1)
            process.kill()
