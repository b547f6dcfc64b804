"""Gives each attempt a pod of its own."""

import asyncio
import contextlib

from rungwise.api.base import Manifest
from rungwise.api.trial import Trial
from rungwise.backend import ApiError, Kind
from rungwise.controller.cache import Cache
from rungwise.lifecycle import names
from rungwise.pods.blockers import Blocker, refusal
from rungwise.pods.build import build_pod
from rungwise.pods.status import PodView
from rungwise.results import bounds

LOG_TIMEOUT = 5


class OwnPod:
    def __init__(self, cache: Cache) -> None:
        self.cache = cache

    def view(self, trial: Trial) -> PodView | None:
        return self.cache.pod_of(trial)

    def claim_pod(self, trial: Trial) -> str | None:
        """The name of the next attempt's pod, or None if the trial should wait to be woken."""
        return names.next_pod_name(trial)

    def release_claim(self, trial: Trial) -> None:
        """The claim has been stored, or could not be."""

    def manifest(self, trial: Trial) -> Manifest:
        return build_pod(self.cache.state, trial, self.cache.site)

    def slot_holders(self) -> list[PodView]:
        """Under replacementPolicy Gone, the pods of ended attempts that successors wait for."""
        cache = self.cache
        if cache.state.spec.replacement_policy != "Gone":
            return []
        ending = (cache.pods[name] for name, index in cache.pod_owners.items() if index not in cache.state.active)
        return [pod for pod in ending if not pod.over and not pod.node_lost]

    async def tidy(self) -> None:
        """Delete pods that their trial has moved on from: a creation that went unanswered can land late."""
        cache = self.cache
        strays = [cache.pods[name] for name in cache.pod_owners if not cache.pod_users.get(name)]
        for pod in strays:
            if pod.deleted_at is None:
                await cache.delete_pod(pod)

    async def read_log(self, trial: Trial, pod: PodView) -> str:
        container = pod.exit.container if pod.exit else pod.container
        cache, cause = self.cache, "the node did not answer."
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LOG_TIMEOUT):
                while True:
                    try:
                        return await cache.backend.read_log(cache.namespace, pod.name, container)
                    except ApiError as error:
                        cause = error.message
                        # A quick trial can be pruned before the kubelet has noticed that it started.
                        too_early = not pod.over and "is waiting to start" in cause
                        if not error.transient and not too_early:
                            return f"(The log could not be read: {cause})"
                    await asyncio.sleep(0.1 if too_early else 0.5)
        # Raises if it is the API server that is away; the log will still be there when it is back.
        await cache.backend.read(Kind.POD, cache.namespace, pod.name)
        return f"(The log could not be read: {cause})"

    async def delete_and_listen(self, pod: PodView) -> str | None:
        """The log up to the pod's last words, which for a hung Python trial are its thread stacks."""
        cache, log = self.cache, ""
        with contextlib.suppress(TimeoutError, ApiError):
            async with (
                asyncio.timeout(LOG_TIMEOUT) as limit,
                cache.backend.follow_log(cache.namespace, pod.name, pod.container, last_lines=100) as batches,
            ):
                await cache.delete_pod(pod)
                limit.reschedule(asyncio.get_running_loop().time() + pod.grace_seconds + LOG_TIMEOUT)
                async for batch in batches:
                    log = bounds.log_tail(log + "".join(f"{line}\n" for _, line in batch))
        if (cached := cache.pods.get(pod.name)) and cached.deleted_at is None:
            await cache.delete_pod(pod)
        return log or None


async def create_pod(cache: Cache, manifest: Manifest) -> Blocker | None:
    """Returns what refused it, if anything did."""
    name = manifest["metadata"]["name"]
    try:
        cache.observe(await cache.backend.create(manifest))
    except ApiError as error:
        if error.transient:
            raise
        if error.code == 409:
            await cache.refresh(Kind.POD, name)  # Adopted only if it has the right owner.
        if name not in cache.pods:
            return refusal(error.message)
    return None
