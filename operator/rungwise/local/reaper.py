"""The parent of one trial's processes: `python reaper.py FOLDER COMMAND...`.

It runs as a script, so it imports nothing of Rungwise. A byte on standard input asks for SIGTERM. The end of standard
input kills the whole tree, and that end also comes when rungwise itself is killed. It leaves
`start-error` in the folder if the command cannot start, and `signalled` if it is itself asked to end.
"""

import contextlib
import ctypes
import os
import select
import signal
import subprocess
import sys
import time

_PR_SET_CHILD_SUBREAPER = 36


def main(folder: str, *command: str) -> int:
    if sys.platform == "linux":  # Orphans then become our children, whatever session they are in.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: _note_signal(folder))
    try:
        trial = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
    except OSError as error:
        with open(os.path.join(folder, "start-error"), "w") as file:
            file.write(f"Cannot start {command[0]!r} in {os.getcwd()}: {error.strerror}.")
        return 128
    try:
        return _wait(trial.pid, signals)
    finally:
        _kill_tree(trial.pid)


def _note_signal(folder: str) -> None:
    """A batch system signals every process of a job, so the trial has been asked to end too."""
    with contextlib.suppress(OSError):
        open(os.path.join(folder, "signalled"), "x").close()


def _wait(trial: int, signals: int) -> int:
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == trial:
            return 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        if pid:
            continue
        if signals in select.select([0, signals], [], [])[0]:
            os.read(signals, 4096)
        elif os.read(0, 1):
            os.kill(trial, signal.SIGTERM)
        else:
            return 128 + signal.SIGKILL


def _kill_tree(group: int) -> None:
    """Each child that dies hands its own children to us, so this ends only when none is left."""
    with contextlib.suppress(OSError):
        os.killpg(group, signal.SIGKILL)
    with contextlib.suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                for pid in _children():
                    with contextlib.suppress(OSError):
                        os.kill(pid, signal.SIGKILL)
                time.sleep(0.005)


def _children() -> list[int]:
    found = []
    for entry in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{entry}/stat", "rb") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(entry))
    return found


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
