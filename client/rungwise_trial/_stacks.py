"""Print every thread's stack on SIGTERM, which is how the operator ends a hung trial.

Reading the stack of a thread that is running can crash the process, so stacks are never read from a C signal handler
while Python code may run. Whichever of these gets there first prints them:

- The main thread, in a Python handler that then does what the script's own would have done.
- A thread of ours, if the main thread is stuck in C.
- faulthandler, if the stuck thread holds the interpreter lock, so that no other runs. `_lock_watch` notices that.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import _thread
import contextlib
import faulthandler
import os
import sys
import time

from rungwise_trial import _interruption

_STDERR = 2
_SIGTERM = _signal.SIGTERM
_DUMP = getattr(_signal, "SIGRTMAX", None)  # Linux has it
_set_handler, _get_handler = _signal.signal, _signal.getsignal
_script_handler: object = None  # None while we are not in front of it
_wakeup: tuple[_socket.socket, _socket.socket] | None = None  # the ends to read and to write
_held_for_fork: set[int] = set()
_muted = _printed = False
_death_delay = 0.0


def arm(delay: float = 0) -> None:
    """`_lock_watch` is an interpreter of its own, and starts only after `delay`, which spares it a short trial."""
    handler = _get_handler(_SIGTERM)
    if _script_handler is not None or handler is None or not hasattr(faulthandler, "register"):
        return
    try:
        _set_script_handler(handler)
    except ValueError:  # only the main thread may handle signals
        return
    # Frameworks call the handler that they find, and nothing announces a new one. The `signal` module ends up here
    # however it was imported.
    _signal.signal, _signal.getsignal = _signal_behind_ours, _getsignal_behind_ours
    _interruption.begin()
    for number in _interruption.SIGNALS:
        if callable(own := _getsignal_behind_ours(number)):
            _signal_behind_ours(number, own)
    _start_watchers(delay)


def mute(muted: bool) -> None:
    global _muted, _printed
    _muted, _printed = muted, False


def delay_death(seconds: float) -> None:
    """Let a script that has no handler live this long after SIGTERM, so that it can end by itself."""
    global _death_delay
    _death_delay = seconds


def _die_when_due() -> None:
    began = time.monotonic()
    while time.monotonic() < began + _death_delay:
        time.sleep(0.02)
    import ctypes  # `signal.signal` is for the main thread only

    ctypes.CDLL(None).signal(_SIGTERM, None)
    os.kill(os.getpid(), _SIGTERM)


def _set_script_handler(handler: object) -> None:
    global _script_handler
    is_default = handler == _signal.SIG_DFL
    _set_handler(_SIGTERM, _on_sigterm if is_default or handler == _signal.SIG_IGN or callable(handler) else handler)
    _script_handler = handler
    if _DUMP:  # With `chain` this signal ends the process, as the SIGTERM that it stands in for would have.
        faulthandler.unregister(_DUMP)
        faulthandler.register(_DUMP, file=_STDERR, chain=is_default)


def _signal_behind_ours(number: int, handler: object) -> object:
    if number in _interruption.SIGNALS:
        return _interruption.unwrapped(_set_handler(number, _interruption.wrapped(handler)))
    if number != _SIGTERM or _script_handler is None:
        return _set_handler(number, handler)
    previous = _script_handler
    _set_script_handler(handler)
    return previous


def _getsignal_behind_ours(number: int) -> object:
    is_ours = number == _SIGTERM and _script_handler is not None
    return _script_handler if is_ours else _interruption.unwrapped(_get_handler(number))


def _print_stacks() -> None:
    global _printed
    if not _muted and not _printed:
        faulthandler.dump_traceback(_STDERR)
        _printed = True


def _take_sigterm() -> bool:
    """Whether one was waiting in the wakeup socket."""
    with contextlib.suppress(OSError):
        return _wakeup is not None and _SIGTERM in _wakeup[0].recv(4096, _socket.MSG_DONTWAIT)
    return False


def _on_sigterm(number: int, frame: object) -> None:
    _take_sigterm()
    if _script_handler != _signal.SIG_IGN:
        _interruption.note()
    _print_stacks()
    if callable(_script_handler):
        _script_handler(number, frame)
    elif _script_handler == _signal.SIG_DFL and _death_delay:
        with contextlib.suppress(RuntimeError):  # no thread starts once Python is shutting down, and none is needed
            _thread.start_new_thread(_die_when_due, ())
    elif _script_handler == _signal.SIG_DFL:
        _set_handler(number, _signal.SIG_DFL)
        os.kill(os.getpid(), number)


def _start_watchers(delay: float) -> None:
    global _wakeup
    reader, writer = _socket.socketpair()
    writer.setblocking(False)
    if (taken := _signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)) != -1:
        _signal.set_wakeup_fd(taken)  # an event loop has it
        reader.close()
        writer.close()
        return
    _wakeup = reader, writer
    if not delay:
        _start_lock_watch(reader)
    # The thread inherits this mask. A SIGTERM that it took would not interrupt the main thread's blocking call.
    mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, [_SIGTERM])
    try:
        _thread.start_new_thread(_watch, (reader, delay))
    finally:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)


def _start_lock_watch(reader: _socket.socket) -> None:
    if _DUMP and sys.executable and not getattr(sys, "frozen", False):  # a frozen program would start itself again
        script = os.path.join(os.path.dirname(__file__), "_lock_watch.py")
        with contextlib.suppress(OSError):
            helper = os.posix_spawn(
                sys.executable,
                [sys.executable, "-I", "-S", script, str(os.getpid())],
                os.environ,
                file_actions=[(os.POSIX_SPAWN_DUP2, reader.fileno(), 0)],
                setsigmask=[_signal.SIGINT, _SIGTERM],
            )
            os.waitpid(helper, 0)  # it goes on in an orphan, which the script's own waits do not see


def _watch(signals: _socket.socket, delay: float) -> None:
    with contextlib.suppress(OSError):
        if delay:
            import select

            waiting = select.poll()
            waiting.register(signals, select.POLLIN)
            waiting.poll(delay * 1000)
            _start_lock_watch(signals)
        # A signal is taken only once this thread has the interpreter lock: that is what `_lock_watch` goes by.
        while signals.recv(1, _socket.MSG_PEEK):
            handler = _script_handler  # first, since a handler that has begun may put the default back
            if _take_sigterm():
                _print_stacks()
                if handler == _signal.SIG_DFL:
                    _interruption.note()
                    _die_when_due()


def _before_fork() -> None:
    """A child that is terminated at once would otherwise wake its parent's thread, and live on itself."""
    if _script_handler is not None and _SIGTERM not in _signal.pthread_sigmask(_signal.SIG_BLOCK, [_SIGTERM]):
        _held_for_fork.add(_thread.get_ident())


def _after_fork() -> None:
    if _thread.get_ident() in _held_for_fork:
        _held_for_fork.remove(_thread.get_ident())
        _signal.pthread_sigmask(_signal.SIG_UNBLOCK, [_SIGTERM])


def _leave_child_alone() -> None:
    """Pools end their workers with SIGTERM as a matter of course."""
    global _script_handler, _wakeup
    if _script_handler is not None:
        _set_handler(_SIGTERM, _script_handler)
        _script_handler = None
    if _wakeup is not None:
        if (taken := _signal.set_wakeup_fd(-1)) != _wakeup[1].fileno():
            _signal.set_wakeup_fd(taken)
        for end in _wakeup:
            end.close()
        _wakeup = None
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_leave_child_alone)
