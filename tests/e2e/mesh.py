"""A webhook that puts a sidecar which never ends in front of a pod's containers, as Linkerd does."""

import base64
import contextlib
import json

from tests.e2e.harness import TOOLBOX, new_certificate, tuning

_SIDECAR = {"name": "proxy", "image": TOOLBOX, "command": ["sh", "-c", "trap exit TERM; sleep 600 & wait"]}
_PATCH = [{"op": "add", "path": "/spec/containers/0", "value": _SIDECAR}]
_SERVER = """
import http.server, json, os, pathlib, ssl

class Injector(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        uid = review.pop("request")["uid"]
        review["response"] = {"uid": uid, "allowed": True, "patchType": "JSONPatch", "patch": os.environ["PATCH"]}
        body = json.dumps(review).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

pathlib.Path("tls.pem").write_text(os.environ["PEM"])
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("tls.pem")
server = http.server.ThreadingHTTPServer(("", 8443), Injector)
server.socket = context.wrap_socket(server.socket, server_side=True)
server.serve_forever()
"""


def _base64(text):
    return base64.b64encode(text.encode()).decode()


@contextlib.contextmanager
def sidecars_injected(ns, folder):
    files = new_certificate(f"mesh.{ns.name}.svc", folder)
    env = {"PEM": files["tls.crt"] + files["tls.key"], "PATCH": _base64(json.dumps(_PATCH))}
    server = tuning("mesh", _SERVER, env=env, pod={"terminationGracePeriodSeconds": 1})["spec"]["template"]
    metadata = {"name": "mesh", "labels": {"app": "mesh"}}
    service = {"selector": metadata["labels"], "ports": [{"port": 8443}]}
    ns.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, **server})
    ns.apply({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service})
    webhook = {
        "name": "mesh.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 5,
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": ns.name}},
        "clientConfig": {
            "service": {"namespace": ns.name, "name": "mesh", "port": 8443},
            "caBundle": _base64(files["ca.crt"]),
        },
    }
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
    probe = ["run", "probe", "--image=none", "--dry-run=server", "--output=jsonpath={.spec.containers[0].name}"]
    try:
        ns.apply(kind | {"metadata": {"name": ns.name}, "webhooks": [webhook]})
        ns.wait(lambda: ns.kubectl(*probe, check=False).stdout == "proxy")
        yield
    finally:
        ns.delete(kind["kind"], ns.name)
