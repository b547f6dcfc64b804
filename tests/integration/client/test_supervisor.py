import contextlib
import json
import signal
import sys
import textwrap
import threading
from pathlib import Path

import pytest

from tests.integration.client.stand_in import PYTHON, StandIn, eventually

# Leaves a child, and a grandchild in its own session whose parent is gone. Both ignore SIGTERM.
LITTER = """
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    told, tell = os.pipe()
    for orphan in (False, True):
        if os.fork() == 0:
            if orphan:
                os.setsid()
                if os.fork():
                    os._exit(0)
            os.write(tell, b"%10d" % os.getpid())
            time.sleep(600)
    print("pids", os.getpid(), int(os.read(told, 10)), int(os.read(told, 10)))
"""


class Dispatcher(StandIn):
    """Holds each poll until the test has an order for the state that it shows."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.state = None
        self._order = None
        self._changed = threading.Condition()
        self._trials = 0

    def handle(self, path, body):
        if path != "/work":
            self.report_path = path.partition("?")[0]
            return super().handle(path, body)
        with self._changed:
            state = self.state = json.loads(body)
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._order or self.state is not state)
            if self.state is not state:
                return 200, {"action": "wait"}
            order, self._order = self._order, None
            return order

    def variables(self):
        return {"WORK_URL": f"{self.url}/work"}

    def boot(self, python=PYTHON, env=None, **variables):
        env = {"PYTHONUNBUFFERED": "", **(env or {})}
        self.pod = self.launch([python, "-m", "rungwise_trial.supervisor"], env=env, **variables)
        return self.pod

    def order(self, status=200, **body):
        with self._changed:
            self._order = status, body
            self._changed.notify_all()
        eventually(lambda: self._order is None)

    def begin(self, *sources, argv=("job/train.py",), params="{}", **env):
        script = self.folder / "job" / "train.py"
        script.parent.mkdir(exist_ok=True)
        script.write_text("import os, signal, sys, time\n" + "\n".join(map(textwrap.dedent, sources)))
        self._trials += 1
        env = {
            "RUNGWISE_REPORT_URL": f"{self.url}/report/{self._trials}",
            "RUNGWISE_PARAMS": params,
            "RUNGWISE_PARAMS_FILE": str(self.folder / "params" / "params.json"),
            **env,
        }
        self.order(action="run", id=f"t{self._trials}", argv=argv, env=env, paramsJson=params)

    def outcome(self):
        return eventually(
            lambda: (finished := self.state["finished"]) and finished["id"] == f"t{self._trials}" and finished
        )

    def complete(self, *sources, **options):
        self.begin(*sources, **options)
        outcome = self.outcome()
        assert outcome["exitCode"] == 0, outcome["logTail"]
        return outcome["logTail"]


@pytest.fixture
def dispatcher(tmp_path):
    with contextlib.closing(Dispatcher(tmp_path)) as dispatcher:
        yield dispatcher


def survivors(log):
    [line] = [line for line in log.splitlines() if line.startswith("pids ")]
    return [pid for pid in line.split()[1:] if Path("/proc", pid).exists()]


def test_each_trial_has_its_own_arguments_variables_files_and_reports(dispatcher, tmp_path):
    dispatcher.boot(FROM_POD="pod")
    script = """
        import json, rungwise_trial as trial
        print(json.dumps([__name__, sys.argv, os.environ.get("ONLY_FIRST"), trial.params()]))
        assert json.load(open(os.environ["RUNGWISE_PARAMS_FILE"])) == trial.params()
        assert sys.path[0] == os.path.dirname(__file__) and "RUNGWISE_WORK_URL" not in os.environ
        trial.report(loss=1)
        trial.report(loss=2)
    """
    argv = ["job/train.py", "$(ONLY_FIRST)", "$$(ONLY_FIRST)", "$(UNSET)", "$5"]
    checkpoints = tmp_path / "volume" / "first"
    variables = {"ONLY_FIRST": "$(RUNGWISE_FROM_POD)$$", "RUNGWISE_CHECKPOINT_DIR": str(checkpoints)}
    first = dispatcher.complete(script, argv=argv, params='{"x": 1}', **variables)
    assert json.loads(first) == ["__main__", [argv[0], "pod$", *argv[1:2], *argv[3:]], "pod$", {"x": 1}]
    assert checkpoints.is_dir()
    second = dispatcher.complete(script, params='{"y": 2}')
    assert json.loads(second) == ["__main__", ["job/train.py"], None, {"y": 2}]
    assert (dispatcher.steps, dispatcher.report_path) == ([1, 2, 1, 2], "/report/2")
    assert first in dispatcher.pod.output


@pytest.mark.parametrize("argv", [["job/train.py"], ["-m", "job.train"]])
def test_a_trial_can_spawn_and_ends_as_an_interpreter_does(dispatcher, tmp_path, argv):
    script = """
        import atexit, ctypes, multiprocessing, threading

        def child():
            print("child")

        if __name__ == "__main__":
            worker = multiprocessing.get_context("spawn").Process(target=child)
            worker.start()
            worker.join()
            atexit.register(print, "atexit")
            threading.Timer(0.02, print, ["thread"]).start()
            unclosed = open("result", "w")
            unclosed.write("kept")
            libc = ctypes.CDLL(None)
            libc.fopen.restype = ctypes.c_void_p
            libc.fputs(b"kept in C", ctypes.c_void_p(libc.fopen(b"native", b"w")))
    """
    dispatcher.boot(PRELOAD="multiprocessing")
    assert dispatcher.complete(script, argv=argv).split() == ["child", "thread", "atexit"]
    assert (tmp_path / "result").read_text() == "kept"
    assert (tmp_path / "native").read_text() == "kept in C"


def test_exit_codes_and_evidence(dispatcher):
    dispatcher.boot(PRELOAD="decimal")
    for source, argv, code, last_words, message in [
        ("print('x' * 200_000); 1 / 0", ["job/train.py"], 1, "ZeroDivisionError: division by zero", ""),
        ("open(os.environ['RUNGWISE_TERMINATION_FILE'], 'w').write('bye'); exit(3)", ["job/train.py"], 3, "", "bye"),
        ("print('last words'); os.killpg(0, signal.SIGKILL)", ["job/train.py"], 137, "last words", ""),
        ("", ["missing.py"], 2, "No such file or directory", ""),
        ("", ["-m", "missing"], 1, "No module named missing", ""),
    ]:
        dispatcher.begin(source, argv=argv)
        outcome = dispatcher.outcome()
        assert (outcome["exitCode"], outcome["terminationMessage"]) == (code, message)
        assert outcome["logTail"].rstrip().endswith(last_words)
        assert len(outcome["logTail"]) <= (32768 if outcome["exitCode"] else 4096)


def test_no_process_outlives_a_trial_that_ends(dispatcher):
    dispatcher.boot()
    assert survivors(dispatcher.complete(LITTER)) == []


def test_no_process_outlives_a_hung_trial_and_its_stack_is_kept(dispatcher):
    dispatcher.boot()
    dispatcher.begin(LITTER, "def hang(): time.sleep(600)\nhang()")
    dispatcher.pod.wait_for("pids")
    assert len(survivors(dispatcher.pod.output)) == 3
    dispatcher.order(action="kill", graceSeconds=600)
    dispatcher.pod.wait_for("in <module>")
    dispatcher.order(action="kill", graceSeconds=0)
    outcome = dispatcher.outcome()
    assert (outcome["exitCode"], survivors(outcome["logTail"])) == (137, [])
    assert "most recent call first" in outcome["logTail"]
    assert dispatcher.complete("print('next')") == "next\n"


def test_no_memory_or_state_carries_over(dispatcher, tmp_path):
    (tmp_path / "shared.py").write_text("print('imported'); cache = []")
    (tmp_path / "shm").mkdir()
    (tmp_path / "shm" / "earlier").touch()
    pod = dispatcher.boot(sys.executable, PRELOAD="shared,numpy.random", SHARED_MEMORY_DIR=tmp_path / "shm")
    script = """
        import json, numpy, random, resource, shared, tempfile
        found = [shared.cache, os.environ.get("LEAK"), os.getcwd(), *map(os.listdir, ["shm", tempfile.gettempdir()])]
        found += [signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGCHLD), os.listdir("/proc/self/fd")]
        resident = int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()
        print(json.dumps([repr(found), resident, random.random(), numpy.random.rand(), tempfile.gettempdir()]))
        shared.cache.append(b"x" * (64 << 20))
        os.environ["LEAK"] = "1"
        open("shm/tensor", "w").close()
        tempfile.mkstemp()
        os.chdir("/")
    """
    states, residents, python_draws, numpy_draws, folders = zip(
        *(json.loads(dispatcher.complete(script)) for _ in range(6)), strict=True
    )
    assert len(set(states)) == 1
    assert states[0].startswith(repr([[], None, str(tmp_path), ["earlier"], []])[:-1])
    assert max(residents) - min(residents) < 4 << 20
    assert len(set(python_draws)) == len(set(numpy_draws)) == 6
    assert not any(Path(folder).exists() for folder in folders)
    assert pod.output.count("imported") == 1


def test_the_next_trial_finds_what_pytorch_compiled(dispatcher, tmp_path):
    (tmp_path / "torch.py").write_text("import random as default_generator")
    dispatcher.boot(PRELOAD="torch", env={"TMPDIR": str(tmp_path)})
    script = """
        import getpass, pathlib, tempfile
        headers = pathlib.Path(tempfile.gettempdir(), f"torchinductor_{getpass.getuser()}", "precompiled_headers")
        kernels = pathlib.Path(os.environ["TORCHINDUCTOR_CACHE_DIR"], "fxgraph")
        for folder in (headers, kernels):
            print(folder.exists())
            folder.mkdir(parents=True, exist_ok=True)
    """
    assert [dispatcher.complete(script).split() for _ in range(2)] == [["False", "False"], ["True", "True"]]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import missing", "No module named 'missing'"),
        ("import threading; threading.Timer(600, print).start()", "leaves threads running"),
        ("import _thread, time; _thread.start_new_thread(time.sleep, (600,))", "leaves threads running"),
        ("import subprocess; subprocess.Popen(['sleep', '600'])", "starts a process"),
        ("import rungwise_trial; rungwise_trial.params()", "calls rungwise_trial.params() on import"),
        ("import sys; is_initialized = lambda: True; sys.modules['torch.cuda'] = sys.modules[__name__]", "starts CUDA"),
    ],
)
def test_an_unsafe_preload_is_refused(dispatcher, tmp_path, source, cause):
    (tmp_path / "unsafe.py").write_text(source)
    assert cause in dispatcher.boot(PRELOAD="json,unsafe").finish(78, seconds=60)
    assert "unsafe is refused" in dispatcher.termination_file.read_text()
    assert dispatcher.state is None


def test_sigterm_goes_to_the_trial_whose_end_becomes_the_pods(dispatcher):
    script = """
        def leave(*_):
            open(os.environ["RUNGWISE_TERMINATION_FILE"], "w").write("saved")
            sys.exit(5)

        signal.signal(signal.SIGTERM, leave)
        print("ready")
        while True:
            time.sleep(0.01)
    """
    pod = dispatcher.boot()
    dispatcher.begin(LITTER, script)
    pod.wait_for("ready")
    pod.popen.send_signal(signal.SIGTERM)
    assert survivors(pod.finish(5)) == []
    assert dispatcher.termination_file.read_text() == "saved"


def test_errors_are_retried_over_tls_and_410_ends_the_pod_with_its_trial(tmp_path, certificate):
    with contextlib.closing(Dispatcher(tmp_path, certificate)) as dispatcher:
        pod = dispatcher.boot(CA_FILE=certificate)
        dispatcher.order(503, message="starting")
        dispatcher.begin("input()")
        eventually(lambda: dispatcher.state["running"])
        pod.proceed()
        assert dispatcher.outcome()["exitCode"] == 0
        dispatcher.order(action="wait")
        dispatcher.begin(LITTER, "time.sleep(600)")
        pod.wait_for("pids")
        dispatcher.order(410, message="deleted")
        assert survivors(pod.finish()) == []
