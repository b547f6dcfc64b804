"""Runs one saved Tuning in a thread of its own, so that the caller is free to show progress."""

import asyncio
import os
import shutil
import socket
import threading
import time
from functools import partial
from itertools import islice
from typing import IO

from aiohttp import web

from rungwise.api.base import Manifest
from rungwise.api.reasons import TuningPhase
from rungwise.backend import Kind
from rungwise.controller.controller import Controller
from rungwise.controller.rate_limits import WriteLimit
from rungwise.lifecycle import warm_start
from rungwise.local.backend import LocalBackend
from rungwise.local.disk import Disk, is_full_disk
from rungwise.local.folder import Folder
from rungwise.local.machine import Machine
from rungwise.local.node import Node
from rungwise.local.pulse import Pulse
from rungwise.local.report_file import FolderRecorder
from rungwise.pods.build import Site
from rungwise.server.endpoint import report_app
from rungwise.server.intake import Intake
from rungwise.validation.stored import read_tuning

_TICK_SECONDS = 0.05
_SUSPEND_SECONDS = 10
_WRITES_PER_SECOND = 200
_BYTES_PER_SECOND = 2 << 20


class Runner:
    """It takes over the folder's lock, and lets go of it when every process is gone."""

    def __init__(self, folder: Folder, lock: IO[bytes], machine: Machine) -> None:
        self._folder, self._lock, self._machine = folder, lock, machine
        self._stopping, self._hurried, self._done = threading.Event(), threading.Event(), threading.Event()
        self.error: Exception | None = None
        self.disk_is_full = False
        threading.Thread(target=self._main, name=f"rungwise-{folder.name}", daemon=True).start()

    def stop(self, suspend: bool) -> None:
        """Trials get their grace period, unless the disk is full or a KeyboardInterrupt cuts it short."""
        try:
            if suspend and not self._done.is_set() and not self.disk_is_full:
                self._suspend()
            self._stopping.set()
            self._done.wait()
        finally:
            self._hurried.set()
            self._done.wait()

    def _suspend(self) -> None:
        self._folder.edit(Kind.TUNING, self._folder.name, {"suspend": True})
        deadline = time.monotonic() + _SUSPEND_SECONDS
        while time.monotonic() < deadline and not self._done.wait(_TICK_SECONDS):
            status = (self._folder.tuning() or {}).get("status", {})
            if status.get("phase") in (TuningPhase.SUSPENDED, TuningPhase.SUCCEEDED, TuningPhase.FAILED):
                return

    def _main(self) -> None:
        try:
            with self._lock, socket.create_server(("127.0.0.1", 0)) as listener:
                asyncio.run(self._serve(listener))
        except Exception as error:
            self.error = error
        finally:
            self._done.set()

    async def _serve(self, listener: socket.socket) -> None:
        folder, loop = self._folder, asyncio.get_running_loop()
        site = Site(
            url=f"http://127.0.0.1:{listener.getsockname()[1]}",
            files_dir=str(folder.pods / "{pod}"),
            checkpoint_root=str(folder.checkpoints),
            is_cluster=False,
            workdir=str(self._machine.workdir),
            inherited_variables=frozenset(os.environ),
        )

        def notify(pod: Manifest, deleted: bool) -> None:
            loop.call_soon(controller.observe, pod, deleted)

        disk, pulse = Disk(folder.path), Pulse(folder)
        node = Node(folder, disk, self._machine, notify)
        write_limit = WriteLimit(_WRITES_PER_SECOND, _BYTES_PER_SECOND)
        recorder = partial(FolderRecorder, folder.reports)
        controller = Controller(LocalBackend(folder, disk, node), site, write_limit, pulse.now, new_recorder=recorder)
        server = web.AppRunner(report_app(lambda: controller, node, Intake()), access_log=None, shutdown_timeout=1)
        await server.setup()
        try:
            await web.SockSite(server, listener).start()
            self._load(controller)
            pulse.start(controller.note_downtime)
            controller.start()
            while not (self._hurried.is_set() or (self._stopping.is_set() and (node.is_idle or disk.is_full))):
                self._apply_edits(controller, disk)
                node.schedule()
                self.disk_is_full = disk.is_full
                pulse.beat(can_run=not self.disk_is_full)
                await asyncio.sleep(_TICK_SECONDS)
        finally:
            controller.close()
            await node.close()
            await server.cleanup()
            shutil.rmtree(folder.pods, ignore_errors=True)
            if self._machine.code:
                self._machine.code.finish()

    def _apply_edits(self, controller: Controller, disk: Disk) -> None:
        try:
            for manifest in self._folder.apply_edits():
                controller.observe(manifest)
        except OSError as error:
            if not is_full_disk(error):
                raise
            disk.note_full()

    def _load(self, controller: Controller) -> None:
        own = self._folder
        tuning = own.tuning()
        assert tuning is not None
        spec, latest = read_tuning(tuning)[0].spec, list(own.latest_neighbours(warm_start.MOST_LOOKED_AT))
        used = set(warm_start.names(spec, latest)) - {own.name}
        names = used | set(islice(warm_start.fitting(spec, latest), 1))  # That one is for the advice.
        for folder in (Folder(own.path.parent, path.name) for path in own.path.parent.iterdir() if path.name in names):
            if manifest := folder.tuning():
                if folder.name in used:
                    folder.trials()  # A damaged file ends the run here, with its name.
                controller.observe(manifest)
                controller.reconcilers[manifest["metadata"]["uid"]].close()  # Nothing of it runs.
        own.trials()
        controller.observe(tuning)
