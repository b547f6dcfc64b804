"""Runs the pod that makes the checkpoint volume writable, before a Tuning's first trial."""

from rungwise.api.reasons import Reason
from rungwise.lifecycle.attempt import Blocker
from rungwise.pods import volume_group
from rungwise.pods.volume_pods import build_setup_pod, setup_pod_name
from rungwise.runtimes.access import PodCache, PodWriter


class VolumeSetup:
    def __init__(self, cache: PodCache, writer: PodWriter) -> None:
        self._cache, self._writer = cache, writer
        self._done = False
        self._with_gpus = True

    async def advance(self) -> Blocker | None:
        """What trials wait for. None once they may start."""
        cache, state = self._cache, self._cache.state
        if self._done or not cache.site.is_cluster or not volume_group.needs_setup(state.spec):
            return None
        name = setup_pod_name(state)
        waiting = Blocker(Reason.CLAIM_PENDING, f"Waiting for the pod {name} to make the checkpoint volume writable.")
        pod = cache.pods.get(name)
        has_mounted = bool(pod and pod.exit and not pod.failure_reason)
        self._done = has_mounted or any(trial.status.runs or trial.status.step for trial in state.trials.values())
        if pod is None and not self._done:
            return await self._writer.create_pod(build_setup_pod(state, cache.site, self._with_gpus)) or waiting
        if pod and pod.deleted_at is None and (self._done or pod.over or pod.template_hash != state.hashes.template):
            self._with_gpus &= not pod.failure_reason  # A node with a broken GPU would reject the next one too.
            await self._writer.delete_pod(pod)
        return None if self._done else (pod and pod.blocker) or waiting

    async def tidy(self) -> None:
        state = self._cache.state
        pod = self._cache.pods.get(setup_pod_name(state))
        if pod and pod.deleted_at is None and not (state.slots.active and volume_group.needs_setup(state.spec)):
            await self._writer.delete_pod(pod)
