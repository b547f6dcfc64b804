"""A very small kubelet: runs each pod's training container as a process tree, and shows it in Kubernetes' shape."""

import asyncio
import contextlib
import secrets
import shutil
import socket
import sys
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO

from rungwise.api.base import Manifest, format_time
from rungwise.backend import LOG_END_BYTES
from rungwise.controller.controller import Caller
from rungwise.local import gpus, reaper
from rungwise.local.disk import Disk
from rungwise.local.folder import NAMESPACE, Folder, created, revised
from rungwise.local.machine import Machine
from rungwise.pods import template
from rungwise.pods.build import CONTAINER_ANNOTATION, PARAMS_ANNOTATION
from rungwise.server.endpoint import BadToken

_CHUNK = 64 * 1024
_MAX_TERMINATION_MESSAGE = 4096
_SIGNALLED = {"type": "DisruptionTarget", "status": "True", "reason": "Signal", "message": "It was asked to end."}
_FULL_DISK = {"reason": "Evicted", "message": "The disk was full."}  # A disruption, so the trial runs again.


@dataclass
class _Pod:
    manifest: Manifest
    container: Manifest
    gpus_wanted: int
    token: str = field(default_factory=secrets.token_urlsafe)
    task: asyncio.Task[None] | None = None
    process: asyncio.subprocess.Process | None = None
    ended: bool = False
    met_full_disk: bool = False
    signalled_at: float | None = None
    log_grew: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def name(self) -> str:
        return str(self.manifest["metadata"]["name"])

    @property
    def deleted(self) -> bool:
        return "deletionTimestamp" in self.manifest["metadata"]

    def kill(self) -> None:
        if self.process and self.process.stdin:
            self.process.stdin.close()


class Node:
    def __init__(self, folder: Folder, disk: Disk, machine: Machine, notify: Callable[[Manifest, bool], None]) -> None:
        self._folder, self._disk, self._machine, self._notify = folder, disk, machine, notify
        self._gpus = gpus.Gpus(machine.gpus)
        self._pods: dict[str, _Pod] = {}

    def get(self, name: str) -> Manifest | None:
        return self._pods[name].manifest if name in self._pods else None

    def add(self, manifest: Manifest, gpus_wanted: int) -> Manifest:
        name = manifest["metadata"]["annotations"].get(CONTAINER_ANNOTATION)
        container = template.training_container(manifest["spec"], name)
        template.limits(container).pop("memory", None)  # Nothing enforces it here, so no death may be put down to it.
        pod = _Pod(created(manifest) | {"status": {"phase": "Pending"}}, container, gpus_wanted)
        self._pods[pod.name] = pod
        self.schedule()
        if pod.task is None:
            wanted = ", ".join(name for name in template.limits(container) if "/" in name)
            others = ", and another local run is using some" * (self._gpus.unused >= gpus_wanted)
            message = f"Insufficient {wanted}: this machine has {len(self._machine.gpus)}{others}."
            unscheduled = {"type": "PodScheduled", "status": "False", "message": message}
            self._update(pod, status={"phase": "Pending", "conditions": [unscheduled]})
        return pod.manifest

    def delete(self, name: str, uid: str) -> None:
        pod = self._pods.get(name)
        if pod is None or pod.manifest["metadata"]["uid"] != uid or pod.deleted:
            return
        grace = pod.manifest["spec"].get("terminationGracePeriodSeconds", template.DEFAULT_GRACE_SECONDS)
        deletion = {"deletionTimestamp": format_time(time.time() + grace), "deletionGracePeriodSeconds": grace}
        self._update(pod, metadata=pod.manifest["metadata"] | deletion)
        if pod.task is None or pod.ended:
            self._remove(pod)
        elif pod.process and pod.process.stdin:
            pod.process.stdin.write(b"T")
            asyncio.get_running_loop().call_later(grace, pod.kill)

    async def identify(self, token: str, namespace: str) -> Caller:
        for pod in self._pods.values():
            if secrets.compare_digest(pod.token, token):
                return Caller(NAMESPACE, pod.name, pod.manifest["metadata"]["uid"])
        raise BadToken("This token belongs to no running trial.")

    @property
    def is_idle(self) -> bool:
        return all(pod.ended for pod in self._pods.values())

    async def close(self) -> None:
        """Kills whatever still runs, and returns when it is gone."""
        pods = list(self._pods.values())
        for pod in sorted(pods, key=lambda pod: pod.task is not None):
            self.delete(pod.name, pod.manifest["metadata"]["uid"])
            pod.kill()
        await asyncio.gather(*(pod.task for pod in pods if pod.task))
        self._gpus.stop_waiting()

    def log_end(self, name: str, lines: int) -> str:
        with contextlib.suppress(FileNotFoundError), self._folder.log(name).open("rb") as log:
            log.seek(max(0, log.seek(0, 2) - LOG_END_BYTES))
            return b"\n".join(log.read().split(b"\n")[-lines - 1 :]).decode(errors="replace")
        return ""

    async def log_lines(self, name: str, since: str | None, only_the_end: bool) -> AsyncIterator[list[tuple[str, str]]]:
        """A line's offset stands in for its time: it too has a fixed width, and only grows."""
        pod, unfinished = self._pods.get(name), b""
        with self._folder.log(name).open("a+b") as log:
            offset = log.seek(max(0, log.tell() - _CHUNK) if only_the_end else int(since or 0))
            while (chunk := log.read(_CHUNK)) or (pod and not pod.ended):
                if pod and not chunk:
                    pod.log_grew.clear()
                    await pod.log_grew.wait()
                    continue
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                batch = []
                for line in lines:
                    batch.append((f"{offset:020}", line.decode(errors="replace")))
                    offset += len(line) + 1
                # Of an endless line, such as a progress bar's, keep the end.
                offset += max(0, len(unfinished) - _CHUNK)
                unfinished = unfinished[-_CHUNK:]
                yield batch
        if unfinished:
            yield [(f"{offset:020}", unfinished.decode(errors="replace"))]

    def schedule(self) -> None:
        """Nothing tells when another run frees a GPU, so call this often."""
        for pod in self._pods.values():
            if pod.task is None and (lease := self._gpus.take(pod.gpus_wanted)):
                pod.manifest = pod.manifest | {"spec": pod.manifest["spec"] | {"nodeName": socket.gethostname()}}
                pod.task = asyncio.create_task(self._run(pod, lease))
        if not any(pod.task is None and pod.gpus_wanted <= self._gpus.unused for pod in self._pods.values()):
            self._gpus.stop_waiting()

    async def _run(self, pod: _Pod, lease: gpus.Lease) -> None:
        files = self._folder.pods / pod.name
        try:
            ending = await self._run_container(pod, lease.gpus, files)
        except (OSError, ValueError) as error:
            ending = {"exitCode": 128, "reason": "StartError", "message": str(error)}
        pod.met_full_disk |= bool(ending["exitCode"]) and self._disk.note_crash()
        pod.kill()
        if pod.process:
            await pod.process.wait()
        with contextlib.suppress(FileNotFoundError):
            pod.signalled_at = (files / "signalled").stat().st_mtime
        shutil.rmtree(files, ignore_errors=True)
        pod.ended = True
        pod.log_grew.set()
        phase = "Failed" if ending["exitCode"] else "Succeeded"
        cause = _FULL_DISK if ending["exitCode"] and pod.met_full_disk else {}
        self._show_state(pod, phase, {"terminated": ending | {"finishedAt": format_time(time.time())}}, **cause)
        if pod.deleted:
            self._remove(pod)
        lease.locks.close()
        self.schedule()

    async def _run_container(self, pod: _Pod, devices: list[str], files: Path) -> Manifest:
        termination, start_error = files / "termination", files / "start-error"
        overrides = {
            "RUNGWISE_TERMINATION_FILE": str(termination),
            **gpus.variables(devices),
            "RUNGWISE_LOCAL": "true",
        }
        command, env = self._machine.command_and_env(pod.container, overrides)

        def prepare() -> IO[bytes]:
            files.mkdir(mode=0o700, parents=True, exist_ok=True)
            termination.write_text("")
            (files / "token").write_text(pod.token)
            params = pod.manifest["metadata"]["annotations"].get(PARAMS_ANNOTATION, "")
            (files / "params.json").write_bytes(params.encode())
            if checkpoints := env.get("RUNGWISE_CHECKPOINT_DIR"):
                Path(checkpoints).mkdir(parents=True, exist_ok=True)
            return self._folder.log(pod.name).open("wb", buffering=0)

        if (log := await self._disk.when_there_is_room(prepare, lambda: pod.deleted)) is None:
            return {"exitCode": 137, "reason": "Error"}
        started, began = {"startedAt": format_time(time.time())}, time.monotonic()
        code = self._machine.code
        with log, code.command(command, pod.name) if code else contextlib.nullcontext(command) as command:
            pod.process = process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-I", "-S", reaper.__file__, str(files), *command),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.STDOUT,
                cwd=self._machine.workdir,
                env=env,
                start_new_session=True,  # Ctrl-C is for rungwise, which first stores the trials as suspended.
            )
            if pod.deleted:
                pod.kill()
            self._show_state(pod, "Running", {"running": started})
            assert process.stdout is not None
            while chunk := await process.stdout.read(_CHUNK):
                pod.met_full_disk |= self._disk.note_output(chunk, began)
                while chunk:  # Meanwhile a script that prints has to wait too.
                    written = await self._disk.when_there_is_room(partial(log.write, chunk), lambda: pod.deleted)
                    chunk = chunk[written or len(chunk) :]
                pod.log_grew.set()
        exit_code = await process.wait()
        message = termination.read_bytes()[-_MAX_TERMINATION_MESSAGE:].decode(errors="replace")
        reason = "Error" if exit_code else "Completed"
        if start_error.exists():
            reason, message = "StartError", start_error.read_text()
        return started | {
            "exitCode": exit_code if exit_code >= 0 else 128 - exit_code,
            "reason": reason,
            "message": message,
        }

    def _show_state(self, pod: _Pod, phase: str, state: Manifest, **cause: str) -> None:
        conditions = [{"type": kind, "status": "True"} for kind in ("PodScheduled", "PodReadyToStartContainers")]
        if pod.signalled_at:
            conditions.append(_SIGNALLED | {"lastTransitionTime": format_time(pod.signalled_at)})
        containers = [{"name": pod.container["name"], "state": state}]
        self._update(pod, status={"phase": phase, "conditions": conditions, "containerStatuses": containers, **cause})

    def _update(self, pod: _Pod, **parts: Manifest) -> None:
        pod.manifest = revised(pod.manifest, **parts)
        self._notify(pod.manifest, False)

    def _remove(self, pod: _Pod) -> None:
        del self._pods[pod.name]
        self._notify(pod.manifest, True)
