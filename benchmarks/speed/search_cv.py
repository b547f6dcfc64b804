"""`SearchCV` beside `RandomizedSearchCV` and Optuna: the best cross-validated score against time."""

import contextlib
import tempfile
import time
from collections.abc import Iterator
from statistics import fmean
from typing import Any

import optuna
from scipy.stats import loguniform, randint
from sklearn import datasets
from sklearn.base import clone
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier
from sklearn.model_selection import RandomizedSearchCV, cross_val_score
from sklearn.svm import SVC

from benchmarks.speed.rows import Row
from rungwise.sklearn import SearchCV

CANDIDATES, SEEDS = 30, 3
Curve = list[tuple[float, float]]
"""These are the seconds since the start, and a candidate's score."""
TASKS = {
    "digits": (SVC(), {"C": loguniform(1e-2, 1e3), "gamma": loguniform(1e-6, 1e-1)}),
    "breast_cancer": (
        RandomForestClassifier(50, random_state=0),
        {"max_depth": randint(1, 16), "max_features": loguniform(0.03, 1), "min_samples_leaf": randint(1, 40)},
    ),
    "diabetes": (
        GradientBoostingRegressor(random_state=0),
        {"learning_rate": loguniform(1e-3, 1), "max_depth": randint(1, 8), "subsample": loguniform(0.2, 1)},
    ),
}


def _ours(model: Any, space: Any, data: Any, seed: int) -> Curve:
    began = time.time()
    trials = SearchCV(model, space, n_iter=CANDIDATES, random_state=seed, refit=False).fit(*data).results_.trials
    curve = [
        (each.status.finished_at - began, each.status.value) for each in trials if each.status.phase == "Succeeded"
    ]
    return [*curve, (time.time() - began, curve[-1][1])]


def _random(model: Any, space: Any, data: Any, seed: int) -> Curve:
    table = RandomizedSearchCV(model, space, n_iter=CANDIDATES, random_state=seed, refit=False).fit(*data).cv_results_
    seconds = (5 * (table["mean_fit_time"] + table["mean_score_time"])).cumsum()
    return list(zip(seconds, table["mean_test_score"], strict=True))


def _optuna(model: Any, space: Any, data: Any, seed: int) -> Curve:
    def objective(trial: optuna.Trial) -> float:
        params = {
            name: trial.suggest_int(name, *each.support())
            if hasattr(each.dist, "pmf")
            else trial.suggest_float(name, *each.support(), log=True)
            for name, each in space.items()
        }
        score: float = cross_val_score(clone(model).set_params(**params), *data).mean()
        curve.append((time.time() - began, score))
        return score

    began, curve = time.time(), Curve()
    optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed)).optimize(
        objective, CANDIDATES
    )
    return curve


def measure() -> Iterator[Row]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    for name, (model, space) in TASKS.items():
        data = getattr(datasets, f"load_{name}")(return_X_y=True)
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            ours = [_ours(model, space, data, seed) for seed in range(SEEDS)]
        end = fmean(each[-1][0] for each in ours)
        score = fmean(max(value for _, value in each) for each in ours)
        for peer, search in (("RandomizedSearchCV", _random), ("Optuna", _optuna)):
            theirs = [search(model, space, data, seed) for seed in range(SEEDS)]
            yield Row(f"SearchCV, {name}: time", end, "s", peer, fmean(each[-1][0] for each in theirs))
            for when, limit in (("by then", end), ("in the end", float("inf"))):
                best = fmean(max(value for at, value in each if at <= max(limit, each[0][0])) for each in theirs)
                yield Row(f"SearchCV, {name}: best score", 100 * score, "%", f"{peer}, {when}", 100 * best)
