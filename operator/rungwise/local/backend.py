"""The controller's Backend without a cluster."""

import contextlib
from collections.abc import AsyncIterator
from typing import Literal

from rungwise.api.base import Manifest, Metadata
from rungwise.api.tuning import Tuning
from rungwise.backend import ApiError, Kind
from rungwise.lifecycle.state import TuningState
from rungwise.local.disk import Disk, is_full_disk
from rungwise.local.folder import Folder, created, revised
from rungwise.local.node import Node
from rungwise.pods import accelerators
from rungwise.pods.volume_pods import pod_names


class LocalBackend:
    """The controller learns of its own writes from their answers, so only the node and edits need to notify it."""

    def __init__(self, folder: Folder, disk: Disk, node: Node) -> None:
        self._folder, self._disk, self._node = folder, disk, node

    async def create(self, manifest: Manifest, dry_run: bool = False) -> Manifest:
        if dry_run or manifest["kind"] == "Event":
            return manifest
        kind, metadata = Kind(manifest["kind"]), manifest["metadata"]
        if self._get(kind, metadata["name"]):
            raise ApiError(409, f"{metadata['name']} exists already")
        if kind is Kind.TRIAL:
            return self._save(created(manifest))
        tuning = Tuning.model_validate(self._folder.tuning())
        only_handles_files = metadata["name"] in pod_names(TuningState(tuning))
        return self._node.add(manifest, 0 if only_handles_files else accelerators.count(tuning.spec))

    async def read(self, kind: Kind | Literal["Service"], namespace: str, name: str) -> Manifest | None:
        return self._get(Kind(kind), name)

    async def objects_of(self, kind: Kind, namespace: str, tuning: str) -> AsyncIterator[list[Manifest]]:
        """No process outlives a run, so there are no pods to find."""
        yield Folder(self._folder.path.parent, tuning).trials() if kind is Kind.TRIAL else []

    async def patch_metadata(self, kind: Kind, metadata: Metadata, changes: Manifest) -> Manifest:
        if (old := self._get(kind, metadata.name)) is None:
            raise ApiError(404, f"{metadata.name} is gone")
        return self._save(revised(old, metadata=old["metadata"] | changes))

    async def write_status(self, manifest: Manifest, urgent: bool = False) -> Manifest:
        metadata = manifest["metadata"]
        old = self._get(Kind(manifest["kind"]), metadata["name"])
        if old is None:
            raise ApiError(404, f"{metadata['name']} is gone")
        if old["metadata"]["resourceVersion"] != metadata["resourceVersion"]:
            raise ApiError(409, f"{metadata['name']} has changed")
        return self._save(revised(old, status=manifest["status"]))

    async def delete(self, kind: Kind, namespace: str, name: str, uid: str) -> None:
        assert kind is Kind.POD, "a local spec has no ttlAfterFinished"
        self._node.delete(name, uid)

    async def read_log(self, namespace: str, pod: str, container: str, last_lines: int) -> str:
        return self._node.log_end(pod, last_lines)

    @contextlib.asynccontextmanager
    async def follow_log(
        self, namespace: str, pod: str, container: str, since: str | None = None, last_lines: int | None = None
    ) -> AsyncIterator[AsyncIterator[list[tuple[str, str]]]]:
        yield self._node.log_lines(pod, since, only_the_end=last_lines is not None)

    async def pod_warnings(self, namespace: str) -> dict[str, str]:
        return {}

    def _get(self, kind: Kind, name: str) -> Manifest | None:
        return self._node.get(name) if kind is Kind.POD else self._folder.read(kind, name)

    def _save(self, manifest: Manifest) -> Manifest:
        try:
            self._folder.save(manifest)
        except OSError as error:
            if is_full_disk(error):
                self._disk.note_full()
            raise ApiError(500, f"cannot write to {self._folder.path}: {error.strerror}") from None
        return manifest
