"""Moves the in-memory pods through their phases, and plays the supervisor of a reused one."""

import asyncio
from collections import defaultdict

from rungwise.api.base import format_time
from rungwise.backend import ApiError, Kind
from rungwise.controller.controller import WrongPod
from rungwise.controller.report_handler import Superseded

START_SECONDS = STOP_SECONDS = 1
INIT_SECONDS = 0
GRACE_SECONDS = 30


class Node:
    digest = "sha256:first"

    rejects_pods = False
    sigterm_exit_code = 143
    room = 1000
    """For so many running pods."""

    def __init__(self, loop, store, poll):
        self._loop, self._store, self._poll = loop, store, poll
        self.logs = defaultdict(list)
        self.supervisors = {}
        self._known = set()
        store.watchers.append(self._admit)

    def is_running(self, name):
        pod = self._store.get(Kind.POD, name)
        return bool(pod) and pod.get("status", {}).get("phase") == "Running"

    def print(self, name, *lines):
        self.logs[name] += [(format_time(self._loop.wall_time()), line) for line in lines]

    def exit(self, name, code, message=""):
        pod = self._store.get(Kind.POD, name)
        started = pod["status"]["containerStatuses"][0]["state"]["running"]
        ended = {"exitCode": code, "message": message, "finishedAt": format_time(self._loop.wall_time())}
        self._show(pod, "Failed" if code else "Succeeded", {"terminated": started | ended})

    def delete(self, kind, name, uid=None):
        """Gracefully, and with all that the object owns."""
        found = self._store.get(kind, name)
        if found is None or uid not in (None, found["metadata"]["uid"]) or "deletionTimestamp" in found["metadata"]:
            return
        if kind == Kind.POD and self.is_running(name):
            ends = format_time(self._loop.wall_time() + GRACE_SECONDS)
            deletion = {"deletionTimestamp": ends, "deletionGracePeriodSeconds": GRACE_SECONDS}
            self._store.put(found | {"metadata": found["metadata"] | deletion})
            self._loop.call_later(STOP_SECONDS, self._stop, name)
            return
        self._store.put(found, deleted=True)
        self._collect_garbage()

    def _collect_garbage(self):
        for each in list(self._store.objects.values()):
            for owner in each["metadata"].get("ownerReferences", ()):
                if not self._store.get(owner["kind"], owner["name"]):
                    self.delete(each["kind"], each["metadata"]["name"])

    def _admit(self, manifest, deleted):
        if manifest["kind"] == Kind.POD and manifest["metadata"]["uid"] not in self._known:
            self._known.add(manifest["metadata"]["uid"])
            self._loop.call_later(START_SECONDS, self._start, manifest["metadata"]["name"])

    def _start(self, name):
        self._collect_garbage()
        if (pod := self._store.get(Kind.POD, name)) and pod.get("status", {}).get("phase") in (None, "Pending"):
            if sum(self.is_running(each["metadata"]["name"]) for each in self._store.list(Kind.POD)) >= self.room:
                unscheduled = {"type": "PodScheduled", "status": "False", "message": "Insufficient nvidia.com/gpu."}
                if "status" not in pod:
                    self._store.put(pod | {"status": {"phase": "Pending", "conditions": [unscheduled]}})
                self._loop.call_later(START_SECONDS, self._start, name)
                return
            if self.rejects_pods:
                status = {
                    "phase": "Failed",
                    "reason": "UnexpectedAdmissionError",
                    "message": "Pod was rejected: no GPU",
                }
                self._store.put(pod | {"spec": pod["spec"] | {"nodeName": "node"}, "status": status})
                return
            if INIT_SECONDS and "nodeName" not in pod["spec"]:
                self._show(pod, "Pending", {"waiting": {"reason": "PodInitializing"}})
                self._loop.call_later(INIT_SECONDS, self._start, name)
                return
            self.logs.pop(name, None)
            self._show(pod, "Running", {"running": {"startedAt": format_time(int(self._loop.wall_time()))}})
            command = pod["spec"]["containers"][0].get("command", [""])
            if command[0] == "rm":
                self.exit(name, 0)
            elif command[-1].startswith("rungwise_trial.supervisor"):
                variables = {each["name"]: each["value"] for each in pod["spec"]["containers"][0]["env"]}
                for slot in range(int(variables.get("RUNGWISE_SLOTS", 0))) or [None]:
                    self.supervisors[name, slot] = Supervisor(self._loop, self, name, self._poll, slot)

    def _stop(self, name):
        if self.is_running(name):
            self.exit(name, self.sigterm_exit_code)
        if pod := self._store.get(Kind.POD, name):
            # As on a real cluster, the kubelet's own deletion replaces the first one's time with a later one.
            final = {"deletionTimestamp": format_time(self._loop.wall_time() + 0.01), "deletionGracePeriodSeconds": 0}
            self._store.put(pod | {"metadata": pod["metadata"] | final}, deleted=True)

    def _show(self, pod, phase, state):
        conditions = [{"type": kind, "status": "True"} for kind in ("PodScheduled", "PodReadyToStartContainers")]
        if "status" in pod:  # It has waited for room, or has run.
            earlier = pod["status"]["conditions"][0]
            now = {"lastTransitionTime": format_time(self._loop.wall_time())}
            conditions[0] = earlier if earlier["status"] == "True" else conditions[0] | now
        image = (pod.get("status", {}).get("containerStatuses") or [{}])[0].get("imageID", f"image@{self.digest}")
        containers = [{"name": pod["spec"]["containers"][0]["name"], "state": state, "imageID": image}]
        status = {"phase": phase, "conditions": conditions, "containerStatuses": containers}
        self._store.put(pod | {"spec": pod["spec"] | {"nodeName": "node"}, "status": status})


class Supervisor:
    preload_seconds = 0

    def __init__(self, loop, node, pod, poll, slot):
        self._slot = slot
        self.running = self.finished = self._request = None
        self._task = loop.create_task(self._serve(node, pod, poll))

    def exit(self, code, log="", message=""):
        self.finished = {"id": self.running, "exitCode": code, "logTail": log, "terminationMessage": message}
        self.running = None
        self._request.cancel()

    async def _serve(self, node, pod, poll):
        await asyncio.sleep(self.preload_seconds)
        while node.is_running(pod):
            self._request = asyncio.create_task(
                poll(pod, {"running": self.running, "finished": self.finished, "slot": self._slot})
            )
            await asyncio.wait([self._request])
            try:
                order = self._request.result()
            except (asyncio.CancelledError, ApiError, Superseded, WrongPod):
                await asyncio.sleep(0.2)
                continue
            if order["action"] == "run":
                self.running, self.finished = order["id"], None
            elif order["action"] == "kill" and self.running:
                self.exit(143)
