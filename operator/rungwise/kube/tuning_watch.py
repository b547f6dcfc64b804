"""kopf's watch on Tunings."""

import asyncio
import dataclasses
import logging
import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import kopf
from yarl import URL

from rungwise.api import GROUP, VERSION
from rungwise.api.base import Manifest
from rungwise.backend import Kind

logger = logging.getLogger(__name__)


class TuningWatch:
    """kopf has a thread and an event loop to itself, because on exit it cancels every task of its loop."""

    def __init__(self, namespaces: Sequence[str], observe: Callable[[Manifest, bool], None]) -> None:
        self._namespaces, self._observe = namespaces, observe
        self._loop = asyncio.get_running_loop()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="kopf", daemon=True)
        self.last_event_at = 0.0
        self._thread.start()

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    def stop(self) -> None:
        self._stop.set()

    def _run(self) -> None:
        registry = kopf.OperatorRegistry()
        kopf.on.login(registry=registry)(_login)
        # Only on.event: kopf's other handlers annotate objects or add finalizers.
        kopf.on.event(GROUP, VERSION, "tunings", id=Kind.TUNING, registry=registry)(self._on_event)
        try:
            asyncio.run(
                kopf.operator(
                    registry=registry,
                    settings=_settings(),
                    standalone=True,
                    clusterwide=not self._namespaces,
                    namespaces=self._namespaces,
                    stop_flag=self._stop,
                )
            )
        except Exception as error:
            logger.warning("The watch on Tunings stopped", extra={"error": repr(error)})

    async def _on_event(self, event: kopf.RawEvent, **_: Any) -> None:
        if not self._stop.is_set():
            self.last_event_at = time.monotonic()
            manifest = {**event["object"], "kind": Kind.TUNING}
            self._loop.call_soon_threadsafe(self._observe, manifest, event["type"] == "DELETED")


async def _login(**context: Any) -> kopf.ConnectionInfo | kopf.AiohttpSession | None:
    info = kopf.login_with_service_account(**context)
    # By address, as the API client does: the operator then needs no cluster DNS.
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"])
    return info and dataclasses.replace(info, server=str(URL.build(scheme="https", host=host, port=port)))


class _NoDiffs(kopf.DiffBaseStorage):
    """kopf copies every object to look for changes, although on.event never asks what changed."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        raise NotImplementedError("only on.event handlers are registered")


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True
    settings.persistence.finalizer = f"{GROUP}/never-used"  # Under kopf's default name it would strip other operators'.
    settings.persistence.diffbase_storage = _NoDiffs()
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 330
    settings.watching.connect_timeout = 10
    settings.watching.chunk_size = 25
    settings.queueing.idle_timeout = 0.5
    settings.networking.error_backoffs = [1] * 30
    return settings
