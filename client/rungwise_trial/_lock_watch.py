"""Asks faulthandler for the stacks of a process that leaves a SIGTERM untaken: `python _lock_watch.py PID`.

It is a process of its own because nothing in the other can run while a stuck thread holds the interpreter lock.
Standard input is that process's wakeup socket, which gets one byte for each signal and closes when the process ends.
"""

import posix
import sys

_PATIENCE_MILLISECONDS = 2000


def main(pid: int) -> None:
    if posix.fork():  # before any import, since the trial waits for this
        posix._exit(0)
    posix.closerange(1, 1 << 16)

    import select
    import signal
    import socket

    signals, closing = socket.socket(fileno=0), select.poll()
    closing.register(0, select.POLLHUP)

    def has_sigterm() -> bool:
        try:
            return signal.SIGTERM in signals.recv(4096, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except BlockingIOError:
            return False

    while signals.recv(1, socket.MSG_PEEK):
        was_waiting = has_sigterm()
        if closing.poll(_PATIENCE_MILLISECONDS):
            return
        if was_waiting and has_sigterm():
            posix.kill(pid, signal.SIGRTMAX)
            return


if __name__ == "__main__":
    main(int(sys.argv[1]))
