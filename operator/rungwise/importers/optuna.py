"""Reads an Optuna study, through Optuna itself."""

from collections import defaultdict
from pathlib import Path
from typing import Any
from urllib.parse import quote

from rungwise.api.base import Manifest
from rungwise.api.errors import did_you_mean
from rungwise.api.reasons import TrialPhase
from rungwise.importers.history import PastSearch, PastTrial, parameter_names
from rungwise.sdk import ManifestError
from rungwise.sdk.manifests import type_of

_PHASES = {"COMPLETE": TrialPhase.SUCCEEDED, "PRUNED": TrialPhase.PRUNED, "FAIL": TrialPhase.FAILED}
_MODES = {"MINIMIZE": "min", "MAXIMIZE": "max"}


def read(storage: str, name: str | None, metric: str | None) -> tuple[str, PastSearch]:
    """Returns the study's name too. `metric` renames its first objective."""
    study = _open(Path(storage.removeprefix("sqlite:///")), name)
    trials = [each for each in study.get_trials(deepcopy=False) if each.state.name != "WAITING"]
    metrics = list(study.metric_names or ["value", *(f"value_{place}" for place in range(1, len(study.directions)))])
    metrics[0] = metric or metrics[0]
    first, *others = (
        {"metric": key, "mode": _MODES[to.name]} for key, to in zip(metrics, study.directions, strict=True)
    )
    objective: Manifest = first | {"tradeOffs": others}
    if any(_constraints(each) for each in trials):
        objective["subjectTo"] = ["constraint <= 0"]
    distributions = defaultdict[str, list[Any]](list)
    for key, each in (pair for trial in trials for pair in trial.distributions.items()):
        distributions[key] += [each] * (each not in distributions[key])
    names = parameter_names(distributions)
    parameters = [{"name": names[key], **_values(key, each)} for key, each in distributions.items()]
    return study.study_name, PastSearch(objective, parameters, [_trial(each, metrics, names) for each in trials])


def _open(path: Path, name: str | None) -> Any:
    try:
        import optuna
        from optuna.storages.journal import JournalFileBackend
    except ImportError:
        raise ManifestError("Reading a study needs Optuna: pip install 'rungwise[optuna]'.") from None
    if not path.is_file():  # Optuna would create it.
        raise ManifestError(f"{path} is no file. Give a study's SQLite or journal file.")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with path.open("rb") as file:
        is_sqlite = file.read(6) == b"SQLite"
    try:
        storage = (
            optuna.storages.RDBStorage(
                f"sqlite:///file:{quote(quote(str(path)))}?mode=ro&uri=true", skip_table_creation=True
            )
            if is_sqlite
            else optuna.storages.JournalStorage(JournalFileBackend(str(path)))
        )
        names = optuna.get_all_study_names(storage)
    except Exception as error:
        cause = str(error.__cause__ or error).partition("\n")[0]
        raise ManifestError(f"Optuna {optuna.__version__} cannot read {path}: {cause}") from None
    if not names:
        raise ManifestError(f"{path} holds no study.")
    if name not in names and (name or len(names) > 1):
        hint = did_you_mean(name or "", names)
        raise ManifestError(f"Choose one of the studies in {path} with --study: {', '.join(names[:20])}.{hint}")
    return optuna.load_study(study_name=name or names[0], storage=storage)


def _values(name: str, distributions: list[Any]) -> Manifest:
    """A range may differ from trial to trial. The result holds all of them."""
    first, *others = distributions
    if hasattr(first, "choices"):
        values = list({repr(each): each for known in distributions for each in known.choices}.values())
        return {"choice": values} | type_of(values)
    bounds = {"min": min(each.low for each in distributions), "max": max(each.high for each in distributions)}
    bounds |= {"log": first.log} | ({"step": first.step} if first.step and not others else {})
    return {"int" if isinstance(first.low, int) else "float": bounds}


def _constraints(trial: Any) -> list[float]:
    """Optuna 5 has them by name. Before that, a sampler left a list."""
    return list(getattr(trial, "constraints", {}).values() or trial.system_attrs.get("constraints") or ())


def _trial(trial: Any, metrics: list[str], names: dict[str, str]) -> PastTrial:
    results = {key: float(value) for key, value in trial.user_attrs.items() if type(value) in (int, float)}
    results = {key: value for key, value in results.items() if key not in metrics}
    results |= dict(zip(metrics, trial.values or (), strict=False))
    if found := _constraints(trial):
        results["constraint"] = max(found)
    began, ended = trial.datetime_start, trial.datetime_complete or trial.datetime_start
    return PastTrial(
        params={names[key]: value for key, value in trial.params.items()},
        phase=_PHASES.get(trial.state.name, TrialPhase.CANCELLED),
        metrics=results,
        curve=trial.intermediate_values,
        times=(began.timestamp(), ended.timestamp()) if began else None,
    )
