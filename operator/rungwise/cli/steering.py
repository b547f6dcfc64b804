"""The commands that change a Tuning or a trial, and say what will come of the change."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from rungwise.cli.options import Name, OnChange, Output, Target, TrialName, pick_trial, pick_tuning
from rungwise.cli.running import follow_to_end

if TYPE_CHECKING:
    from rungwise.sdk import Store


def stop(target: Target, trial: TrialName) -> None:
    """Cancel one trial. The Tuning goes on."""
    from rungwise.views.summary import how_to_resume

    with target.open() as store:
        name, key = pick_trial(store, trial)
        stopped = store.stop(name, key)
        later = "" if store.is_running(name) else f" That takes effect with {how_to_resume(store.results(name))}."
        print(f"Stopping {stopped.name}.{later}")


def suspend(target: Target, name: Name = None) -> None:
    """Free a Tuning's pods, and keep its results."""
    with target.open() as store:
        before = store.results(name := pick_tuning(store, name))
        store.suspend(name)
        if before.finished:
            held = "" if not store.is_running(name) else " Any retried or added trial now waits for `rungwise resume`."
            print(f"{name} has {before.tuning.status.phase.lower()} already, so nothing of it runs.{held}")
        elif not store.is_running(name):
            print(f"No process runs {name}, so there is nothing to free.")
        else:
            print(f"{name} is suspended already." if before.tuning.spec.suspend else f"Suspending {name}.")


def resume(target: Target, name: Name = None, on_change: OnChange = None, output: Output = None) -> None:
    """Carry on with a suspended Tuning. A local one that no process runs is run here."""
    from rungwise.api.reasons import NEEDS_AN_EDIT
    from rungwise.cli import terminal

    with target.open() as store:
        before = store.results(name := pick_tuning(store, name))
        runs_here = not store.is_running(name)
        store.resume(name, on_change)
        if runs_here:
            follow_to_end(target, store, name, output, runs_here)
        elif output:
            terminal.emit(store.results(name).manifest, output)
        elif on_change and before.state.revisions.change:
            print(f"{name} carries on.")
        elif before.tuning.status.reason in NEEDS_AN_EDIT:
            terminal.say(f"{name} waits for an edit. {before.tuning.status.message}")
        elif before.finished:
            print(f"{name} has {before.tuning.status.phase.lower()} already. `extend` or `retry` gives it more to do.")
        else:
            print(f"Resuming {name}." if before.tuning.spec.suspend else f"{name} is not suspended.")


def extend(
    target: Target,
    name: Name = None,
    trials: Annotated[int, typer.Option(min=0, show_default=False, help="Allow this many more trials.")] = 0,
    parallelism: Annotated[int | None, typer.Option(min=1, help="Set how many trials run at once.")] = None,
    timeout: Annotated[str | None, typer.Option(help="Set the whole Tuning's timeout, such as 4h.")] = None,
    gpu_time: Annotated[str | None, typer.Option(help="Add this much to budget.gpuTime, such as 10h.")] = None,
    steps: Annotated[float, typer.Option(min=0, show_default=False, help="Add this many to budget.steps.")] = 0,
) -> None:
    """Give a Tuning more trials, budget, time or slots, also after its end."""
    if not (trials or parallelism or timeout or gpu_time or steps):
        raise typer.BadParameter("give --trials, --gpu-time, --steps, --parallelism or --timeout.")
    with target.open() as store:
        store.extend(name := pick_tuning(store, name), trials, parallelism, timeout, gpu_time, steps)
        spec = store.results(name).manifest["spec"]
        spec = spec | {f"budget.{key}": amount for key, amount in spec.get("budget", {}).items()}
        shown = ("maxTrials", "budget.gpuTime", "budget.steps", "parallelism", "timeout")
        now = ", ".join(f"{key} {spec[key]}" for key in shown if key in spec)
        _confirm(store, name, f"{name} now has {now}.")


def widen(
    target: Target,
    words: Annotated[list[str], typer.Argument(metavar="[TUNING] PARAMETER")],
    low: Annotated[float | None, typer.Option("--min", help="The range's new lowest value.")] = None,
    high: Annotated[float | None, typer.Option("--max", help="Its new highest value.")] = None,
    choices: Annotated[list[str] | None, typer.Option("--choice", help="Add this choice. May be repeated.")] = None,
    trials: Annotated[int, typer.Option(min=0, show_default=False, help="Allow this many more trials.")] = 0,
) -> None:
    """Move the ends of a parameter's range, or add choices, also after the Tuning's end."""
    from rungwise.views.comparison import describe_range
    from rungwise.views.settings import read_settings

    if len(words) > 2:
        raise typer.BadParameter("give one parameter, as in `rungwise widen lr --max 0.5`.")
    with target.open() as store:
        name, parameter = pick_tuning(store, words[0] if words[1:] else None), words[-1]
        known = store.results(name).tuning.spec.parameters
        added = [read_settings([f"{parameter}={each}"], known)[parameter] for each in choices or ()]
        store.widen(name, parameter, low, high, added, trials)
        widened = next(each for each in store.results(name).tuning.spec.parameters if each.name == parameter)
        _confirm(store, name, f"{name} now searches {parameter} in {describe_range(widened)}.", finds_new_points=True)


def add(
    target: Target,
    words: Annotated[list[str], typer.Argument(metavar="[TUNING] NAME=VALUE...", help="What is left out is sampled.")],
) -> None:
    """Have a Tuning try a point of your own next, also after its end."""
    from rungwise.views import text
    from rungwise.views.settings import read_settings

    name, settings = (None, words) if "=" in words[0] else (words[0], words[1:])
    if not settings:
        raise typer.BadParameter("give the point as NAME=VALUE, such as lr=0.01.")
    with target.open() as store:
        parameters = store.results(name := pick_tuning(store, name)).tuning.spec.parameters
        point = store.add(name, read_settings(settings, parameters))
        _confirm(store, name, f"{name} tries {text.settings(point, point)} next.", finds_new_points=True)


def retry(
    target: Target,
    what: Annotated[
        str | None, typer.Argument(metavar="TUNING|TRIAL", help="A Tuning stands for all its failed trials.")
    ] = None,
) -> None:
    """Run failed trials again, or one failed or cancelled trial."""
    with target.open() as store:
        is_tuning = what is None or any(each["metadata"]["name"] == what for each in store.tunings())
        name, key = (pick_tuning(store, what), None) if is_tuning else pick_trial(store, what or "")
        if chosen := store.retry(name, key):
            _confirm(store, name, f"Retrying {', '.join(trial.name for trial in chosen)}.", retries=True)
        else:
            print(f"{name} has no failed trial to retry.")


def delete(
    target: Target,
    name: Annotated[str, typer.Argument(metavar="TUNING")],
    files: Annotated[bool, typer.Option("--files", help="Also its checkpoints, output files and uploads.")] = False,
) -> None:
    """Delete a Tuning and its Trials. Its files stay, unless --files is given."""
    with target.open() as store:
        staying = store.delete(name, files)
        print(f"Deleted {name}{' and its files' * files}. {staying or ''}".strip())


def _confirm(store: "Store", name: str, message: str, retries: bool = False, finds_new_points: bool = False) -> None:
    """For a change that asks for more work: also say what keeps that work from starting."""
    from rungwise.cli import terminal
    from rungwise.views.obstacles import obstacles

    terminal.say(" ".join([message, *obstacles(store.results(name), time.time(), retries, finds_new_points)]))
