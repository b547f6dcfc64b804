"""Runs the pod that installs spec.requirements, before trials start."""

import asyncio
import json
from dataclasses import replace

from rungwise.api.reasons import Reason
from rungwise.api.tuning import Installed
from rungwise.lifecycle.attempt import Blocker
from rungwise.pods.build import Packages
from rungwise.pods.status import PodView
from rungwise.pods.volume_pods import build_install_pod, install_hash, install_pod_name
from rungwise.runtimes.access import PodCache, PodWriter

_RETRY_SECONDS = 60
_LENGTH_OF_THE_CAUSE = 700


class Installer:
    """The pod runs again after an edit or a restart. It then finds its work done, unless the volume has lost it."""

    def __init__(self, cache: PodCache, writer: PodWriter) -> None:
        self._cache, self._writer, self._turn = cache, writer, asyncio.Lock()
        self._template: str | None = None
        self._failure: Blocker | None = None
        self._retry_at = 0.0

    async def advance(self) -> Blocker | None:
        """Returns what trials wait for, or None once they may start."""
        async with self._turn:
            cache, state = self._cache, self._cache.state
            if self._template != state.hashes.template:
                self._template, self._failure, self._retry_at = state.hashes.template, None, 0
                cache.site = replace(cache.site, packages=None)
            if not state.spec.requirements or cache.site.packages:
                return None
            pod, blocker = cache.pods.get(name := install_pod_name(state)), None
            if pod is None and cache.clock() >= self._retry_at:
                blocker = await self._writer.create_pod(build_install_pod(state, cache.site))
            elif pod and pod.deleted_at is None:
                is_current, blocker = pod.template_hash == self._template, pod.blocker
                if is_current and (pod.exit or pod.over):
                    await self._read_outcome(pod)
                if pod.exit or pod.over or not is_current:
                    await self._writer.delete_pod(pod)
            waiting = Blocker(Reason.INSTALLING, f"Waiting for the pod {name} to install the requirements.")
            return None if cache.site.packages else blocker or self._failure or waiting

    async def tidy(self) -> None:
        state = self._cache.state
        pod = self._cache.pods.get(install_pod_name(state)) if not state.slots.active else None
        if pod and pod.deleted_at is None:
            await self._writer.delete_pod(pod)

    async def _read_outcome(self, pod: PodView) -> None:
        cache, ended, log = self._cache, pod.exit, ""
        if ended and not ended.before_training:
            log = await self._writer.backend.read_log(cache.namespace, pod.name, ended.container, 100)
        if ended and ended.code == 0:
            outcome = json.loads(log[log.rindex('{"folder"') :].partition("\n")[0])
            installed = Installed(hash=install_hash(cache.state.spec), packages=outcome["packages"])
            cache.site = replace(cache.site, packages=Packages(installed, outcome["folder"], outcome["paths"]))
            return
        cause = " ".join((log or (ended and (ended.message or ended.reason)) or pod.failure_message).split())
        message = f"pip cannot install the requirements: {cause[-_LENGTH_OF_THE_CAUSE:].rstrip('.')}."
        self._failure = Blocker(Reason.INSTALL_FAILED, f"{message} It tries again each minute, and after an edit.")
        self._retry_at = cache.clock() + _RETRY_SECONDS
