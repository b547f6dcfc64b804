import signal
from pathlib import Path

import pytest

from tests.integration.client.stand_in import PYTHON, UNAVAILABLE, eventually

STACK = "(most recent call first)"


def is_asleep(task):
    return (task / "stat").read_text().rpartition(")")[2].split()[0] == "S"


def terminate_when_blocked(process):
    process.wait_for("ready")
    eventually(lambda: is_asleep(Path(f"/proc/{process.popen.pid}")))
    process.popen.terminate()


@pytest.mark.parametrize("handler", ["signal.SIG_DFL", "lambda *_: None"])
def test_a_trial_stuck_in_c_with_the_interpreter_lock_leaves_every_stack(operator, handler):
    script = f"""
        import ctypes, threading

        def loader():
            time.sleep(600)

        def deadlock():
            libc, mutex = ctypes.PyDLL(None), ctypes.create_string_buffer(128)
            libc.pthread_mutex_lock(mutex)
            libc.write(1, b"ready", 5)
            libc.pthread_mutex_lock(mutex)

        signal.signal(signal.SIGTERM, {handler})
        threading.Thread(target=loader, daemon=True).start()
        deadlock()
    """
    process = operator.start(script)
    terminate_when_blocked(process)
    process.wait_for("in deadlock")
    assert "in loader" in process.output


def test_sigterm_still_ends_a_script_without_a_handler(operator):
    process = operator.start("trial.report(loss=1); print('ready'); input()")
    terminate_when_blocked(process)
    assert STACK in process.finish(-signal.SIGTERM)


@pytest.mark.parametrize("before_import", [True, False])
def test_the_scripts_own_handler_runs_even_during_a_blocking_call(operator, before_import):
    handler = "signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))"
    steps = [handler, "import rungwise_trial"] if before_import else ["import rungwise_trial", handler]
    script = "; ".join(["import signal, sys", *steps, "print('ready')", "input()"])
    process = operator.launch([PYTHON, "-c", script])
    terminate_when_blocked(process)
    assert STACK in process.finish(7)


def test_the_thread_that_watches_for_sigterm_never_takes_it_from_the_script(operator):
    script = """
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        print("ready")
        input()
        print("still pending:", signal.SIGTERM in signal.sigpending())
    """
    process = operator.start(script)
    process.wait_for("ready")
    threads = list(Path(f"/proc/{process.popen.pid}/task").iterdir())
    assert len(threads) == 2
    eventually(lambda: all(map(is_asleep, threads)))
    process.popen.terminate()
    process.proceed()
    assert "still pending: True" in process.finish(0)


def test_a_pruned_trial_leaves_no_stacks_and_ends_even_if_its_finally_block_hangs(operator):
    operator.end_at(1)
    process = operator.start("try: trial.report(loss=1)\nfinally: print('ready'); input()")
    terminate_when_blocked(process)
    assert STACK not in process.finish(-signal.SIGTERM)


def test_a_pruned_trial_gets_to_run_its_finally_block(operator):
    operator.end_at(1)
    process = operator.start(
        "try: trial.report(loss=1)\nfinally: print('ready'); input(); time.sleep(0.3); print('done')"
    )
    terminate_when_blocked(process)
    process.proceed()
    assert process.finish(0).endswith("done\n")


def test_nor_does_one_whose_sigterm_overtakes_the_verdict(operator):
    operator.answer = lambda reports: UNAVAILABLE
    process = operator.start("trial.report(loss=1)")
    eventually(lambda: operator.requests)
    process.popen.terminate()
    assert STACK not in process.finish(-signal.SIGTERM)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_nor_does_a_worker_that_the_script_terminates(operator, method):
    script = f"""
        import multiprocessing

        def work(pipe):
            pipe.send("started")
            time.sleep(600)

        if __name__ == "__main__":
            ours, theirs = multiprocessing.Pipe()
            worker = multiprocessing.get_context({method!r}).Process(target=work, args=(theirs,))
            worker.start()
            ours.recv()
            worker.terminate()
    """
    assert operator.run(script) == ""


BUSY_THREADS = """
    import ctypes, threading

    def descend(depth):
        return depth and sum(map(descend, [depth - 1]))

    def churn():
        while True:  # Frames and whole threads come and go.
            worker = threading.Thread(target=descend, args=(200,))
            worker.start()
            descend(200)
            worker.join()

    sys.setswitchinterval(1e-5)
    for _ in range(3):
        threading.Thread(target=churn, daemon=True).start()
"""


@pytest.mark.parametrize("pruned", [False, True])
def test_reading_the_stacks_of_running_threads_never_crashes_the_script(operator, pruned):
    operator.end_at(1 if pruned else 2)
    script = f"""{BUSY_THREADS}
    try:
        trial.report(loss=1)
    except trial.Stopped:
        pass
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    handled = []
    signal.signal(signal.SIGTERM, lambda *_: handled.append(1))
    for sent in range(1, 1001):
        ctypes.CDLL(None).kill(os.getpid(), signal.SIGTERM)  # Unlike os.kill, it lets the others run.
        while len(handled) < sent:
            time.sleep(0)
    os._exit(7)
    """
    operator.start(script).finish(7)


@pytest.mark.parametrize(("library", "code"), [("CDLL", -signal.SIGTERM), ("PyDLL", -signal.SIGRTMAX)])
def test_a_script_without_a_handler_ends_although_it_is_stuck_in_c(operator, library, code):
    script = f"""
        import ctypes

        def deadlock():
            libc, mutex = ctypes.{library}(None), ctypes.create_string_buffer(128)
            libc.pthread_mutex_lock(mutex)
            libc.write(1, b"ready", 5)
            libc.pthread_mutex_lock(mutex)

        deadlock()
    """
    process = operator.start(script)
    terminate_when_blocked(process)
    assert "in deadlock" in process.finish(code)


def test_a_handler_that_puts_the_default_back_gets_to_finish(operator):
    script = """
        def save(*_):
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            time.sleep(0.2)
            sys.exit(7)

        signal.signal(signal.SIGTERM, save)
        os.kill(os.getpid(), signal.SIGTERM)
        input()
    """
    operator.start(script).finish(7)


def test_the_script_sees_only_its_own_handlers(operator):
    script = """
        assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL  # Lightning would call any other.
        assert signal.signal(signal.SIGTERM, print) is signal.SIG_DFL
        assert signal.signal(signal.SIGTERM, signal.SIG_IGN) is print
        os.kill(os.getpid(), signal.SIGTERM)
        print("still alive")
    """
    assert "still alive" in operator.run(script)


def test_a_fork_that_is_terminated_at_once_ends_alone(operator):
    script = """
        for _ in range(200):
            if (child := os.fork()) == 0:
                time.sleep(600)
            os.kill(child, signal.SIGTERM)
            assert os.waitpid(child, 0)[1] == signal.SIGTERM
    """
    assert STACK not in operator.run(script)
