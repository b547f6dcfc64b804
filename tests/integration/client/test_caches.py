"""Caches that go from pod to pod. Each pod here is a process with a new home and a new temporary folder."""

import itertools
import shutil

import pytest

PRELUDE = """
from pathlib import Path
from rungwise_trial import _caches
hub, kernels = Path.home() / ".cache/huggingface/hub", Path(_caches.inductor_folder())

def put(path, content=b"x"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
"""


@pytest.fixture
def pod(operator):
    numbers = itertools.count()

    def run(script, code=0, volume=True, **env):
        (home := operator.folder / f"pod-{next(numbers)}").mkdir()
        env = {"HOME": str(home), "TMPDIR": str(home), "XDG_CACHE_HOME": "", **env}
        shared = operator.folder / "volume" if volume else None
        return operator.start(PRELUDE + script, env=env, CACHE_DIR=shared, VOLUMES="[]").finish(code)

    return run


def on_the_volume(operator):
    return {path.name for path in (operator.folder / "volume").rglob("*") if not path.is_dir()}


def test_the_next_pod_finds_kernels_and_models_and_a_large_one_is_not_copied(pod, operator):
    pod("""
put(hub / "m/blobs/1", bytes(33 << 20)), put(kernels / "ab/graph"), put(hub.parent / "token")
(hub / "m/weights").symlink_to("blobs/1")
trial.report(loss=1)
put(kernels / "ab/for-evaluation")
""")
    assert on_the_volume(operator) == {"1", "weights", "graph", "for-evaluation"}
    shutil.rmtree(operator.folder / "pod-0")
    pod("""
assert (hub / "m/weights").stat().st_size == 33 << 20 and (hub / "m/blobs/1").is_symlink()
assert (kernels / "ab/graph").read_bytes() == b"x" and not (kernels / "ab/graph").is_symlink()
assert os.environ["JAX_COMPILATION_CACHE_DIR"].startswith(os.environ["TMPDIR"])
""")


def test_nothing_unfinished_and_nothing_of_the_image_is_shared(pod, operator):
    pod("""
program = Path(sys.executable).read_bytes()
put(kernels / "whole.so", program), put(kernels / "cut.so", program[:-100]), put(hub / "m/blobs/2.incomplete")
put(kernels / "precompiled_headers/whole.h.gch", b"gpch+014")
put(kernels / "precompiled_headers/cut.h.gch", b"gpcWrite")
put(hub / "baked"), os.utime(hub / "baked", (0, 0))
trial.report(loss=1)
""")
    assert on_the_volume(operator) == {"whole.so", "whole.h.gch"}


def test_a_copy_that_a_killed_trial_left_is_not_used_and_later_replaced(pod, operator):
    kill = "import shutil\nshutil.copyfileobj = lambda *_: os.kill(os.getpid(), 9)\n"
    pod(kill + "put(hub / 'model'), trial.report(loss=1)", code=-9)
    pod("assert not hub.exists()\n_caches._ABANDONED_SECONDS = 0\nput(hub / 'model'), trial.report(loss=1)")
    assert on_the_volume(operator) == {"model"}


def test_the_bound_holds(pod, operator):
    pod("_caches.MOST_BYTES = 150\nfor name in 'abc': put(hub / name, bytes(60))\ntrial.report(loss=1)")
    assert len(on_the_volume(operator)) == 2


def test_a_cache_that_a_variable_has_moved_is_left_alone(pod, operator):
    pod("put(hub / 'model'), put(kernels / 'graph'), trial.report(loss=1)", HF_HOME="/opt/models")
    assert on_the_volume(operator) == {"graph"}


def test_another_system_gets_the_models_but_not_the_kernels(pod):
    pod("put(hub / 'model'), put(kernels / 'graph')\n_caches._system = lambda: 'other'\ntrial.report(loss=1)")
    pod("assert (hub / 'model').exists() and not kernels.exists()")


def test_without_a_volume_the_advice_says_what_one_would_save(pod, operator):
    pod("_caches._imported_at -= 40\nput(kernels / 'graph', bytes(3_000_000)), trial.report(loss=1)", volume=False)
    assert "3 MB in this one, in up to 4" in operator.reports[0].warnings["CacheLost"]
