"""gpus.trialsPerGpu: after the imports, one supervisor for each slot, so that each has its own process tree."""

from __future__ import annotations

import contextlib
import os
import signal
import sys

from rungwise_trial.supervisor import _child, _start, _tree
from rungwise_trial.supervisor._loop import Supervisor

_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGCHLD}


def main() -> None:
    url, slots = _start.prepare(), set()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    for slot in range(int(os.environ["RUNGWISE_SLOTS"])):
        if (pid := os.fork()) == 0:
            _tree.adopt_orphans()
            supervisor = Supervisor(url, slot)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            _child.run(supervisor.serve())
            return
        slots.add(pid)
    sys.exit(_wait_for(slots))


def _wait_for(slots: set[int]) -> int:
    while slots:
        if signal.sigwait(_SIGNALS) != signal.SIGCHLD:
            for pid in slots:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGTERM)
        ended = {pid: code for pid, code in _tree.reap()[0].items() if pid in slots}
        slots -= ended.keys()
        if code := max(ended.values(), default=0):  # Nobody is left to look after that slot's trial.
            _tree.kill_all()
            return code
    return 0


if __name__ == "__main__":
    main()
