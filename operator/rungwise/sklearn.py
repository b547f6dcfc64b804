"""`SearchCV`, which stands in for scikit-learn's `RandomizedSearchCV`."""

import shutil
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from numbers import Integral
from typing import Any, Self

import numpy as np
from joblib import effective_n_jobs
from scipy.stats import rankdata
from sklearn.base import clone, is_classifier
from sklearn.exceptions import FitFailedWarning
from sklearn.model_selection import GridSearchCV, check_cv
from sklearn.model_selection._search import BaseSearchCV
from sklearn.utils import check_random_state, indexable

from rungwise.api.reasons import TrialPhase
from rungwise.local.folder import Folder
from rungwise.reports import bounds
from rungwise.sdk import Local, NoResult, Results, SpecError, Store
from rungwise.tuner.space import conditional
from rungwise.tuner.tuning import tune

_OBJECTIVE, _BRANCH = "score", "space"


class SearchCV(BaseSearchCV):  # type: ignore[misc]
    """Searches an estimator's parameters by cross-validation, and stops poor candidates after their first folds.

    It takes the arguments of `RandomizedSearchCV`, and `space` may also hold Rungwise's ranges. `cluster` and `image`
    run it on a cluster, `prune=False` gives every candidate all folds, and `options` are more arguments for
    `rungwise.tune`. After `fit`, `results_` has the Tuning's results.

    >>> SearchCV(SVC(), {"C": loguniform(1e-2, 1e2)}, n_iter=30).fit(X, y).best_estimator_
    """

    def __init__(
        self,
        estimator: Any,
        space: Any = None,
        *,
        param_distributions: Any = None,
        n_iter: int = 10,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: bool | str | Callable[[dict[str, Any]], int] = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        random_state: Any = None,
        error_score: float | str = np.nan,
        return_train_score: bool = False,
        prune: bool = True,
        cluster: Store | None = None,
        image: str | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(
            estimator,
            scoring=scoring,
            n_jobs=n_jobs,
            refit=refit,
            cv=cv,
            verbose=verbose,
            pre_dispatch=pre_dispatch,
            error_score=error_score,
            return_train_score=return_train_score,
        )
        self.space, self.param_distributions, self.n_iter = space, param_distributions, n_iter
        self.random_state, self.prune = random_state, prune
        self.cluster, self.image, self.options = cluster, image, options

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Runs the search. `params` are `groups` and the arguments of the estimator's `fit`."""
        self._validate_params()
        X, y = indexable(X, y)
        scorers = self._get_scorers()[0]
        split_params = self._get_routed_params_for_fit(params).splitter.split
        splits = list(check_cv(self.cv, y, classifier=is_classifier(self.estimator)).split(X, y, **split_params))
        if not splits:
            raise ValueError("No fits were performed, since cv gives no split.")
        space, candidate_of = _as_space(self.param_distributions if self.space is None else self.space)
        self.scorer_, self.n_splits_ = getattr(scorers, "_scorers", scorers), len(splits)
        evaluate = self._evaluator(X, y, {key: each for key, each in params.items() if key not in split_params}, splits)
        self.results_ = results = self._search(lambda point: evaluate(candidate_of(point)), space)

        tried = [each for each in results.trials if results.state.in_search(each) and not each.is_repeat]
        candidates = [candidate_of(results.params(each)) for each in tried]
        failed = [at for at, each in enumerate(tried) if each.status.phase is TrialPhase.FAILED]
        if failed and (self.error_score == "raise" or len(failed) == len(tried)):
            list(evaluate(candidates[failed[0]]))  # This raises the estimator's own error.
        if not any(each.status.phase is TrialPhase.SUCCEEDED for each in tried):
            raise NoResult(f"No candidate got a score for every fold. {results.tuning.status.message}")
        if failed:
            cause = f"{len(failed)} of {len(tried)} candidates failed. {tried[failed[0]].status.message}"
            warnings.warn(cause, FitFailedWarning, stacklevel=2)
        self.cv_results_ = _table(results, tried, candidates, len(splits), self.error_score)
        self.multimetric_ = "mean_test_score" not in self.cv_results_ or isinstance(self.scorer_, dict)
        if self.refit or not self.multimetric_:
            self._choose(self.refit if self.multimetric_ else "score")
        if self.refit:
            self._refit(X, y, self._get_routed_params_for_fit(params).estimator.fit)
        return self

    def _evaluator(self, X: Any, y: Any, params: dict[str, Any], splits: list[Any]) -> Callable[..., Iterator[Any]]:
        """Scikit-learn's own search scores each fold, so that weights, routing and scorers mean what they do there."""
        estimator, refit = clone(self.estimator), self.refit if isinstance(self.refit, str) else None
        settings = {"scoring": self.scoring, "refit": False, "return_train_score": self.return_train_score}

        def evaluate(candidate: dict[str, Any]) -> Iterator[dict[str, float]]:
            grid, scores, times = {key: [value] for key, value in candidate.items()}, [], []
            for number, split in enumerate(splits):
                found = GridSearchCV(estimator, grid, cv=[split], error_score="raise", **settings)
                table = found.fit(X, y, **params).cv_results_
                own = {
                    key.replace("split0", f"split{number}", 1): table[key][0]
                    for key in table
                    if key.startswith("split0_")
                }
                first = next(key for key in table if key.startswith("mean_test_"))
                scores.append(table.get(f"mean_test_{refit}", table[first])[0])
                times.append([table["mean_fit_time"][0], table["mean_score_time"][0]])
                names = [f"{kind}_{part}_time" for kind in ("mean", "std") for part in ("fit", "score")]
                spent = dict(zip(names, [*np.mean(times, axis=0), *np.std(times, axis=0)], strict=True))
                yield {"score": np.mean(scores), **spent, **own}

        return evaluate

    def _search(self, function: Callable[..., Any], space: dict[str, Any]) -> Results:
        store, seed = self.cluster or Local(notify=lambda _: None), self.random_state
        if not isinstance(store, Local):
            scorers = self.scorer_ if isinstance(self.scorer_, dict) else ["score"]
            size = sum(bounds.metric_bytes(f"split00_train_{each}") for each in scorers) * self.n_splits_
            if size * (1 + self.return_train_score) > bounds.MAX_METRICS_BYTES - 256:
                raise SpecError(
                    "cv", "has too many folds for a cluster, which keeps about 55 scores of each candidate."
                )
        if not isinstance(seed, Integral | None):
            seed = check_random_state(seed).randint(2**31 - 1)
        function.__name__ = type(self.estimator).__name__
        # A function that picks the winner expects a mean of every candidate.
        prunes = self.prune and self.n_splits_ > 1 and not callable(self.refit)
        settings: dict[str, Any] = {
            "trials": self.n_iter,
            "parallelism": effective_n_jobs(self.n_jobs),
            "max_steps": self.n_splits_,
            "scheduler": {"algorithm": "asha" if prunes else "none"},
            "search": {"seed": seed},
            "failure_policy": {"maxFailedTrials": 0 if self.error_score == "raise" else self.n_iter},
            "accept_warnings": ["NoEffect"],
            "quiet": not self.verbose,
        }
        settings |= self.options or {}
        results = tune(function, space, metric=_OBJECTIVE, mode="max", cluster=store, image=self.image, **settings)
        if not results.finished:
            raise KeyboardInterrupt
        if isinstance(store, Local) and "name" not in settings:  # Each fit would leave a copy of the data.
            shutil.rmtree(Folder(store.folder, results.tuning.name).functions)
        return results

    def _choose(self, metric: Any) -> None:
        table = self.cv_results_
        if self.multimetric_ and not callable(self.refit) and f"mean_test_{metric}" not in table:
            raise ValueError(
                f"With several scorers, refit must be one of their names, a function or False; got {metric!r}."
            )
        self.best_index_ = self._select_best_index(self.refit, metric, table)
        self.best_params_ = table["params"][self.best_index_]
        if not callable(self.refit):
            self.best_score_ = table[f"mean_test_{metric}"][self.best_index_]

    def _refit(self, X: Any, y: Any, params: dict[str, Any]) -> None:
        self.best_estimator_ = clone(self.estimator).set_params(**clone(self.best_params_, safe=False))
        began = time.perf_counter()
        self.best_estimator_.fit(*([X] if y is None else [X, y]), **params)
        self.refit_time_ = time.perf_counter() - began
        if hasattr(self.best_estimator_, "feature_names_in_"):
            self.feature_names_in_ = self.best_estimator_.feature_names_in_


def _as_space(given: Any) -> tuple[dict[str, Any], Callable[[Mapping[str, Any]], dict[str, Any]]]:
    """A list of dicts becomes a choice among them. Also returns what makes the estimator's parameters of a point."""
    if isinstance(given, Mapping) and given:
        return {key: _values(key, each, None) for key, each in given.items()}, dict
    if not isinstance(given, list) or not given or not all(isinstance(each, Mapping) for each in given):
        raise SpecError("space", f"must be a dict of parameters, or a list of such, got {given!r:.60}.")
    space: dict[str, Any] = {_BRANCH: list(range(len(given)))}
    for place, each in ((place, each) for place, each in enumerate(given) if each):
        space[f"{_BRANCH}{place}"] = {key: _values(key, own, {_BRANCH: place}) for key, own in each.items()}
    return space, lambda point: dict(point.get(f"{_BRANCH}{point[_BRANCH]}", {}))


def _values(name: str, given: Any, when: Mapping[str, Any] | None) -> Any:
    try:
        return conditional(given, when or getattr(given, "when", None))
    except (TypeError, SpecError):
        raise SpecError(
            f"space[{name!r}]", f"must be a list, a range or one of SciPy's distributions, got {given!r:.60}."
        ) from None


def _table(
    results: Results, trials: list[Any], candidates: list[dict[str, Any]], splits: int, error_score: Any
) -> dict[str, Any]:
    """A candidate that was pruned has the folds that it ran, and no mean."""
    found = [
        {name: curve[-1][1] for name, curve in results.curves(each).items()} | each.status.metrics for each in trials
    ]
    table: dict[str, Any] = {
        name: np.array([float(each.get(name, np.nan)) for each in found])
        for name in ("mean_fit_time", "std_fit_time", "mean_score_time", "std_score_time")
    }
    for key in sorted({key for each in candidates for key in each}):
        table[f"param_{key}"] = column = np.ma.MaskedArray(np.empty(len(candidates), dtype=object), mask=True)
        for place in (place for place, each in enumerate(candidates) if key in each):
            column[place] = candidates[place][key]
    table["params"] = candidates
    for part in dict.fromkeys(
        name.removeprefix("split0_") for each in found for name in each if name.startswith("split0_")
    ):
        scores = np.array([[float(each.get(f"split{at}_{part}", np.nan)) for at in range(splits)] for each in found])
        for row in (row for row, each in zip(scores, trials, strict=True) if each.status.phase is TrialPhase.FAILED):
            row[np.isnan(row)] = error_score
        table |= {f"split{at}_{part}": scores[:, at] for at in range(splits)}
        table |= {f"mean_{part}": scores.mean(axis=1), f"std_{part}": scores.std(axis=1)}
        if part.startswith("test_"):
            table[f"rank_{part}"] = rankdata(-np.nan_to_num(scores.mean(axis=1), nan=-np.inf), "min").astype(np.int32)
    return table | {"pruned": np.array([each.status.phase is TrialPhase.PRUNED for each in trials])}
