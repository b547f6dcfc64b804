"""Reports from XGBoost after each boosting round, under names such as `validation_0-logloss`.

XGBClassifier(callbacks=[RungwiseCallback()]).fit(X, y, eval_set=[(X_valid, y_valid)])
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from rungwise_trial import _callbacks

if TYPE_CHECKING:
    TrainingCallback = object
else:
    from xgboost.callback import TrainingCallback


class RungwiseCallback(TrainingCallback):
    """Works with `train`, `cv` and the scikit-learn models. `maxSteps` counts rounds."""

    def after_iteration(self, model: Any, epoch: int, evals_log: dict[str, dict[str, list[Any]]]) -> bool:
        latest = {f"{data}-{name}": curve[-1] for data, curves in evals_log.items() for name, curve in curves.items()}
        means = {name: value[0] if isinstance(value, tuple) else value for name, value in latest.items()}
        _callbacks.report_round(epoch + 1, means)
        return False
