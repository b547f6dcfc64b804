"""Submits a function as a Tuning, and shows its progress."""

import contextlib
import inspect
import os
import re
import secrets
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, Literal

from rungwise.api.base import Manifest
from rungwise.api.errors import RungwiseError, SpecError
from rungwise.api.reasons import Reason, TrialPhase
from rungwise.api.spec import WarmStart
from rungwise.local import folder as folders
from rungwise.local.gpus import find_gpus
from rungwise.pods.placeholders import undelivered
from rungwise.sdk import Cluster, FunctionError, Local, Refused, Results, Store, manifests, snapshot
from rungwise.sdk.changes import OnChange
from rungwise.sdk.project import Extras, Folder
from rungwise.tuner import manifest as tunings
from rungwise.tuner import packing
from rungwise.tuner.results import FunctionResults
from rungwise.tuner.space import SearchSpace
from rungwise.tuner.unread import unread_warning
from rungwise.tuner.wording import of_the_call
from rungwise.views import progress, summary, text

_CANNOT_LOAD = 86  # The client's exit code for it.
_MOST_TRACEBACKS = 3
_MODELS_KEPT = 3
_MOST_ARRAY_BYTES_IN_THE_CODE = 500_000
_OUR_FRAMES = re.compile(r'(?m)^  File "[^"]*(frozen runpy|rungwise_trial/|rungwise_function).*\n(    .*\n)*')


def tune(
    function: Callable[[dict[str, Any]], object],
    space: Mapping[str, Any],
    *,
    metric: str = "value",
    mode: Literal["min", "max"] | None = None,
    trials: int | None = None,
    parallelism: int | None = None,
    max_steps: float | None = None,
    gpus: float | Manifest | None = None,
    cluster: Store | None = None,
    image: str | None = None,
    data: Mapping[str, Folder] | None = None,
    requirements: Folder | None = None,
    claim: str | None = None,
    warm_start: str | Sequence[str] | Manifest | WarmStart | None = None,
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
    trials, parallelism: how many trials in all, and how many at a time.
    gpus: for each trial; 0.25 means four trials to a GPU. By default it uses this machine's, and none on a cluster.
    cluster, image: a `Cluster()` and an image to run there. By default it runs here, and is saved in `.rungwise/`.
    data, requirements, claim: as the options of `rungwise run`.
    warm_start: the names of earlier searches to learn from; "*" stands for all that fit.
    name: carries on the Tuning of this name, if there is one. By default each call makes a new one.
    on_change: "keep" or "restart", for that Tuning's results if the function has changed. `replace` deletes them.
    spec: any other field of a Tuning, such as `budget={"gpuTime": "2h"}` or `confirm={"top": 3}`.

    An interrupt suspends the Tuning, and returns the results so far.
    """
    _check_call(function, space)
    store, say = cluster or Local(), (lambda *_: None) if quiet else _say
    is_local, searched = isinstance(store, Local), SearchSpace(space, spec.get("parameters") or ())
    if image and is_local:
        raise SpecError("image", "is for a cluster. Add cluster=rungwise.Cluster().")
    if not (trials or spec.keys() & {"budget", "max_trials", "maxTrials", "search"}):
        raise SpecError("trials", "say how many to run, or give a budget.")
    gpus, parallelism = tunings.share_gpus(gpus, parallelism, len(find_gpus()) if is_local else 0)
    own = {"objective": {"metric": metric, "mode": mode or "min"}, "parameters": searched.parameters, "gpus": gpus}
    if isinstance(warm_start, str | Sequence):
        warm_start = {"tunings": [warm_start] if isinstance(warm_start, str) else list(warm_start)}
    given = {"maxTrials": trials, "parallelism": parallelism, "maxSteps": max_steps, "warmStart": warm_start}
    manifest = tunings.build(own, given | _stored(spec, searched))
    extras: Extras = {"data": data, "requirements": requirements, "claim": claim}
    with _worded_for_the_call(searched):
        packed = _pack(function, manifest, searched, is_local, image)
        name = manifest["metadata"]["name"] = name or _new_name(function, store)
        submit = partial(store.submit, manifest, replace=replace, on_change=on_change)
        try:
            if isinstance(store, Local):
                _submit_here(store, manifest, packed, partial(submit, **extras))
            else:
                _submit_there(store, manifest, packed, submit, extras)
            say(_opening(store.results(name), store))
            updates = _with_failures(store, name, say)
            results = _last(updates) if quiet else progress.show_progress(updates, to_stderr=False, reword=of_the_call)
        except KeyboardInterrupt:
            if not any(each["metadata"]["name"] == name for each in store.tunings()):
                raise
            _suspend(store, name)
            say("", f"Suspended. To carry on, call tune again with name={name!r}.")
            return FunctionResults(store.results(name), searched)
        except BaseException:
            if is_local:
                store.close()
            raise
    say("", *summary.conclusion(results, time.time()))
    return FunctionResults(results, searched)


def _say(*lines: str) -> None:
    progress.say(*(line if line.startswith("  ") else of_the_call(line) for line in lines))


@contextlib.contextmanager
def _worded_for_the_call(space: SearchSpace) -> Iterator[None]:
    try:
        yield
    except (RungwiseError, SpecError) as error:
        error.args = (of_the_call(str(error), [".".join(keys) for keys in space.keys]),)
        raise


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


def _stored(spec: dict[str, Any], space: SearchSpace) -> dict[str, Any]:
    """Returns the fields with their points as the Tuning stores them."""
    found = dict(spec)
    for key in {"initial_points", "initialPoints"} & spec.keys():
        found[key] = [space.stored_point(each, f"{key}[{place}]") for place, each in enumerate(spec[key] or ())]
    if isinstance(confirm := spec.get("confirm"), Mapping) and "baseline" in confirm:
        found["confirm"] = {**confirm, "baseline": space.stored_point(confirm["baseline"], "confirm.baseline")}
    return found


def _pack(
    function: Callable[..., object], manifest: Manifest, space: SearchSpace, is_local: bool, image: str | None
) -> packing.Packed:
    """Checks the manifest first, since packing can take long, and completes it."""
    if is_local:
        tunings.run_here(manifest)
    else:
        tunings.run_in_image(manifest, image)
    spec = manifests.check(manifest, started=True).tuning.spec
    if spec.search.seed is not None:
        tunings.fix_hashes(manifest)
    settings = {
        **tunings.objective_settings(spec.objective),
        "keys": space.keys,
        "isSeeded": spec.search.seed is not None,
        "givenVariables": tunings.given_variables(manifest),
        "unread": unread_warning(function, _top_level(undelivered(spec), space)),
    }
    packed = packing.pack(function, settings, not is_local, space.choices)
    manifest["spec"]["fingerprints"] = spec.fingerprints | {snapshot.FUNCTION: packed.revision}
    if packed.returns_a_model:
        manifest["spec"]["checkpoints"] = {"keep": _MODELS_KEPT} | manifest["spec"].get("checkpoints", {})
    return packed


def _top_level(names: list[str], space: SearchSpace) -> list[str]:
    """A key with a dot of its own is left out, since the source would seem to read something else."""
    return [".".join(keys) for keys in space.keys if ".".join(keys) in names and "." not in "".join(keys)]


def _new_name(function: object, store: Store) -> str:
    """No other call gets the same, even at the same moment."""
    stem = manifests.as_name(getattr(function, "__name__", ""), 40) or "function"
    if not isinstance(store, Local):
        return f"{stem}-{secrets.token_hex(3)}"
    store.folder.mkdir(parents=True, exist_ok=True)
    for number in count(1):
        with contextlib.suppress(FileExistsError):
            (store.folder / f"{stem}-{number}").mkdir()
            break
    return f"{stem}-{number}"


def _submit_here(store: Local, manifest: Manifest, packed: packing.Packed, submit: Callable[[], str]) -> None:
    folder = folders.Folder(store.folder, name := manifest["metadata"]["name"])
    tunings.run_from(manifest, path := folder.functions / packed.revision)
    manifests.check(manifest, started=True)
    if not folder.is_foreign():  # Otherwise `submit` refuses it.
        folder.create()
        if folder.is_running():
            raise Refused(f"Another process is running {name}. Wait for it, or choose another name.")
        packed.write(path)
        packed.write_arrays(path)
    submit()


def _submit_there(
    store: Store, manifest: Manifest, packed: packing.Packed, submit: Callable[..., str], extras: Extras
) -> None:
    if isinstance(store, Cluster):
        _check_image(store, manifest, [] if extras.get("requirements") else packed.libraries)
    with tempfile.TemporaryDirectory() as temporary:
        packed.write(code := Path(temporary, "function"))
        if sum(each.nbytes for each in packed.arrays) > _MOST_ARRAY_BYTES_IN_THE_CODE:  # Pods map data, and copy code.
            arrays = packed.write_arrays(Path(temporary))
            extras = {**extras, "data": {**(extras.get("data") or {}), arrays.name: arrays}}
        elif packed.arrays:
            packed.write_arrays(code)
        submit(code=code, **extras)


def _check_image(cluster: Cluster, manifest: Manifest, libraries: list[str]) -> None:
    if (found := cluster.describe_image(manifest, libraries)) is None:
        return
    ours, theirs = ("{}.{}".format(*version) for version in (sys.version_info, found["python"]))
    if ours != theirs:
        raise FunctionError(
            f"The function comes from Python {ours}, but the image has {theirs}. Use an image with {ours}."
        )
    if missing := [name for name in found["missing"] if name != "rungwise_trial"]:
        raise FunctionError(f"The function needs {', '.join(missing)}, which the image lacks. Add requirements=FILE.")


def _opening(results: Results, store: Store) -> str:
    spec = results.tuning.spec
    aim = f"{'lowest' if spec.objective.mode == 'min' else 'highest'} {spec.objective.metric}"
    hardware = f"Each trial gets {text.count(spec.gpus.count, 'GPU') if spec.gpus.count else 'no GPU'}"
    if spec.gpus.count and spec.gpus.trials_per_gpu > 1:
        hardware = f"Up to {spec.gpus.trials_per_gpu} trials share a GPU"
    return f"{results.tuning.name} {store.place} looks for the {aim}. {hardware}."


def _with_failures(store: Store, name: str, say: Callable[..., None]) -> Iterator[Results]:
    """Shows the traceback of each new kind of failure, and gives up at once if the function cannot be loaded."""
    seen: set[int] | None = None
    causes: set[str] = set()
    for results in store.follow(name):
        failed = [each for each in results.trials if each.status.phase is TrialPhase.FAILED and each.status.log_tail]
        if seen is None:  # Those of an earlier call.
            seen = {each.index for each in failed if each.status.template_hash != results.state.hashes.template}
        if results.is_current and results.tuning.status.reason == Reason.INSTALL_FAILED:
            _suspend(store, name)
            raise FunctionError((results.tuning.status.message or "").partition(" It tries again")[0])
        for trial in (each for each in failed if each.index not in seen):
            status, log = trial.status, _OUR_FRAMES.sub("", trial.status.log_tail or "").splitlines()
            seen.add(trial.index)
            if status.exit_code == _CANNOT_LOAD:
                _suspend(store, name)
                if all(each.status.value is None for each in results.trials):
                    store.delete(name, files=True)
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
