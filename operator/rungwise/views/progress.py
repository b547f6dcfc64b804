"""Shows a Tuning's progress until it ends: live on a terminal or in a notebook, and elsewhere as plain lines."""

import sys
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.live import Live
from rich.padding import Padding

from rungwise.api.base import show
from rungwise.api.reasons import BLOCKERS, Reason, TrialPhase
from rungwise.api.trial import Trial
from rungwise.sdk import Results
from rungwise.views import liveview, standings, summary, text

_MESSAGE_NAMES_PHASE = (Reason.BELOW_CUTOFF, Reason.AT_RUNG, Reason.COMPLETED, Reason.STOPPED)
_NOTEBOOK_LINES = 22
_PULSE_SECONDS = 5
_LONGEST_PULSE_SECONDS = 60


def say(*lines: str, to_stderr: bool = False) -> None:
    print(*map(text.plain, lines), sep="\n", file=sys.stderr if to_stderr else sys.stdout, flush=True)


def show_progress(updates: Iterator[Results], to_stderr: bool, reword: Callable[[str], str] = str) -> Results:
    console = Console(stderr=to_stderr)
    if console.is_jupyter:
        return _show_in_notebook(updates, console.width)
    if not (sys.stderr if to_stderr else sys.stdout).isatty() or console.is_dumb_terminal:
        lines = Lines(lambda line: say(reword(line), to_stderr=to_stderr))
        for results in updates:
            lines.update(results, time.time())
        return results
    with Live(console=console, auto_refresh=False) as live:
        for results in updates:
            view = liveview.render(results, time.time(), *console.size, ascii_only=console.options.ascii_only)
            live.update(view, refresh=True)
    return results


def _show_in_notebook(updates: Iterator[Results], width: int) -> Results:
    """Rich's own live display would need ipywidgets."""
    from IPython.display import display

    output, shown_at = display({"text/plain": ""}, raw=True, display_id=True), 0.0
    for results in updates:
        if results.finished or time.time() >= shown_at + 1:
            shown_at = time.time()
            output.update(Padding(liveview.render(results, shown_at, width, _NOTEBOOK_LINES), 0, expand=False))
    return results


class Lines:
    """One line for each thing that happens, and a pulse in between that slows as the run gets older."""

    def __init__(self, write: Callable[[str], None]) -> None:
        self._write = write
        self._states: dict[int, tuple[TrialPhase, int]] | None = None
        self._blocker: str | None = None
        self._warnings: list[str] = []
        self._told_of_lost_files = False
        self._began = self._pulsed_at = 0.0

    def update(self, results: Results, now: float) -> None:
        news: list[str] = []
        states = {trial.index: (trial.status.phase, trial.status.attempts) for trial in results.trials}
        if self._states is None:
            self._began = now
        else:
            changed = (trial for trial in results.trials if self._states.get(trial.index) != states[trial.index])
            news += filter(None, (_event(results, trial) for trial in changed))
        self._states = states
        # The conclusion has them all. A warning that only counts more trials is no news.
        if len(results.warnings) > len(self._warnings) and not results.tuning.status.finished:
            news += [f"Warning: {each}" for each in results.warnings if each not in self._warnings]
        self._warnings = [] if results.tuning.status.finished else results.warnings
        if not self._told_of_lost_files and (lost := summary.not_kept(results)):
            news, self._told_of_lost_files = news + lost, True
        if (blocker := summary.blocker(results, now)) and blocker != self._blocker:
            news.append(blocker)
        self._blocker = blocker
        pause = min(_LONGEST_PULSE_SECONDS, max(_PULSE_SECONDS, (now - self._began) / 30))
        if now - self._pulsed_at >= pause and not results.finished:
            self._pulsed_at = now
            news.append(_pulse(results, now))
        for line in news:
            self._write(f"{text.duration(summary.elapsed(results, now)):>7}  {line}")


def _event(results: Results, trial: Trial) -> str | None:
    status, parent = trial.status, trial.spec.parent
    settings = text.settings(trial.spec.params, text.searched(results.tuning.spec))
    if status.phase is TrialPhase.RUNNING:
        restored = status.attempt and status.attempt.restore_step
        if parent and status.attempts == 1:
            return f"trial {trial.index} started as a clone of {parent.trial} at step {show(parent.step)}: {settings}"
        if status.attempts > 1:
            return f"trial {trial.index} " + (f"resumed from step {show(restored)}" if restored else "started again")
        role = f" ({standings.note(results, trial)})" if trial.is_repeat else ""
        return f"trial {trial.index} started{role}: {settings}"
    if not status.message or status.reason in BLOCKERS:
        return None
    if status.phase is TrialPhase.FAILED:  # With its settings: a quick failure is never seen running.
        return f"trial {trial.index} failed ({status.reason}): {status.message} [{settings}]"
    if status.reason in _MESSAGE_NAMES_PHASE:
        return f"trial {trial.index} {status.message[0].lower()}{status.message[1:]}"
    return f"trial {trial.index} {status.phase.lower()}: {status.message}"


def _pulse(results: Results, now: float) -> str:
    done, total = summary.progress(results)
    line = f"{done}{f'/{total}' if total else ''} done ({summary.counts(results)})"
    trained = f"{text.count(summary.steps_used(results), 'step')} trained"
    line += f", {used} used" if (used := summary.budget_use(results, now)) else f", {trained}"
    if (index := results.state.table.leaderboard.leader) is not None:
        value = text.number(results.state.trials[index].status.value)
        line += f", best {results.tuning.spec.objective.metric} {value} (trial {index})"
    left = summary.time_left(results, now)
    return line if left is None else f"{line}, about {text.duration(left)} left"
