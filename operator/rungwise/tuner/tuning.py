"""Submits a function as a Tuning, and shows its progress."""

import contextlib
import inspect
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, Literal

from rungwise.api.base import Manifest
from rungwise.api.errors import SpecError
from rungwise.api.reasons import TrialPhase
from rungwise.local.folder import Folder
from rungwise.sdk import FunctionError, Local, Results, Store, manifests, snapshot
from rungwise.sdk.changes import OnChange
from rungwise.tuner import manifest as tunings
from rungwise.tuner import packing
from rungwise.tuner.space import parameters
from rungwise.views import progress, summary, text

_CANNOT_LOAD = 86  # The client's exit code for it.
_MOST_TRACEBACKS = 3
_OUR_FRAMES = re.compile(r'(?m)^  File "[^"]*(frozen runpy|rungwise_trial/|rungwise_function).*\n(    .*\n)*')


def tune(
    function: Callable[[dict[str, Any]], object],
    space: Mapping[str, Any],
    *,
    metric: str = "value",
    mode: Literal["min", "max"] | None = None,
    trials: int | None = None,
    parallelism: int = 1,
    max_steps: float | None = None,
    gpus: int | Manifest = 0,
    cluster: Store | None = None,
    image: str | None = None,
    name: str | None = None,
    on_change: OnChange = None,
    replace: bool = False,
    quiet: bool = False,
    **spec: Any,
) -> Results:
    """Call `function(params)` with points from `space`, each time in a new process, and return the results.

    function: returns a number, or a dict of metrics. To be pruned, it yields one after each of `max_steps` steps.
    space: a list is a choice; `uniform`, `log_uniform` and `integer` are ranges; anything else is a constant.
    metric, mode: what to optimise, and whether lower (the default) or higher is better.
    trials, parallelism, gpus: how many trials in all, how many at a time, and how many GPUs each one gets.
    cluster, image: a `Cluster()` and an image to run there. By default it runs here, and is saved in `.rungwise/`.
    name: carries on the Tuning of this name, if there is one. By default each call makes a new one.
    on_change: "keep" or "restart", for that Tuning's results if the function has changed. `replace` deletes them.
    spec: any other field of a Tuning, such as `budget={"gpuTime": "2h"}` or `confirm={"top": 3}`.

    An interrupt suspends the Tuning, and returns the results so far.
    """
    _check_call(function, space)
    store, say = cluster or Local(), (lambda *_: None) if quiet else progress.say
    if image and isinstance(store, Local):
        raise SpecError("image", "is for a cluster. Add cluster=rungwise.Cluster().")
    if not (trials or spec.keys() & {"budget", "max_trials", "maxTrials", "search"}):
        raise SpecError("trials", "say how many to run, or give a budget.")
    found, taken = list(parameters(space)), {each["metadata"]["name"] for each in store.tunings()}
    own = {
        "objective": {"metric": metric, "mode": mode or "min"},
        "parameters": [parameter for _, parameter in found],
        "maxTrials": trials,
        "parallelism": parallelism,
        "maxSteps": max_steps,
        "gpus": gpus if isinstance(gpus, Mapping) else {"count": gpus},
    }
    name = name or _free_name(function, taken)
    manifest = tunings.build(name, own, spec)
    settings = {"metric": manifest["spec"]["objective"]["metric"], "keys": [keys for keys, _ in found]}
    files = packing.pack(function, settings, for_cluster=not isinstance(store, Local))
    own_code = {snapshot.FUNCTION: packing.revision_of(function, for_cluster=not isinstance(store, Local))}
    manifest["spec"]["fingerprints"] = manifest["spec"].get("fingerprints", {}) | own_code
    submit = partial(store.submit, manifest, replace=replace, on_change=on_change)
    try:
        say(*_submit(store, submit, manifest, files, image, is_new=replace or name not in taken))
        updates = _with_failures(store, name, say)
        results = _last(updates) if quiet else progress.show_progress(updates, to_stderr=False)
    except KeyboardInterrupt:
        _suspend(store, name)
        say("", f"Suspended. To carry on, call tune again with name={name!r}.")
        return store.results(name)
    except BaseException:
        if isinstance(store, Local):
            store.close()
        raise
    say("", *summary.conclusion(results, time.time()))
    return results


def _check_call(function: Callable[..., object], space: object) -> None:
    if "RUNGWISE_TRIAL" in os.environ:
        raise FunctionError('tune was called inside a trial. Put the call under `if __name__ == "__main__":`.')
    if not isinstance(space, Mapping) or not space:
        raise SpecError("space", f'must be a dict such as {{"depth": [2, 4, 8]}}, got {space!r:.60}.')
    try:
        with contextlib.suppress(ValueError):  # It has no signature.
            inspect.signature(function).bind({})
    except TypeError as error:
        raise FunctionError(f"The function must take one argument, the dict of parameters: {error}.") from None
    if inspect.iscoroutinefunction(function):
        raise FunctionError("The function is async. Wrap it: lambda params: asyncio.run(function(params)).")


def _free_name(function: object, taken: set[str]) -> str:
    stem = re.sub(r"[^a-z0-9]+", "-", getattr(function, "__name__", "").lower())[:40].strip("-") or "function"
    return next(name for number in count(1) if (name := f"{stem}-{number}") not in taken)


def _submit(
    store: Store,
    submit: Callable[..., str],
    manifest: Manifest,
    files: dict[str, bytes],
    image: str | None,
    is_new: bool,
) -> list[str]:
    """Returns what to tell the user."""
    name = manifest["metadata"]["name"]
    if isinstance(store, Local):
        folder = Folder(store.folder, name)
        tunings.run_here(manifest, path := folder.functions / packing.digest(files))
        checked = manifests.check(manifest, started=not is_new)
        if not folder.is_foreign():  # Otherwise `submit` refuses it.
            folder.create()
            packing.write(files, path)
        submit()
    else:
        tunings.run_in_image(manifest, image)
        checked = manifests.check(manifest, started=not is_new)
        with tempfile.TemporaryDirectory() as temporary:
            packing.write(files, path := Path(temporary, "function"))
            submit(code=path)
    spec = checked.tuning.spec
    aim = f"{'lowest' if spec.objective.mode == 'min' else 'highest'} {spec.objective.metric}"
    hardware = text.count(spec.gpus.count, "GPU") if spec.gpus.count else "no GPU (gpus=0)"
    lines = [f"{name} {store.place} looks for the {aim}. Each trial gets {hardware}."]
    return lines + [f"Warning: {each}" for each in checked.warnings]


def _with_failures(store: Store, name: str, say: Callable[..., None]) -> Iterator[Results]:
    """Shows the traceback of each new kind of failure, and gives up at once if the function cannot be loaded."""
    seen: set[int] | None = None
    causes: set[str] = set()
    for results in store.follow(name):
        failed = [each for each in results.trials if each.status.phase is TrialPhase.FAILED and each.status.log_tail]
        if seen is None:  # Those of an earlier call.
            seen = {each.index for each in failed if each.status.template_hash != results.state.hashes.template}
        for trial in (each for each in failed if each.index not in seen):
            status, log = trial.status, _OUR_FRAMES.sub("", trial.status.log_tail or "").splitlines()
            seen.add(trial.index)
            if status.exit_code == _CANNOT_LOAD:
                _suspend(store, name)
                if all(each.status.value is None for each in results.trials):
                    store.delete(name)
                raise FunctionError(log[-1])
            if (cause := re.sub(r"\d+", "", status.message or "")) not in causes and len(causes) < _MOST_TRACEBACKS:
                causes.add(cause)
                say(f"Trial {trial.index} failed. The end of its log:", *(f"  {line}" for line in log[-15:]))
        yield results


def _last(updates: Iterator[Results]) -> Results:
    for results in updates:  # noqa: B007
        pass
    return results


def _suspend(store: Store, name: str) -> None:
    store.suspend(name)
    if isinstance(store, Local):
        store.close()
