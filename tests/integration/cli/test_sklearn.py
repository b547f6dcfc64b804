"""`SearchCV` beside scikit-learn's own search, and the boosting libraries' callbacks."""

import pickle
import sys

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import estimator_checks_generator

from rungwise.sklearn import SearchCV
from tests.e2e.harness import run

pytestmark = pytest.mark.usefixtures("project")
X, Y = load_iris(return_X_y=True)


def by_candidate(search, column):
    return {
        repr(sorted(params.items())): value
        for params, value in zip(search.cv_results_["params"], search.cv_results_[column], strict=True)
    }


def test_its_table_is_that_of_scikit_learns_own_search():
    pipeline = Pipeline([("scale", StandardScaler()), ("model", SVC())])
    space = [
        {
            "scale": ["passthrough", StandardScaler()],
            "model__C": (0.01, 1.0),
            "model__class_weight": [{0: 1, 1: 9, 2: 1}],
        },
        {"model": [DecisionTreeClassifier(random_state=0)], "model__max_depth": np.array([1, 2])},
    ]
    options = {
        "scoring": ["accuracy", "f1_macro"],
        "refit": "f1_macro",
        "cv": GroupKFold(3),
        "return_train_score": True,
    }
    given = {"groups": np.arange(150) % 7, "model__sample_weight": np.arange(150) % 3 + 1}
    ours = SearchCV(pipeline, space, prune=False, **options).fit(X, Y, **given)
    theirs = GridSearchCV(pipeline, space, **options).fit(X, Y, **given)

    assert ours.cv_results_.keys() - {"pruned"} == theirs.cv_results_.keys()
    for column in (name for name in theirs.cv_results_ if "_test_" in name or "_train_" in name):
        assert by_candidate(ours, column) == pytest.approx(by_candidate(theirs, column)), column
    assert (ours.best_score_, ours.score(X, Y)) == (theirs.best_score_, theirs.score(X, Y))
    assert (pickle.loads(pickle.dumps(ours)).predict(X) == theirs.predict(X)).all()


def test_it_prunes_by_fold_survives_bad_candidates_and_nests():
    first = [{"C": each} for each in (10.0, 1e-6, -1.0)]
    search = SearchCV(LogisticRegression(max_iter=500), {"C": [10.0, 1e-6, -1.0]}, options={"initial_points": first})
    with pytest.warns(FitFailedWarning, match="1 of 3"):
        search.fit(X, Y)
    table = search.cv_results_
    assert table["pruned"].tolist() == [False, True, False] and table["rank_test_score"].tolist() == [1, 2, 2]
    assert not np.isnan(table["split0_test_score"][1]) and np.isnan(table["mean_test_score"][1:]).all()
    direct = cross_val_score(search.best_estimator_, X, Y)
    assert search.best_score_ == direct.mean()
    nested = cross_val_score(clone(search).set_params(space={"C": [10.0]}, options=None), X, Y, cv=2)
    assert (nested == cross_val_score(search.best_estimator_, X, Y, cv=2)).all()
    with pytest.raises(ValueError, match="'C' parameter of LogisticRegression"):
        SearchCV(LogisticRegression(), {"C": [-1.0]}).fit(X, Y)


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", [LogisticRegression(), Ridge()], ids=["classifier", "regressor"])
def test_it_passes_the_estimator_checks_that_scikit_learns_own_search_passes(model):
    def failures(search):
        found = {}
        for estimator, check in estimator_checks_generator(search):
            try:
                check(estimator)
            except BaseException as error:
                found[check.func.__name__] = error
        return found

    space, options = {"tol": [1e-4]}, {"cv": 2, "error_score": "raise"}
    theirs = failures(GridSearchCV(model, space, **options))
    assert {
        name: error for name, error in failures(SearchCV(model, space, **options)).items() if name not in theirs
    } == {}


BOOSTING = """
import lightgbm, rungwise, xgboost
from sklearn.datasets import load_breast_cancer
from rungwise_trial import lightgbm as for_lightgbm, xgboost as for_xgboost

X, y = load_breast_cancer(return_X_y=True)
train, valid, fixed = (X[::2], y[::2]), (X[1::2], y[1::2]), {"n_estimators": 27, "n_jobs": 1}

def with_xgboost(params):
    model = xgboost.XGBClassifier(callbacks=[for_xgboost.RungwiseCallback()], **fixed, **params)
    curves["validation_0-logloss"] = model.fit(*train, eval_set=[valid]).evals_result()["validation_0"]["logloss"]

def with_lightgbm(params):
    model = lightgbm.LGBMClassifier(**fixed, **params)
    model.fit(*train, eval_set=[valid], callbacks=[for_lightgbm.RungwiseCallback()])
    curves["valid_0-binary_logloss"] = model.evals_result_["valid_0"]["binary_logloss"]

curves, space, first = {}, {"learning_rate": [0.2, 0.001]}, [{"learning_rate": 0.2}]
searches = {
    metric: rungwise.tune(function, space, metric=metric, max_steps=27, trials=2, initial_points=first)
    for function, metric in ((with_xgboost, "validation_0-logloss"), (with_lightgbm, "valid_0-binary_logloss"))
}
with_xgboost({"learning_rate": 0.2}), with_lightgbm({"learning_rate": 0.2})
for metric, results in searches.items():
    assert [(each.status.phase, each.status.step) for each in results.trials] == [("Succeeded", 27), ("Pruned", 3)]
    assert results.curves(results.trials[0])[metric] == list(enumerate(curves[metric], 1))
"""


@pytest.mark.slow
def test_xgboost_and_lightgbm_are_pruned_by_round(project):
    (project.folder / "boost.py").write_text(BOOSTING)
    assert run(sys.executable, "boost.py", timeout=200).stdout.count("1 succeeded, 1 pruned") >= 2
