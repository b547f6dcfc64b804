"""Delivers the backlog from one background thread, so that reports arrive in the order they were made."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from math import inf

from rungwise_trial import _interruption, _stacks
from rungwise_trial._backlog import MAX_BATCH_REPORTS, Backlog, Pending, encode
from rungwise_trial._settings import Settings
from rungwise_trial._transport import Reply, Transport, seconds
from rungwise_trial._verdicts import Paused, Stopped

_REQUEST_TIMEOUT = 20.0
_DEFAULT_INTERVAL = 1.0
_FIRST_RETRY = 0.05
_SLOWEST_RETRY = 3.0


def say(message: str) -> None:
    # Not through sys.stderr, whose lock a fork or a signal handler may find taken.
    with contextlib.suppress(OSError):
        os.write(2, f"rungwise: {message}\n".encode(errors="replace"))


class Sender:
    def __init__(self, settings: Settings) -> None:
        # Re-entrant, because a signal handler may report while the code that it interrupted is reporting.
        self.lock = threading.RLock()
        self.backlog = Backlog(settings.objective, *settings.secondary)
        self.verdict: Stopped | None = None
        self.has_ended = False
        self.needed_checkpoints: list[str] | None = None
        self.failing_since: float | None = None
        self.last_error = "no answer yet"
        self._settings = settings
        self._changed = threading.Condition(self.lock)
        self._transport = Transport(settings.report_url, _REQUEST_TIMEOUT)
        self._thread: threading.Thread | None = None
        self._due_through = 0  # reports up to this number go without waiting for the operator's pace
        self._next_batch_at = 0.0
        self._retry_at = 0.0
        self._retry_delay = _FIRST_RETRY
        self._batch_limit = MAX_BATCH_REPORTS
        self._last_warning: object = None
        self._left_message = False

    def add(self, report: Pending) -> None:
        """Call with the lock held."""
        self.backlog.append(report)
        if report.checkpoint is not None:
            self.needed_checkpoints = None
        if len(self.backlog.reports) == 1:
            self._changed.notify_all()

    def deliver(self, number: int, deadline: float) -> bool:
        """Send the reports up to `number` now. False if `deadline`, in monotonic time, comes first."""
        with self.lock:
            self._due_through = max(self._due_through, number)
            self._changed.notify_all()
        threaded = self._start()
        while True:
            with self.lock:
                if not self.backlog.holds(number):
                    return True
                remaining = deadline - time.monotonic()
                if remaining <= 0:
                    return False
                delay = inf if threaded else self._delay()
                if delay > 0:
                    self._changed.wait(min(remaining, delay, 60))
                    continue
            self._send_batch()

    def leave_termination_message(self) -> None:
        """Put what is undelivered where the operator looks once the container has ended."""
        with self.lock:
            if self.backlog.reports:
                self._write_termination_file(self.backlog.termination_message())
                self._left_message = True

    def _write_termination_file(self, content: bytes) -> None:
        if self._settings.termination_file:
            try:
                with open(self._settings.termination_file, "wb") as file:  # a mount point: it cannot be replaced
                    file.write(_interruption.with_note(content))
            except OSError as error:
                say(f"cannot write the termination message: {error}")

    def _start(self) -> bool:
        with self.lock:
            if self._thread is None:
                thread = threading.Thread(target=self._run, name="rungwise-reports", daemon=True)
                with contextlib.suppress(RuntimeError):  # Python 3.12 starts no thread once it is shutting down
                    thread.start()
                    self._thread = thread
            return self._thread is not None

    def _delay(self) -> float:
        if not self.backlog.reports:
            return inf
        paced = 0.0 if self.backlog.holds(self._due_through) else self._next_batch_at
        return max(paced, self._retry_at) - time.monotonic()

    def _run(self) -> None:
        while True:
            with self.lock:
                while (delay := self._delay()) > 0:
                    self._changed.wait(None if delay == inf else delay)
            self._send_batch()

    def _send_batch(self) -> None:
        with self.lock:
            batch = self.backlog.head(self._batch_limit)
            if not batch:
                return
            if batch[0].number > self._due_through:  # one turn takes all that has gathered, in several requests
                self._due_through = self.backlog.reports[-1].number
            latest = self.backlog.reports[-1]
        started = time.monotonic()
        body, batch = encode(batch)
        # No verdict is due for the first part of a long backlog, or for a script that has run to its end.
        reply = self._transport.post(body, "" if batch[-1] is latest and not self.has_ended else "more=true")
        with self.lock:
            if reply.status == 200:
                self._stored(batch, reply)
            elif reply.status == 410:
                self._end(Stopped(str(reply.body.get("message", "This attempt was superseded or deleted."))))
            elif reply.status in (400, 413):
                self._refused(batch, reply)
            else:
                self._failed(reply, started)
            self._changed.notify_all()

    def _stored(self, batch: list[Pending], reply: Reply) -> None:
        self.backlog.drop_through(batch[-1].number)
        self.failing_since = None
        self._retry_delay = _FIRST_RETRY
        self._batch_limit = min(MAX_BATCH_REPORTS, self._batch_limit * 2)
        interval = seconds(reply.body.get("nextReportAfter"))
        self._next_batch_at = time.monotonic() + (_DEFAULT_INTERVAL if interval is None else interval)
        self._warn(reply.body.get("warning"))
        if isinstance(needed := reply.body.get("neededCheckpoints"), list) and not self.backlog.reports:
            self.needed_checkpoints = needed
        if self._left_message and not self.backlog.reports:
            self._write_termination_file(b"")
            self._left_message = False
        action = reply.body.get("action")
        if action in ("stop", "pause"):
            self._end((Stopped if action == "stop" else Paused)(str(reply.body.get("reason") or action)))

    def _refused(self, batch: list[Pending], reply: Reply) -> None:
        self.failing_since = None
        if len(batch) > 1:  # find the bad report, so that it takes no good one with it
            self._batch_limit = len(batch) // 2
        else:
            self.backlog.drop_through(batch[0].number)
            self._warn(f"the operator refused a report ({reply.message})")

    def _failed(self, reply: Reply, started: float) -> None:
        if self.failing_since is None:
            self.failing_since = started
        self.last_error = reply.message
        jitter = 0.5 + os.urandom(1)[0] / 512  # not from `random`, whose sequence belongs to the script
        self._retry_at = time.monotonic() + max(reply.retry_after or 0.0, self._retry_delay * jitter)
        self._retry_delay = min(_SLOWEST_RETRY, self._retry_delay * 2)

    def _end(self, verdict: Stopped) -> None:
        _stacks.mute(True)  # the SIGTERM that follows is no sign of a hang
        self.verdict = verdict
        if self.backlog.reports:
            self.backlog.drop_through(self.backlog.reports[-1].number)
        say(verdict.reason)

    def _warn(self, warning: object) -> None:
        if warning and warning != self._last_warning:
            self._last_warning = warning
            say(str(warning))
