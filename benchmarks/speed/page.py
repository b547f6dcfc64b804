"""The web page beside optuna-dashboard, on the same trials, in headless Chromium."""

import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import Any

import urllib3

from benchmarks.speed.rows import Row
from rungwise.api.trial import Trial
from rungwise.local.folder import Folder, created
from tests.browser import chromium
from tests.e2e.harness import wait
from tests.s3 import free_ports
from tests.unit.cli.helpers import manifest, save_run

BIN = Path(sys.executable).parent
REPEATS = 3
_PATIENCE_MS = 300_000
_HAS_CHART = "() => document.querySelector('.js-plotly-plot .trace')"
# Each new trial has a value that no other has. It counts as shown once a chart holds it.
_SHOWS = "value => [...document.querySelectorAll('.js-plotly-plot')].some(c => c.data?.some(t => t.y?.includes(value)))"


def measure(trials: int) -> Iterator[Row]:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    with tempfile.TemporaryDirectory() as temporary, chromium() as browser:
        root, port = Path(temporary), free_ports(1)[0]
        results = save_run(root, manifest(maxTrials=trials + REPEATS), trials=trials)
        storage = f"sqlite:///{root}/optuna.db"
        study = optuna.create_study(storage=storage)
        study.add_trials(map(_for_optuna, results.trials))

        def new_trial(number: int) -> Trial:
            """A copy of the winner that is better still."""
            trial = results.trial("best").model_copy(deep=True)
            trial.spec.index, trial.metadata.name = (
                trials + number,
                f"{trial.name.rpartition('-')[0]}-{trials + number}",
            )
            status, value = trial.status, -1.5 - number
            status.value, status.curve = value, f"9:{value}"
            status.last, status.best = (each.model_copy(update={"value": value}) for each in (status.last, status.best))
            return trial

        added = [new_trial(number) for number in range(REPEATS)]
        with _serving([BIN / "rungwise", "ui", "demo", "--dir", root, "--no-browser"]) as server:
            address = server.stdout.readline().strip()
            ours = _timed(browser, address, added, lambda each: Folder(root, "demo").save(created(each.to_dict())))
        with _serving([BIN / "optuna-dashboard", storage, "--host", "127.0.0.1", "--port", port, "--quiet"]):
            wait(lambda: urllib3.request("GET", f"http://127.0.0.1:{port}/dashboard").status == 200)
            address = f"http://127.0.0.1:{port}/dashboard/studies/1"
            theirs = _timed(browser, address, added, lambda each: study.add_trial(_for_optuna(each)))
    for what in ours:
        yield Row(f"The page, {trials:,} trials: {what}", ours[what], "s", "optuna-dashboard", theirs[what], at_most=1)


def _for_optuna(trial: Trial) -> Any:
    import optuna

    states = optuna.trial.TrialState
    return optuna.trial.create_trial(
        state=states.COMPLETE if trial.status.phase == "Succeeded" else states.PRUNED,
        value=trial.status.value,
        params=trial.spec.params,
        distributions=dict.fromkeys(trial.spec.params, optuna.distributions.FloatDistribution(0, 1)),
        intermediate_values={int(step): value for step, value in trial.status.points()},
    )


@contextlib.contextmanager
def _serving(command: list[Any]) -> Iterator[Any]:
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def _timed(browser: Any, address: str, added: list[Trial], store: Callable[[Trial], None]) -> dict[str, float]:
    """The first load finds the server cold. Each load has an empty browser cache."""
    loads, updates = [], []
    for trial in added:
        with browser.new_context(viewport={"width": 1300, "height": 900}) as context:
            page, began = context.new_page(), time.perf_counter()
            page.goto(address, wait_until="commit")
            page.wait_for_function(_HAS_CHART, timeout=_PATIENCE_MS)
            loads.append(time.perf_counter() - began)
            store(trial)
            began = time.perf_counter()
            page.wait_for_function(_SHOWS, arg=trial.status.value, timeout=_PATIENCE_MS, polling=50)
            updates.append(time.perf_counter() - began)
    return {
        "first chart, new server": loads[0],
        "first chart, again": median(loads[1:]),
        "a new trial": median(updates),
    }
