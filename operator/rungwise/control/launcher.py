"""Gives each attempt a pod of its own."""

import asyncio
import contextlib

from rungwise.api.base import Manifest
from rungwise.api.trial import Trial
from rungwise.control.backend import ApiError, Kind
from rungwise.control.records import Records
from rungwise.engine import bounds, names
from rungwise.engine.blockers import Blocker, refusal
from rungwise.engine.pods import build_pod
from rungwise.engine.podview import PodView

LOG_TIMEOUT = 5


class Launcher:
    def __init__(self, records: Records) -> None:
        self.records = records

    def view(self, trial: Trial) -> PodView | None:
        return self.records.pod_of(trial)

    def claim_pod(self, trial: Trial) -> str | None:
        """The name of the next attempt's pod, or None if the trial should wait to be woken."""
        return names.next_pod_name(trial)

    def release_claim(self, trial: Trial) -> None:
        """The claim has been stored, or could not be."""

    def manifest(self, trial: Trial) -> Manifest:
        return build_pod(self.records.study, trial, self.records.site)

    def slot_holders(self) -> list[PodView]:
        """Under replacementPolicy Gone, the pods of ended attempts that successors wait for."""
        records = self.records
        if records.study.spec.replacement_policy != "Gone":
            return []
        ending = (records.pods[name] for name, index in records.pod_owners.items() if index not in records.study.active)
        return [pod for pod in ending if not pod.over and not pod.node_lost]

    async def tidy(self) -> None:
        """Delete pods that their trial has moved on from: a creation that went unanswered can land late."""
        records = self.records
        strays = [records.pods[name] for name in records.pod_owners if not records.pod_users.get(name)]
        for pod in strays:
            if pod.deleted_at is None:
                await records.delete_pod(pod)

    async def read_log(self, trial: Trial, pod: PodView) -> str:
        container = pod.exit.container if pod.exit else pod.container
        records, cause = self.records, "the node did not answer."
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LOG_TIMEOUT):
                while True:
                    try:
                        return await records.backend.read_log(records.namespace, pod.name, container)
                    except ApiError as error:
                        cause = error.message
                        # A quick trial can be pruned before the kubelet has noticed that it started.
                        too_early = not pod.over and "is waiting to start" in cause
                        if not error.transient and not too_early:
                            return f"(The log could not be read: {cause})"
                    await asyncio.sleep(0.1 if too_early else 0.5)
        # Raises if it is the API server that is away; the log will still be there when it is back.
        await records.backend.read(Kind.POD, records.namespace, pod.name)
        return f"(The log could not be read: {cause})"

    async def delete_and_listen(self, pod: PodView) -> str | None:
        """The log up to the pod's last words, which for a hung Python trial are its thread stacks."""
        records, log = self.records, ""
        with contextlib.suppress(TimeoutError, ApiError):
            async with (
                asyncio.timeout(LOG_TIMEOUT) as limit,
                records.backend.follow_log(records.namespace, pod.name, pod.container, last_lines=100) as batches,
            ):
                await records.delete_pod(pod)
                limit.reschedule(asyncio.get_running_loop().time() + pod.grace_seconds + LOG_TIMEOUT)
                async for batch in batches:
                    log = bounds.log_tail(log + "".join(f"{line}\n" for _, line in batch))
        if (cached := records.pods.get(pod.name)) and cached.deleted_at is None:
            await records.delete_pod(pod)
        return log or None


async def create_pod(records: Records, manifest: Manifest) -> Blocker | None:
    """Returns what refused it, if anything did."""
    name = manifest["metadata"]["name"]
    try:
        records.observe(await records.backend.create(manifest))
    except ApiError as error:
        if error.transient:
            raise
        if error.code == 409:
            await records.refresh(Kind.POD, name)  # Adopted only if it has the right owner.
        if name not in records.pods:
            return refusal(error.message)
    return None
