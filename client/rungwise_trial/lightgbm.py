"""Reports from LightGBM after each boosting round, under names such as `valid_0-binary_logloss`.

LGBMClassifier().fit(X, y, eval_set=[(X_valid, y_valid)], callbacks=[RungwiseCallback()])
"""

from __future__ import annotations

from typing import Any

from rungwise_trial import _callbacks


class RungwiseCallback:
    """Works with `train`, `cv` and the scikit-learn models. `maxSteps` counts rounds."""

    order = 25  # Before early stopping, which ends the round by raising.

    def __call__(self, env: Any) -> None:
        logged = {f"{data}-{name}": value for data, name, value, *_ in env.evaluation_result_list or ()}
        _callbacks.report_round(env.iteration - env.begin_iteration + 1, logged)
