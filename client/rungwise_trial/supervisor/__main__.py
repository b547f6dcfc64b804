from __future__ import annotations

from rungwise_trial.supervisor import _child, _start
from rungwise_trial.supervisor._loop import Supervisor

if __name__ == "__main__":
    # This returns only in a forked trial, which then ends as any interpreter does: threads, atexit, buffers and all.
    _child.run(Supervisor(_start.prepare()).serve())
