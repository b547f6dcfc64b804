"""The controller's Backend in memory, with faults on demand. What Kubernetes really does is tested in tests/e2e."""

import asyncio
import contextlib
import json
from itertools import count

from rungwise.api import TUNING_LABEL
from rungwise.api.base import format_time
from rungwise.backend import ApiError, Kind

LATENCY = 0.01
# What can go wrong with one write.
CONFLICT = "someone else wrote first"
LOST = "never arrives"
UNANSWERED = "is carried out, but the answer is lost"
LATE = "times out, and is carried out afterwards"
FAULTS = (CONFLICT, LOST, UNANSWERED, LATE)


def copy(manifest):
    return json.loads(json.dumps(manifest, allow_nan=False))


class Store:
    """Objects by kind and name. Each change goes to every function in `watchers`."""

    def __init__(self, clock):
        self.objects, self.watchers, self.events = {}, [], []
        self._clock, self._versions = clock, count(1)

    def get(self, kind, name):
        return self.objects.get((kind, name))

    def list(self, kind):
        return [each for (its_kind, _), each in self.objects.items() if its_kind == kind]

    def create(self, manifest):
        metadata = manifest["metadata"]
        if self.get(manifest["kind"], metadata["name"]):
            raise ApiError(409, f"{metadata['name']} exists already")
        identity = {"uid": f"uid-{next(self._versions)}", "creationTimestamp": format_time(self._clock())}
        return self.put(manifest | {"metadata": metadata | identity | {"generation": 1}})

    def put(self, manifest, deleted=False):
        manifest = copy(manifest)
        manifest["metadata"]["resourceVersion"] = str(next(self._versions))
        key = manifest["kind"], manifest["metadata"]["name"]
        self.objects[key] = manifest
        if deleted:
            del self.objects[key]
        for watcher in self.watchers:
            watcher(manifest, deleted)
        return manifest

    def edit(self, kind, name, changes):
        """Replaces fields of the spec. None removes one."""
        old = self.objects[kind, name]
        spec = {key: value for key, value in (old["spec"] | changes).items() if value is not None}
        generation = old["metadata"]["generation"] + (spec != old["spec"])
        self.put(old | {"spec": spec, "metadata": old["metadata"] | {"generation": generation}})

    def write_status(self, manifest):
        old = self.get(manifest["kind"], manifest["metadata"]["name"])
        if old is None:
            raise ApiError(404, "not found")
        if old["metadata"]["resourceVersion"] != manifest["metadata"]["resourceVersion"]:
            raise ApiError(409, "the object has been modified")
        return self.put(old | {"status": manifest["status"]})


class MemoryBackend:
    """One replica's connection. `fault(verb, manifest)` picks what goes wrong with a write, if anything."""

    def __init__(self, store, node, fault):
        self._store, self._node, self._fault = store, node, fault
        self.holds_lease = True

    async def create(self, manifest, dry_run=False):
        if dry_run:
            return manifest
        if manifest["kind"] == "Event":
            return self._store.events.append(manifest)
        return copy(await self._write("create", manifest, lambda: self._store.create(manifest)))

    async def read(self, kind, namespace, name):
        await asyncio.sleep(LATENCY)
        found = copy(self._store.get(kind, name))
        await asyncio.sleep(LATENCY)
        return found

    async def objects_of(self, kind, namespace, tuning):
        await asyncio.sleep(LATENCY)
        found = [each for each in self._store.list(kind) if each["metadata"]["labels"][TUNING_LABEL] == tuning]
        await asyncio.sleep(LATENCY)
        yield copy(found)

    async def patch_metadata(self, kind, metadata, changes):
        def patch():
            if (old := self._store.get(kind, metadata.name)) is None:
                raise ApiError(404, "not found")
            merged = (
                {"annotations": old["metadata"].get("annotations", {}) | changes["annotations"]}
                if "annotations" in changes
                else {}
            )
            return self._store.put(old | {"metadata": old["metadata"] | changes | merged})

        return copy(await self._write("patch", {"kind": kind, "metadata": {"name": metadata.name}}, patch))

    async def write_status(self, manifest, urgent=False):
        return copy(await self._write("status", manifest, lambda: self._store.write_status(manifest)))

    async def delete(self, kind, namespace, name, uid):
        await self._write(
            "delete", {"kind": kind, "metadata": {"name": name}}, lambda: self._node.delete(kind, name, uid)
        )

    async def read_log(self, namespace, pod, container, last_lines):
        await asyncio.sleep(LATENCY)
        return "".join(f"{line}\n" for _, line in self._log(pod)[-last_lines:])

    @contextlib.asynccontextmanager
    async def follow_log(self, namespace, pod, container, since=None, last_lines=None):
        lines = self._log(pod)

        async def batches():
            sent = 0
            while sent < len(lines) or self._node.is_running(pod):
                await asyncio.sleep(0.001 if sent < len(lines) else 0.1)
                if batch := lines[sent : sent + 3]:  # In small pieces, as a long log comes.
                    sent += len(batch)
                    yield batch

        yield batches()

    async def pod_warnings(self, namespace):
        return {}

    def _log(self, pod):
        if not self._store.get(Kind.POD, pod):
            raise ApiError(404, f"the pod {pod} is gone")
        return self._node.logs[pod]

    async def _write(self, verb, manifest, carry_out):
        if not self.holds_lease:
            raise ApiError(503, "this replica's Lease is about to run out")
        fault = self._fault(verb, manifest)
        await asyncio.sleep(LATENCY)
        if fault == CONFLICT and (old := self._store.get(manifest["kind"], manifest["metadata"]["name"])):
            self._store.put(old)
        if fault == LATE:
            asyncio.get_running_loop().call_later(0.5, _quietly, carry_out)
        result = None if fault in (LOST, LATE) else carry_out()
        await asyncio.sleep(LATENCY)
        if fault in (LOST, UNANSWERED, LATE):
            raise ApiError(0, "no answer")
        return result


def _quietly(carry_out):
    with contextlib.suppress(ApiError):
        carry_out()
