"""Hands out pretend GPUs by id. Each file in /gpus is one, and says healthy, unhealthy or failing."""

import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import kubelet_pb2 as messages
import kubelet_pb2_grpc as services

SOCKETS = Path("/var/lib/kubelet/device-plugins")
OWN_SOCKET = SOCKETS / "pretend-gpus.sock"


def gpu_states() -> dict[str, str]:
    files = sorted(Path("/gpus").glob("[0-9]*"))
    return {f"GPU-{os.environ['NODE_NAME']}-{file.name}": file.read_text().strip() for file in files}


class Plugin(services.DevicePluginServicer):
    def GetDevicePluginOptions(self, request: messages.Nothing, context: grpc.ServicerContext) -> messages.Nothing:
        return messages.Nothing()

    def ListAndWatch(self, request: messages.Nothing, context: grpc.ServicerContext) -> Iterator[messages.Devices]:
        sent = None
        while context.is_active():
            health = {gpu: "Unhealthy" if state == "unhealthy" else "Healthy" for gpu, state in gpu_states().items()}
            if health != sent:
                sent = health
                yield messages.Devices(devices=[messages.Device(id=gpu, health=word) for gpu, word in health.items()])
                Path("/tmp/listed").touch()
            time.sleep(0.5)

    def Allocate(self, request: messages.Requests, context: grpc.ServicerContext) -> messages.Grants:
        states, grants = gpu_states(), messages.Grants()
        for container in request.containers:
            for gpu in container.ids:
                if states[gpu] != "healthy":
                    context.abort(grpc.StatusCode.UNKNOWN, f"{gpu} has fallen off the bus")
            grants.containers.add(variables={"NVIDIA_VISIBLE_DEVICES": ",".join(container.ids)})
        return grants


def serve_until_the_kubelet_restarts() -> None:
    server = grpc.server(ThreadPoolExecutor(8))
    services.add_DevicePluginServicer_to_server(Plugin(), server)
    server.add_insecure_port(f"unix:{OWN_SOCKET}")
    server.start()
    with grpc.insecure_channel(f"unix:{SOCKETS}/kubelet.sock") as channel:
        plugin = messages.Plugin(version="v1beta1", socket=OWN_SOCKET.name, resource="nvidia.com/gpu")
        services.RegistrationStub(channel).Register(plugin, timeout=30, wait_for_ready=True)
    while OWN_SOCKET.exists():  # A kubelet that starts removes every plugin's socket.
        time.sleep(1)
    server.stop(0).wait()


if __name__ == "__main__":
    while True:
        serve_until_the_kubelet_restarts()
