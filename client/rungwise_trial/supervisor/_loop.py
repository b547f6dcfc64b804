"""Tells the operator what this pod is doing, and does what it answers."""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import pickle
import select
import signal
import socket
import sys
import threading
import time
from math import inf
from typing import NamedTuple

from rungwise_trial._sender import say
from rungwise_trial._transport import Reply, Transport
from rungwise_trial.supervisor import _tree
from rungwise_trial.supervisor._assignment import Assignment
from rungwise_trial.supervisor._running import RunningTrial

_POLL_TIMEOUT = 35.0  # the operator holds a poll for up to 20 s
_LEAST_POLL_INTERVAL = 0.05
_KILLING_POLL_INTERVAL = 1.0
_SLOWEST_RETRY = 2.0
_SIGNALS = (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT)


class _Poll(threading.Thread):
    """One request. Its thread has ended before its answer is obeyed, so a fork copies no other thread's locks."""

    def __init__(self, transport: Transport, state: dict[str, object], wake: int) -> None:
        super().__init__(daemon=True)
        self.reply: Reply | None = None
        self.started_at = time.monotonic()
        self._transport, self._body, self._wake = transport, json.dumps(state).encode(), wake
        transport.aborted = False
        self.start()

    def run(self) -> None:
        self.reply = self._transport.post(self._body)
        with contextlib.suppress(BlockingIOError):
            os.write(self._wake, b"\0")


class _Spare(NamedTuple):
    """The next trial's process. It is forked while the one before it trains, and waits for its assignment."""

    pid: int
    log: int
    orders: int


class Supervisor:
    def __init__(self, url: str, slot: int | None = None) -> None:
        self._slot = slot
        self._transport = Transport(url, _POLL_TIMEOUT)
        self._poll: _Poll | None = None
        self._next_poll_at = 0.0
        self._retry_delay = _LEAST_POLL_INTERVAL
        self._trial: RunningTrial | None = None
        self._spare: _Spare | None = None
        self._finished: dict[str, object] | None = None
        self._terminating = False
        self._dismissed = False
        self._woken, self._wake = os.pipe()
        os.set_blocking(self._wake, False)
        signal.set_wakeup_fd(self._wake, warn_on_full_buffer=False)
        self._handlers = {number: signal.signal(number, self._on_signal) for number in _SIGNALS}

    def serve(self) -> Assignment:
        """Return, in a new process, each trial to run. The supervisor itself leaves by SystemExit."""
        while True:
            self._watch_trial()
            if self._trial is None and (self._terminating or self._dismissed):
                sys.exit(0)
            if self._poll is not None and self._poll.reply is not None:
                poll, self._poll = self._poll, None
                poll.join()
                if assignment := None if self._transport.aborted else self._obey(poll):
                    self._start(assignment)
                continue
            if self._poll is None and time.monotonic() >= self._next_poll_at:
                if not self._spare and (assignment := self._fork()):
                    return assignment
                state = {"running": self._trial.id if self._trial else None, "finished": self._finished}
                state |= {} if self._slot is None else {"slot": self._slot}
                self._poll = _Poll(self._transport, state, self._wake)
            self._sleep()

    def _on_signal(self, number: int, _frame: object) -> None:
        if number != signal.SIGCHLD:
            self._terminating = True

    def _sleep(self) -> None:
        trial = self._trial
        until = min(inf if self._poll else self._next_poll_at, trial.kill_at if trial else inf)
        timeout = max(0.0, until - time.monotonic())
        watcher = select.poll()
        watcher.register(self._woken, select.POLLIN)
        if trial and trial.log is not None:
            watcher.register(trial.log, select.POLLIN)
        if self._woken in dict(watcher.poll(min(timeout, 60) * 1000)):
            os.read(self._woken, 4096)

    def _watch_trial(self) -> None:
        trial, codes = self._trial, _tree.reap()[0]
        if self._spare and self._spare.pid in codes:
            self._drop_spare()
        if trial is None:
            return
        if self._terminating:
            trial.terminate(inf)  # the kubelet ends the grace period
        trial.copy_log()
        outcome = trial.outcome(codes, self._spare.pid if self._spare else None)
        if outcome is None:
            return
        if self._terminating and self._slot is not None:  # the pod's end cannot stand for one trial of several
            sys.exit(0)
        if self._terminating:  # the container's end now stands for the trial's
            with contextlib.suppress(KeyError, OSError), open(os.environ["RUNGWISE_TERMINATION_FILE"], "wb") as file:
                file.write(trial.termination_message.encode())
            sys.exit(trial.exit_code)
        self._trial, self._finished, self._next_poll_at = None, outcome, 0.0
        if self._poll is not None:
            self._transport.abort()

    def _obey(self, poll: _Poll) -> Assignment | None:
        reply = poll.reply
        assert reply is not None
        if reply.status not in (200, 410):
            if self._retry_delay < _SLOWEST_RETRY <= self._retry_delay * 2:
                say(f"cannot reach the operator ({reply.message}); trying on")
            self._next_poll_at = time.monotonic() + max(reply.retry_after or 0.0, self._retry_delay)
            self._retry_delay = min(_SLOWEST_RETRY, self._retry_delay * 2)
            return None
        self._retry_delay = _LEAST_POLL_INTERVAL
        self._next_poll_at = poll.started_at + _LEAST_POLL_INTERVAL
        action = "exit" if reply.status == 410 else reply.body.get("action")
        if action == "exit":
            self._dismissed, self._next_poll_at = True, inf
            if self._trial and not self._terminating:
                self._trial.terminate(0)
        elif action == "kill" and self._trial:
            self._trial.terminate(float(reply.body.get("graceSeconds", 0)))
            self._next_poll_at = time.monotonic() + _KILLING_POLL_INTERVAL
        elif action == "run" and not self._trial and self._spare:  # Without one, it asks again.
            return Assignment(reply.body)
        return None

    def _fork(self) -> Assignment | None:
        """Returns the assignment in the new process, once there is one."""
        sys.stdout.flush()
        sys.stderr.flush()
        (log, output), (inbox, orders) = os.pipe(), os.pipe()
        # A signal meant for the trial must wait until the trial has dropped the supervisor's handlers.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
        if pid := os.fork():
            self._spare = _Spare(pid, log, orders)
        else:
            self._let_go(log, output)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for descriptor in (output, inbox) if pid else (orders,):
            os.close(descriptor)
        if pid:
            return None
        _warm_up()
        with open(inbox, "rb") as pipe:
            if not (order := pipe.read()):  # The supervisor has ended.
                os._exit(0)
        assignment: Assignment = pickle.loads(order)
        return assignment

    def _drop_spare(self) -> None:
        assert self._spare is not None
        os.close(self._spare.log)
        os.close(self._spare.orders)
        self._spare = None

    def _start(self, assignment: Assignment) -> None:
        spare, self._spare = self._spare, None
        assert spare is not None
        say(f"starting trial {assignment.env.get('RUNGWISE_TRIAL', assignment.id)}")
        self._trial = RunningTrial(assignment, spare.pid, spare.log, _tree.oom_kills(), self._slot is not None)
        with contextlib.suppress(BrokenPipeError), open(spare.orders, "wb") as pipe:  # If it has died, that will show.
            pipe.write(pickle.dumps(assignment))
        self._finished, self._next_poll_at = None, 0.0

    def _let_go(self, log: int, output: int) -> None:
        os.setsid()
        signal.set_wakeup_fd(-1)
        for number, handler in self._handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        os.dup2(output, 1)
        os.dup2(output, 2)
        for descriptor in filter(
            None, [log, output, self._woken, self._wake, self._trial.log if self._trial else None]
        ):
            os.close(descriptor)
        self._transport.close()


def _warm_up() -> None:
    """A fork copies each page as it is first touched, which takes longer than a short trial's own work."""
    pickle.loads(pickle.dumps(dict(os.environ)))
    compile("import json\nif __name__: json.dumps([1.5])", "", "exec")
    (thread := threading.Thread()).start()
    thread.join()
    client, server = socket.socketpair()
    with client, server:
        server.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}")
        (connection := http.client.HTTPConnection("localhost")).sock = client
        connection.request("POST", "/", json.dumps({"step": 1.5}).encode())
        json.loads(connection.getresponse().read())
