"""Numbers the steps, and decides which reports training waits for."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterable
from math import inf, isfinite

from rungwise_trial import _caches, _gpu_use, _interruption, _joining, _nvml, _params, _stacks
from rungwise_trial._backlog import Pending
from rungwise_trial._sender import Sender, say
from rungwise_trial._settings import Settings

_QUICK_EXIT_SECONDS = 1.0
_MAX_WARNINGS, _MAX_WARNING_LENGTH, _MAX_ATTRIBUTES_BYTES = 4, 512, 1024
# How long SIGTERM waits: for the verdict that it has overtaken, and for `finally` blocks once that is raised.
_VERDICT_SECONDS, _CLEAN_UP_SECONDS = 1.0, 10.0


class Reporter:
    def __init__(self, settings: Settings, *, is_child: bool, parent: Reporter | None = None) -> None:
        self.is_child = is_child
        self.exiting = False
        self._settings = settings
        self._sender = Sender(settings)
        self._count: int = 0
        self._objective_step: float = settings.restore_step
        self._latest_step: float = settings.restore_step
        self._next_decision: float = settings.decision_after(settings.restore_step or -1)
        self._pause_step: float | None = None
        self._first_report = True
        self._first_objective = True
        self._announced_outage: float | None = None
        self._finished = False
        self._warnings: dict[str, str] = {}
        self._attributes: dict[str, object] = {}
        self._warned: set[str] = set()
        self._leading: set[str] = set()
        self._sharing: threading.Thread | None = None
        if parent is not None:
            self._continue_from(parent)

    def _continue_from(self, parent: Reporter) -> None:
        """Take over from the copy that a fork left, without touching its locks or its connection."""
        self._count = parent._count
        self._objective_step = parent._objective_step
        self._latest_step = parent._latest_step
        self._next_decision = parent._next_decision
        self._pause_step = parent._pause_step
        self._sender.verdict = parent._sender.verdict
        # Sent twice they do no harm, but overtaken by this process's reports they would be dropped as repeats.
        for report in parent._sender.backlog.reports:
            self._sender.backlog.append(report)

    @property
    def needed_checkpoints(self) -> list[str] | None:
        """None unless the operator has answered the latest report of a checkpoint."""
        return self._sender.needed_checkpoints

    def may_pause_at(self, step: float) -> bool:
        settings = self._settings
        return settings.may_pause and (self._next_decision <= step < settings.max_steps or step == self._pause_step)

    def report(self, step: float | None, metrics: dict[str, float], checkpoint: str | None) -> None:
        sender, settings = self._sender, self._settings
        with sender.lock:
            self._raise_verdict()
            objective = metrics.get(settings.objective) if settings.objective else next(iter(metrics.values()), None)
            is_ahead = step is None and objective is None and checkpoint is None and self._leads(metrics)
            if step is None:
                step = self._latest_step if objective is None else self._objective_step + 1
            self._latest_step = step
            wait = self._first_report or self.is_child or self.exiting or checkpoint is not None
            self._first_report = decides = False
            if objective is not None:
                decides = step >= self._next_decision
                if decides:
                    self._pause_step = step if self.may_pause_at(step) else None
                    self._next_decision = settings.decision_after(step)
                if decides or self._first_objective or step >= settings.max_steps or not isfinite(objective):
                    wait = True
                if self._first_objective:
                    self._check_script()
                self._first_objective = False
                if step > self._objective_step:
                    self._objective_step = step
            self._count = number = self._count + 1
            self._add(Pending(number, None if is_ahead else step, metrics, checkpoint, decides))
            if not wait and not sender.backlog.full:
                return
            must_answer = step == self._pause_step
        self._await_verdict(number, must_answer)

    def report_closing(
        self, metrics: dict[str, float], checkpoint: str | None, of_steps: Iterable[tuple[float, str]] = ()
    ) -> None:
        """`of_steps` are checkpoints of earlier steps. They go in the same batch, so that nothing resumes from one."""
        with self._sender.lock:
            self._raise_verdict()
            if self._first_objective:
                self._check_script()
            for step, saved in of_steps:
                self._count += 1
                self._add(Pending(self._count, step, {}, saved, decides=False))
            self._count = number = self._count + 1
            closing = Pending(number, self._latest_step, metrics, checkpoint, decides=False)
            closing.is_closing = True
            self._add(closing)
            _interruption.is_too_late = True
        self._await_verdict(number, must_answer=False)

    def warn(self, code: str, message: str) -> None:
        """It goes with the next report, and ends up in the Tuning's status."""
        if len(self._warnings) < _MAX_WARNINGS and code not in self._warned:
            self._warned.add(code)
            self._warnings[code] = ascii(message)[1:-1].replace("\\'", "'")[:_MAX_WARNING_LENGTH]

    def describe(self, attributes: dict[str, object]) -> None:
        """They go with the next report, as far as they fit."""
        import json

        for name, value in attributes.items():
            if len(json.dumps(larger := {**self._attributes, name[:64]: value})) <= _MAX_ATTRIBUTES_BYTES:
                self._attributes = larger

    @property
    def has_objective(self) -> bool:
        return not self._first_objective

    def _leads(self, metrics: dict[str, float]) -> bool:
        """True for secondary metrics that come ahead of their objective, whose step only the operator can tell."""
        if self._first_objective:
            self._leading.update(metrics.keys() & self._settings.secondary)
        return not self._leading.isdisjoint(metrics)

    def _add(self, report: Pending) -> None:
        report.interrupted, report.gpus = _interruption.has_come, _nvml.news()
        if self._warnings:
            report.warnings, self._warnings = self._warnings, {}
        if self._attributes:
            report.attributes, self._attributes = self._attributes, {}
        self._sender.add(report)

    def _check_script(self) -> None:
        if message := _gpu_use.warning():
            self.warn("GPUUnused", message)
        if message := _caches.advice():
            self.warn("CacheLost", message)
        if os.environ.get("RUNGWISE_CACHE_DIR") and not self.exiting:
            self._sharing = threading.Thread(target=_caches.share, name="rungwise-caches", daemon=True)
            self._sharing.start()
        if message := _joining.warning():
            self.warn("NotJoined", message)
        if self._settings.must_read and _params.callers:
            from rungwise_trial import _unread

            if message := _unread.warning(self._settings.must_read, _params.callers):
                self.warn("UnreadParameter", message)

    def flush(self, timeout: float | None) -> bool:
        deadline = time.monotonic() + (self._settings.wait_seconds if timeout is None else timeout)
        return self._sender.deliver(self._count, deadline)

    def finish(self) -> None:
        self.exiting = self._sender.has_ended = True
        if self._finished:
            return
        self._finished = True
        self._deliver_the_rest()
        if self._sharing:
            self._sharing.join()
            _caches.share()

    def _deliver_the_rest(self) -> None:
        if self._warnings and self._sender.verdict is None:  # They have come after the last report.
            with self._sender.lock:
                self._count += 1
                self._add(Pending(self._count, None, {}, None, decides=False))
        patience = self._settings.exit_wait_seconds
        deadline = time.monotonic() + patience
        if self.flush(min(_QUICK_EXIT_SECONDS, patience)):
            return
        self._sender.leave_termination_message()  # now, since a SIGKILL may cut the wait short
        say(f"waiting up to {patience:g} s to deliver the last reports ({self._sender.last_error})")
        if not self._sender.deliver(self._count, deadline):
            say("the operator did not answer; the last reports are in the container's termination message")

    def _await_verdict(self, number: int, must_answer: bool) -> None:
        sender = self._sender
        _flush_output()
        # The SIGTERM of a prune can overtake the reply, and a trial that is waiting here is not hung.
        _stacks.mute(True)
        _stacks.delay_death(_VERDICT_SECONDS)
        try:
            # One outage costs one wait, however many reports fall into it.
            deadline = (sender.failing_since or time.monotonic()) + self._settings.wait_seconds
            if not sender.deliver(number, deadline):
                self._note_outage(must_answer)
                if must_answer:
                    sender.deliver(number, inf)
        finally:
            with sender.lock:
                _stacks.mute(sender.verdict is not None)
                if sender.verdict is None:
                    _stacks.delay_death(0)
        self._raise_verdict()

    def _note_outage(self, must_answer: bool) -> None:
        sender = self._sender
        with sender.lock:
            sender.failing_since = sender.failing_since or time.monotonic() - self._settings.wait_seconds
            if sender.backlog.full:
                sender.backlog.thin()
            if must_answer or self._announced_outage != sender.failing_since:
                self._announced_outage = sender.failing_since
                plan = "waiting, since the trial may pause here" if must_answer else "training goes on, reports follow"
                say(f"cannot report to the operator ({sender.last_error}); {plan}")
        # There may be no later chance. It reads the whole backlog, so with a long one it is done less often.
        if (self.is_child or self.exiting) and self._count % (1 + len(sender.backlog.reports) // 100) == 0:
            sender.leave_termination_message()

    def _raise_verdict(self) -> None:
        verdict = self._sender.verdict
        if verdict is not None:
            _stacks.delay_death(_CLEAN_UP_SECONDS)
            raise type(verdict)(verdict.reason)


def _flush_output() -> None:
    """The operator reads the log as soon as it has decided, so what the script printed should be in it."""
    with contextlib.suppress(Exception):  # closed, replaced by something odd, or interrupted in the middle of a write
        sys.stdout.flush()
