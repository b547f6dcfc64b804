"""A trial's process tree and log, seen from the supervisor."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import time
from math import inf

from rungwise_trial.supervisor import _tree
from rungwise_trial.supervisor._assignment import Assignment

_TAIL_BYTES, _CRASH_BYTES = 4096, 32768  # TensorFlow's errors are that long
_KILL_AGAIN_SECONDS = 0.05


class RunningTrial:
    def __init__(self, assignment: Assignment, pid: int, log: int, oom_kills_before: int, has_neighbours: bool) -> None:
        self.id = assignment.id
        self.log: int | None = log
        self.kill_at = inf
        self.exit_code: int | None = None
        self.termination_message = ""
        self._assignment = assignment
        self._pid = pid
        self._oom_kills_before = oom_kills_before
        self._tail = self._unfinished_line = b""
        self._prefix = f"[{assignment.env.get('RUNGWISE_TRIAL', self.id)}] ".encode() if has_neighbours else b""
        self._signalled = False
        os.set_blocking(log, False)

    def terminate(self, grace_seconds: float) -> None:
        """As the kubelet does: one SIGTERM for the main process, and after the grace period SIGKILL for all."""
        if not self._signalled and self.exit_code is None:
            os.kill(self._pid, signal.SIGTERM)
        self._signalled = True
        self.kill_at = min(self.kill_at, time.monotonic() + grace_seconds)

    def copy_log(self) -> bool:
        """Pass one piece of output on to the pod's log. False if there was none."""
        if self.log is None:
            return False
        try:
            piece = os.read(self.log, 1 << 16)
        except BlockingIOError:
            return False
        if not piece:
            self._close_log()
            return False
        self._tail = (self._tail + piece)[-_CRASH_BYTES:]
        if self._prefix:
            self._write_lines(piece)
        else:
            _write(piece)
        return True

    def _write_lines(self, piece: bytes) -> None:
        """A pipe keeps a write in one piece only up to PIPE_BUF, so a longer line is cut."""
        *lines, self._unfinished_line = (self._unfinished_line + piece).split(b"\n")
        room = select.PIPE_BUF - len(self._prefix) - 1
        if len(self._unfinished_line) >= room:
            lines, self._unfinished_line = [*lines, self._unfinished_line], b""
        for line in lines:
            for start in range(0, len(line) or 1, room):
                _write(self._prefix + line[start : start + room] + b"\n")

    def outcome(self, codes: dict[int, int], spare: int | None) -> dict[str, object] | None:
        """None until every process of the trial is gone. `codes` are those of the children that have just ended."""
        if self.exit_code is None and self._pid in codes:
            self.exit_code = codes[self._pid]
            self.kill_at = 0
        if self.exit_code is None or _tree.children() - {spare}:
            if time.monotonic() >= self.kill_at:
                _tree.kill_all(but=spare)
                self.kill_at = time.monotonic() + _KILL_AGAIN_SECONDS  # for those born during the sweep
            return None

        while self.copy_log():
            pass
        self._close_log()
        with contextlib.suppress(OSError), open(self._assignment.termination_file, "rb") as file:
            self.termination_message = file.read(_TAIL_BYTES).decode(errors="replace")
        self._assignment.remove_files()
        return {
            "id": self.id,
            "exitCode": self.exit_code,
            "logTail": self._tail[0 if self.exit_code else -_TAIL_BYTES :].decode(errors="replace"),
            "outOfMemory": self.exit_code != 0 and _tree.oom_kills() > self._oom_kills_before,
            "terminationMessage": self.termination_message,
        }

    def _close_log(self) -> None:
        if self.log is not None:
            os.close(self.log)
            self.log = None
        if self._unfinished_line:
            self._write_lines(b"\n")


def _write(piece: bytes) -> None:
    with contextlib.suppress(OSError):
        while piece:
            piece = piece[os.write(1, piece) :]
