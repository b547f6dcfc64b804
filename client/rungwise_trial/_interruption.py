"""Notices a signal that asks the script to end, so that what the script does about it is not taken for its result."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import contextlib
import os

# Batch systems announce a job's end with the last three.
_NAMES = {"SIGINT", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU"} - {
    *os.environ.get("RUNGWISE_OWN_SIGNALS", "").split(",")
}
SIGNALS = [getattr(_signal, name) for name in sorted(_NAMES) if hasattr(_signal, name)]
NOTE_BYTES = 32
_MAIN_PID = "RUNGWISE_MAIN_PID"
_OPENING = b'{"rungwiseReports":['
_NOTE = b'{"interrupted":true}'

has_come = False
is_too_late = False
"""True once the script has closed or ended by its own choice."""
_has_left_note = False


class Noting:
    """Stands in front of one of the script's handlers."""

    def __init__(self, handler: object) -> None:
        self.handler = handler

    def __call__(self, number: int, frame: object) -> None:
        note()
        self.handler(number, frame)  # type: ignore[operator]


def wrapped(handler: object) -> object:
    return Noting(handler) if callable(handler) else handler


def unwrapped(handler: object) -> object:
    return handler.handler if isinstance(handler, Noting) else handler


def begin() -> None:
    os.environ.setdefault(_MAIN_PID, str(os.getpid()))


def note() -> None:
    """Only the main process leaves a note for the operator, since scripts end their helpers with signals too."""
    global has_come, _has_left_note
    has_come = has_come or not is_too_late
    if has_come and not _has_left_note and os.environ.get(_MAIN_PID) == str(os.getpid()):
        _has_left_note = True
        # At once, because the script's handler may end the process without any clean-up.
        with contextlib.suppress(KeyError, OSError), open(os.environ["RUNGWISE_TERMINATION_FILE"], "a+b") as file:
            file.seek(0)
            message = with_note(file.read())
            file.truncate(0)
            file.write(message)


def with_note(message: bytes) -> bytes:
    """Returns a termination message that also tells of the signal, if one has come."""
    if not _has_left_note:
        return message
    reports = message[len(_OPENING) :] if message.startswith(_OPENING) else b"]}"
    return _OPENING + _NOTE + b"," * (reports != b"]}") + reports
