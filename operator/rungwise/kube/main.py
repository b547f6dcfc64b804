"""`rungwise-operator`: every replica serves HTTP, and the one that holds the Lease runs the controller."""

import asyncio
import contextlib
import logging
import os
import resource
import signal
import sys
import time
from functools import partial

from aiohttp import web
from pydantic import ValidationError

from rungwise import __version__
from rungwise.api.errors import first_problem
from rungwise.archive.archiver import ArchiveRecorder
from rungwise.archive.bucket import Bucket
from rungwise.archive.uploads import Uploads
from rungwise.controller import telemetry
from rungwise.controller.controller import Controller
from rungwise.controller.rate_limits import WriteLimit
from rungwise.controller.recorder import NewRecorder, Recorder
from rungwise.kube.api import Api
from rungwise.kube.backend import KubeBackend
from rungwise.kube.garbage_collector import wait_for_garbage_collector
from rungwise.kube.lease import Lease
from rungwise.kube.logs import configure_logging
from rungwise.kube.settings import PROBE_PORT, REPORT_PORT, Settings
from rungwise.kube.sync import Sync
from rungwise.kube.tokens import ScraperReviewer, TokenReviewer
from rungwise.pods.build import Site
from rungwise.server.endpoint import report_app
from rungwise.server.forward import Forwarder
from rungwise.server.intake import SMALL_BODY_BYTES, Intake
from rungwise.server.metrics import TuningCollector
from rungwise.server.probes import probe_app
from rungwise.server.tls import Certificates

logger = logging.getLogger(__name__)
_DRAIN_SECONDS = 1.5
_UPLOAD_SECONDS = 10


class Operator:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._api = Api()
        self._lease = Lease(self._api, settings.pod_namespace, settings.lease_name, settings.pod_name, settings.pod_ip)
        self._certificates = Certificates(settings.tls_dir) if settings.tls_dir else None
        self._controller: Controller | None = None
        self._sync: Sync | None = None
        self._stopping, self._may_lead = asyncio.Event(), False
        self._uploads = Uploads(Bucket(settings.archive_url), time.time) if settings.archive_url else None

    async def run(self) -> None:
        settings, certificates = self._settings, self._certificates
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._stopping.set)
        telemetry.BUILD.labels(__version__).set(1)
        forward = Forwarder(self._lease.leader_address, REPORT_PORT, settings.service_url, certificates)
        intake = Intake()
        reports = report_app(lambda: self._controller, TokenReviewer(self._api), intake, forward)
        probes = probe_app(
            lambda: self._sync.trouble() if self._sync else None,
            lambda: self._may_lead and not self._stopping.is_set(),
            TuningCollector(lambda: self._controller, settings.trial_series),
            None if settings.public_metrics else ScraperReviewer(self._api).may_scrape,
        )

        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(self._api.close)
            stack.push_async_callback(forward.close)
            guards = []
            for app, port, tls in ((reports, REPORT_PORT, certificates), (probes, PROBE_PORT, None)):
                runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5, read_bufsize=SMALL_BODY_BYTES)
                await runner.setup()
                assert runner.server is not None
                guards.append((intake if app is reports else Intake()).limit_connections(runner.server))
                stack.push_async_callback(runner.cleanup)
                await web.TCPSite(
                    runner, port=port, ssl_context=tls.server_context if tls else None, backlog=2048
                ).start()
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(each) for each in (self._take_turns(), *guards)]
                if self._uploads:
                    tasks.append(group.create_task(self._uploads.check()))
                if certificates:
                    tasks.append(group.create_task(certificates.keep_fresh(self._share_new_ca)))
                await self._stopping.wait()
                for task in tasks:
                    task.cancel()
            await self._lease.release()
            await asyncio.sleep(_DRAIN_SECONDS)  # Answer 503 until the Service has stopped sending requests here.
            if self._uploads:
                await self._uploads.drain(_UPLOAD_SECONDS)

    async def _take_turns(self) -> None:
        await wait_for_garbage_collector(self._api, self._settings.pod_namespace)
        self._may_lead = True
        while True:
            await self._lease.acquire()
            logger.info("Leading", extra={"version": __version__})
            with telemetry.LEADER.track_inprogress():
                async with asyncio.TaskGroup() as group:
                    leading = group.create_task(self._lead())
                    await self._lease.keep(self._note_outage)
                    leading.cancel()
            logger.warning("The Lease could not be renewed; no longer leading")

    async def _lead(self) -> None:
        """Each term starts from nothing: another replica may have written since the last."""
        settings = self._settings
        recorder: NewRecorder = partial(ArchiveRecorder, self._uploads) if self._uploads else Recorder
        while True:
            write_limit = WriteLimit(settings.report_writes_per_second, settings.report_bytes_per_second)
            backend = KubeBackend(self._api, self._lease.is_held)
            controller = Controller(backend, self._site(), write_limit, shares_cpu=True, new_recorder=recorder)
            self._controller = controller
            self._sync = Sync(self._api, controller, settings.namespaces)
            try:
                await self._sync.run()
            finally:
                controller.close()
                self._controller = self._sync = None

    def _site(self) -> Site:
        return Site(
            url=self._settings.service_url.rstrip("/"),
            ca_pem=self._certificates.ca_pem if self._certificates else None,
            allowed_service_accounts=frozenset(self._settings.allowed_service_accounts),
        )

    def _share_new_ca(self) -> None:
        if self._controller:
            self._controller.use_site(self._site())

    def _note_outage(self) -> None:
        """Trials may not get through while the API server is away, so their silence does not count."""
        if self._controller:
            self._controller.listening_since = time.time()


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # One for each of the node's cores would exceed a CPU limit.
    try:
        settings = Settings.from_environment(os.environ)
    except ValidationError as error:
        sys.exit(f"Bad setting {first_problem(error, '')}")
    configure_logging(settings.log_format, settings.log_level)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # Some runtimes start a container with 1024.
    sys.setswitchinterval(0.001)  # A verdict should not wait long for the watch or sampler thread.

    async def operate() -> None:
        await Operator(settings).run()

    asyncio.run(operate())
