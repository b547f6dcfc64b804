"""Reads what earlier releases stored. No other module knows how their objects differ from today's."""

from collections.abc import Iterable
from itertools import zip_longest

from rungwise.api import hashes
from rungwise.api.base import Manifest
from rungwise.api.errors import SpecError
from rungwise.api.spec import DEFAULT_SAMPLER, TuningSpec
from rungwise.api.trial import Trial, TrialStatus
from rungwise.api.tuning import Finalist, Tuning, TuningStatus
from rungwise.search import Space

# What 0.1.0 did not store.


def scheduler_in_force(tuning: Tuning) -> str:
    """Returns the scheduler that the search began with. In 0.1.0 no budget could change the default."""
    return tuning.status.scheduler or tuning.spec.model_copy(update={"budget": None}).scheduler_name


def is_same_search(status: TuningStatus, spec: TuningSpec) -> bool:
    """True if the results that the status describes mean the same under this spec."""
    if status.meaning_hash is None:
        return status.search_hash == hashes.search_hash(spec)
    return status.meaning_hash == hashes.meaning_hash(spec)


def meaning_hash_to_add(stored: Manifest) -> Manifest:
    """Returns what a local Tuning's status lacks. After an edit of its spec it could no longer be worked out."""
    tuning = Tuning.model_validate(stored)
    is_missing = tuning.status.meaning_hash is None and is_same_search(tuning.status, tuning.spec)
    return {"meaningHash": hashes.meaning_hash(tuning.spec)} if is_missing else {}


def asks_for_no_more(tuning: Tuning, status: TuningStatus, work_hash: str) -> bool:
    """True if the spec is the one that the Tuning ended with, or differs in nothing that gives it work."""
    if status.ended_with is None:
        return status.observed_generation == tuning.metadata.generation
    return status.ended_with == work_hash


def is_incomplete(status: Manifest) -> bool:
    """True for a finished Tuning that the operator must read once, to store its tally and (0.2.0) its revision."""
    return "finishedAt" in status and not status.keys() >= {"tally", "revisions"}


def coded_warnings(status: TrialStatus) -> list[tuple[str, str]]:
    """Returns a trial's warnings as pairs of code and text. One that was stored without a code has an empty one."""
    return list(zip_longest(status.warning_codes or (), status.warnings, fillvalue=""))


def misfit_without_hash(spec: TuningSpec, trials: list[Trial]) -> str | None:
    """Says why a Trial with no searchHash is of another search, going by its parameters and metrics."""
    if not (unmarked := [trial for trial in trials if trial.status.search_hash is None]):
        return None
    try:
        domains = Space(spec, started=True).domains
    except SpecError as error:
        return str(error).rstrip(".")
    declared = {parameter.name for parameter in spec.parameters}
    always = {parameter.name for parameter in spec.parameters if parameter.when is None}
    for trial in unmarked:
        params = trial.spec.params
        if odd := (params.keys() - declared) | (always - params.keys()):
            return f"{trial.name} and the spec differ in the parameter {min(odd)}"
        for name in params.keys() & domains.keys():
            try:
                domains[name].member(params[name])
            except ValueError:
                return f"the {name} of {trial.name} is outside the spec's range"
        if trial.status.value is not None and spec.objective.metric not in trial.status.metrics:
            return f"{trial.name} did not report {spec.objective.metric}"
    return None


# What 0.1.0 let through.


def began_without_pod_reuse(earlier: TuningSpec | None, spec: Manifest) -> bool:
    """True for a local Tuning that has results from when podReuse was ignored there."""
    return earlier is not None and not earlier.reuses_pods and "podReuse" in spec


def has_run_this_search(tuning: Tuning) -> bool:
    """True if the search has results as it stands, so that it may go on although it is past the size limit."""
    return tuning.status.spec_locked and tuning.status.search_hash == hashes.search_hash(tuning.spec)


def has_run_this_template(spec: TuningSpec, trials: Iterable[Trial]) -> bool:
    """True if a trial has run with the template, so that it may go on although it is past the size limit."""
    return hashes.template_hash(spec) in {trial.status.template_hash for trial in trials}


# What 0.2.0 did not store.


def sampler_in_force(tuning: Tuning) -> str:
    """Returns the sampler that the search began with. Until 0.2.0 the default was tpe."""
    status = tuning.status
    began_with_tpe = status.sampler == "tpe" or (status.sampler is None and status.search_hash is not None)
    return tuning.spec.search.algorithm or ("tpe" if began_with_tpe else DEFAULT_SAMPLER)


def finalists(status: TuningStatus) -> list[Finalist]:
    """Returns the stored finalists. The winner's step, checkpoint and metrics used to be only in `best`."""
    best = status.best
    of_the_winner = best.model_dump(include={"step", "checkpoint", "metrics"}) if best and best.runs else {}
    return [
        each.model_copy(update=of_the_winner) if each.step is None and best and each.trial == best.trial else each
        for each in status.confirmation or ()
    ]
