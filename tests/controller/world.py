"""One Tuning under the real controller. Tests act as users and trials do, and read only what is stored."""

import asyncio
import re
from collections import deque

from rungwise.api.report import parse_reports
from rungwise.backend import ApiError, Kind
from rungwise.controller.controller import Caller, Controller
from rungwise.controller.rate_limits import WriteLimit
from rungwise.controller.recorder import Recorder
from rungwise.pods.build import Site
from rungwise.runtimes.poll import Poll
from tests.controller.backend import LATENCY, MemoryBackend, Store, copy
from tests.controller.clock import VirtualLoop
from tests.controller.node import Node

NAME, NAMESPACE = "test", "ns"
SETTLE_SECONDS = 12  # The status may hold back a change of progress for 10 s.
_CONTAINER = {
    "name": "main",
    "image": "train",
    "command": ["python", "t.py"],
    "resources": {"limits": {"memory": "1Gi"}},
}
_SPEC = {
    "objective": {"metric": "loss", "mode": "min"},
    "parameters": [{"name": "x", "float": {"min": 0, "max": 1}}],
    "search": {"algorithm": "random", "seed": 1},
    "maxTrials": 2,
    "parallelism": 2,
    "template": {"spec": {"containers": [_CONTAINER]}},
}


def curve(losses, first=1, saves=False):
    """One report for each loss, at steps that count up."""
    return [
        {"step": step, "metrics": {"loss": loss}} | ({"checkpoint": f"saved-{step}"} if saves else {})
        for step, loss in enumerate(losses, first)
    ]


class World:
    def __init__(self, new_recorder=Recorder, **spec):
        self.new_recorder = new_recorder
        self.loop = VirtualLoop()
        self.store = Store(self.loop.wall_time)
        self.node = Node(self.loop, self.store, self._poll)
        self.controller = self.backend = None
        self.fault = lambda verb, manifest: None
        self.held_events = None
        """While this is a list, watch events gather in it and the controller sees none."""
        self._events, self._requests, self._errors = deque(), set(), []
        self.loop.set_exception_handler(lambda _, context: self._errors.append(context))
        self.store.watchers.append(self._watch)
        spec = {key: value for key, value in (_SPEC | spec).items() if value is not None}
        metadata = {"name": NAME, "namespace": NAMESPACE}
        self.store.create({"apiVersion": "rungwise.dev/v1alpha1", "kind": "Tuning", "metadata": metadata, "spec": spec})
        self.created_at = self.loop.wall_time()
        self.start_operator()
        self.settle()

    def close(self):
        self.kill_operator()
        while tasks := asyncio.all_tasks(self.loop):
            for task in tasks:
                task.cancel()
            self.loop.run_until_complete(asyncio.wait(tasks))
        self.loop.close()
        assert self._errors == []

    # Time

    def run(self, awaitable):
        return self.loop.run_until_complete(awaitable)

    def call(self, function, *args):
        async def in_the_loop():
            return function(*args)

        return self.run(in_the_loop())

    def settle(self, seconds=SETTLE_SECONDS):
        self.run(asyncio.sleep(seconds))

    # The operator

    def start_operator(self):
        self.backend = MemoryBackend(self.store, self.node, lambda *write: self.fault(*write))
        write_limit = WriteLimit(50, 1 << 18, self.loop.time)
        self.controller = Controller(
            self.backend, Site("http://operator"), write_limit, self.loop.wall_time, new_recorder=self.new_recorder
        )
        self.relist()
        self.call(self.controller.start)
        self.settle(10 * LATENCY)  # Until it has read the Trials and pods.

    def kill_operator(self):
        if self.controller:
            self.backend.holds_lease = False
            self.controller.close()
            for request in self._requests:
                request.cancel()
        self.controller = None

    def restart_operator(self):
        self.kill_operator()
        self.start_operator()

    def relist(self):
        """As the periodic check on the watches does."""
        for kind in Kind:
            listed = {each["metadata"]["uid"]: each for each in self.store.list(kind)}
            for each in listed.values():
                self.deliver(each, False)
            for known in [each for each in self.controller.known(kind) if each.uid not in listed]:
                self.call(self.controller.forget, kind, known)

    def deliver(self, manifest, deleted):
        if self.controller:
            self.call(self.controller.observe, copy(manifest), deleted)

    def fail_next(self, verb, kind, fault):
        """Lets one write go wrong. Returns a list that is empty once it has."""
        pending = [fault]
        self.fault = lambda its_verb, manifest: (
            pending.pop() if pending and (its_verb, manifest["kind"]) == (verb, kind) else None
        )
        return pending

    def _watch(self, manifest, deleted):
        if manifest["kind"] == "Service":
            return
        if self.held_events is not None:
            self.held_events.append((manifest, deleted))
        elif self.controller:
            self._events.append((self.controller, copy(manifest), deleted))
            self.loop.call_later(1.5 * LATENCY, self._next_event)

    def _next_event(self):
        controller, manifest, deleted = self._events.popleft()
        if controller is self.controller:
            controller.observe(manifest, deleted)

    # What is stored

    @property
    def tuning(self):
        return self.store.get(Kind.TUNING, NAME)

    @property
    def status(self):
        return self.tuning["status"]

    @property
    def trials(self):
        return {trial["spec"]["index"]: trial for trial in self.store.list(Kind.TRIAL)}

    def __getitem__(self, index):
        return self.trials[index]["status"]

    @property
    def outcome(self):
        return self.status["phase"], self.status["reason"]

    @property
    def phases(self):
        return [trial["status"]["phase"] for trial in self.trials.values()]

    @property
    def running(self):
        """The trials whose latest attempt has a live process."""
        return [index for index, trial in self.trials.items() if self._has_process(trial)]

    @property
    def pods_with_a_gpu(self):
        pods = self.store.list(Kind.POD)
        return {pod["metadata"]["name"] for pod in pods if pod.get("status", {}).get("phase") in (None, "Running")}

    def _has_process(self, trial):
        status = trial["status"]
        if "attempt" not in status or not self.node.is_running(pod := status["attempt"]["pod"]):
            return False
        supervisor = self.node.supervisors.get((pod, status["attempt"].get("slot")))
        return not supervisor or supervisor.running == f"{trial['metadata']['name']}/{status['attempts']}"

    # Users

    def edit(self, **changes):
        self.store.edit(Kind.TUNING, NAME, changes)

    def set_data(self, value, **changes):
        """Changes the revision."""
        container = _CONTAINER | {"env": [{"name": "DATA", "value": value}]}
        self.edit(template={"spec": {"containers": [container]}}, **changes)

    def answer(self, action):
        self.edit(
            revisionAnswer={"revision": re.search(r'"revision": "(\w+)"', self.status["message"])[1], "action": action}
        )

    def edit_trial(self, index, **changes):
        self.store.edit(Kind.TRIAL, self.trials[index]["metadata"]["name"], changes)

    def retry(self, index):
        self.edit_trial(index, stop=None, retry=self[index]["observedRetry"] + 1)

    def delete_trials(self, *indexes):
        for index in indexes:
            self.node.delete(Kind.TRIAL, self.trials[index]["metadata"]["name"])

    def delete_pod(self, index):
        self.node.delete(Kind.POD, self[index]["attempt"]["pod"])

    # Trials

    def request(self, index, reports, **options):
        """The task of one POST, under way."""
        trial, pod = self.trials[index], self[index]["attempt"]["pod"]
        address = self.tuning["metadata"]["uid"], trial["metadata"]["uid"], trial["status"]["attempts"]
        posted = self.controller.report(self.caller(pod), *address, parse_reports(copy(reports)), **options)
        return self._serve(posted)

    def send(self, index, reports, **options):
        return self.run(self.request(index, reports, **options))[0].action

    def report(self, index, step, loss, saves=False):
        return self.send(index, curve([loss], step, saves))

    def print(self, index, *lines):
        self.node.print(self[index]["attempt"]["pod"], *lines)

    def exit(self, index, code=0, log="", message=""):
        pod = self[index]["attempt"]["pod"]
        if supervisor := self.node.supervisors.get((pod, self[index]["attempt"].get("slot"))):
            supervisor.exit(code, log, message)
        else:
            self.node.print(pod, *log.splitlines())
            ranks = range(1, self[index]["attempt"].get("nodes", 1))
            for name in filter(self.node.is_running, [pod, *(f"{pod}-{rank}" for rank in ranks)]):
                self.node.exit(name, code, message)

    def complete(self, index, loss):
        assert self.report(index, self.tuning["spec"].get("maxSteps", 1), loss) == "continue"
        self.exit(index)
        self.settle()

    def caller(self, pod):
        return Caller(NAMESPACE, pod, self.store.get(Kind.POD, pod)["metadata"]["uid"])

    def _serve(self, coroutine):
        task = self.loop.create_task(coroutine)
        self._requests.add(task)
        task.add_done_callback(self._requests.discard)
        return task

    async def _poll(self, pod, state):
        if not (self.controller and self.controller.started and self.store.get(Kind.POD, pod)):
            raise ApiError(503, "no operator")
        uid = self.tuning["metadata"]["uid"]
        return await self._serve(self.controller.poll(self.caller(pod), uid, pod, Poll.model_validate(state)))
