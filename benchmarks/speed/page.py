"""The web page beside optuna-dashboard, on the same trials, in headless Chromium."""

import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import playwright.sync_api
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
PATIENCE = 60
# The page speaks up by itself, because a call into a frozen one never returns, whatever its timeout.
# Each new trial has a value that no other has. It counts as shown once a chart holds it.
_WATCH = """
const signs = {
  chart: () => document.querySelector('.js-plotly-plot .trace'),
  trial: () => [...document.querySelectorAll('.js-plotly-plot')].some(c => c.data?.some(t => t.y?.includes(%r))),
};
setInterval(() => Object.keys(signs).filter(n => signs[n]() && delete signs[n]).forEach(n => console.log(n)), 50);
"""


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
        assert ours[what] < PATIENCE, f"{what}: nothing was shown"
        peer = "optuna-dashboard" if theirs[what] < PATIENCE else "optuna-dashboard, given up after"
        yield Row(f"The page, {trials:,} trials: {what}", ours[what], "s", peer, theirs[what], at_most=1)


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
            context.add_init_script(_WATCH % trial.status.value)
            page = context.new_page()
            loads.append(_seconds_until(page, "chart", partial(page.goto, address, wait_until="commit")))
            updates.append(_seconds_until(page, "trial", partial(store, trial)))
    return {
        "first chart, new server": loads[0],
        "first chart, again": median(loads[1:]),
        "a new trial": median(updates),
    }


def _seconds_until(page: Any, sign: str, act: Callable[[], object]) -> float:
    began = time.perf_counter()
    try:
        with page.expect_console_message(lambda message: message.text == sign, timeout=1000 * PATIENCE):
            act()
    except playwright.sync_api.TimeoutError:
        return PATIENCE
    return time.perf_counter() - began
