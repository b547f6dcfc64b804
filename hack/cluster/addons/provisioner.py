"""Gives each claim of the StorageClass `shared` a folder that all nodes see, as an NFS provisioner would.

A claim whose name ends in -disk is treated as a block disk's provisioner would: it has to be ReadWriteOnce.
"""

import json
import os
import shutil
import ssl
import time
import urllib.request
from pathlib import Path
from typing import Any

CLASS = "shared"
VOLUMES = Path("/var/lib/rungwise-volumes")
ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
TLS = ssl.create_default_context(cafile=ACCOUNT / "ca.crt")


def call(method: str, path: str, body: object = None) -> Any:
    headers = {"Authorization": f"Bearer {(ACCOUNT / 'token').read_text()}", "Content-Type": "application/json"}
    url = f"https://{os.environ['KUBERNETES_SERVICE_HOST']}/api/v1/{path}"
    request = urllib.request.Request(url, json.dumps(body).encode() if body else None, headers, method=method)
    with urllib.request.urlopen(request, timeout=10, context=TLS) as response:
        return json.load(response)


def of_the_class(resource: str) -> list[Any]:
    return [each for each in call("GET", resource)["items"] if each["spec"].get("storageClassName") == CLASS]


def refuse(claim: Any) -> None:
    about = {key: claim["metadata"][key] for key in ("namespace", "name", "uid")}
    event = {"metadata": {"generateName": "refused-"}, "involvedObject": about | {"kind": "PersistentVolumeClaim"}}
    event |= {"type": "Warning", "reason": "ProvisioningFailed", "message": "Only ReadWriteOnce is supported."}
    call("POST", f"namespaces/{about['namespace']}/events", event)


def provision(name: str, claim: Any) -> None:
    if claim["metadata"]["name"].endswith("-disk") and claim["spec"]["accessModes"] != ["ReadWriteOnce"]:
        refuse(claim)
        return
    (VOLUMES / name).mkdir(exist_ok=True)
    (VOLUMES / name).chmod(0o777)
    any_node = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
    spec = {
        "storageClassName": CLASS,
        "accessModes": claim["spec"]["accessModes"],
        "capacity": claim["spec"]["resources"]["requests"],
        "claimRef": {key: claim["metadata"][key] for key in ("namespace", "name", "uid")},
        "local": {"path": str(VOLUMES / name)},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [any_node]}},
    }
    call("POST", "persistentvolumes", {"metadata": {"name": name}, "spec": spec})


def reconcile() -> None:
    phases = {each["metadata"]["name"]: each["status"].get("phase") for each in of_the_class("persistentvolumes")}
    for claim in of_the_class("persistentvolumeclaims"):
        name = f"pvc-{claim['metadata']['uid']}"
        if name not in phases and not claim["spec"].get("volumeName"):
            provision(name, claim)
    for name, phase in phases.items():
        if phase == "Released":
            shutil.rmtree(VOLUMES / name, ignore_errors=True)
            call("DELETE", f"persistentvolumes/{name}")


if __name__ == "__main__":
    while True:
        try:
            reconcile()
        except OSError as error:  # Tests stop the API server.
            print(error)
        time.sleep(2)
