"""What `tune` makes of a space."""

import pytest
from scipy import stats

from rungwise.tuner.space import SearchSpace


@pytest.mark.parametrize(
    ("given", "parameter"),
    [
        (stats.uniform(2, 3), {"float": {"min": 2, "max": 5, "log": False}}),
        (stats.loguniform(1e-3, 10), {"float": {"min": 1e-3, "max": 10, "log": True}}),
        (stats.randint(1, 5), {"int": {"min": 1, "max": 4, "log": False}}),
        (stats.norm(), {"float": pytest.approx({"min": -3.09, "max": 3.09, "log": False}, rel=0.01)}),
        (stats.expon(), {"float": pytest.approx({"min": 0.001, "max": 6.9, "log": True}, rel=0.01)}),
    ],
)
def test_scipys_distributions_are_ranges(given, parameter):
    assert SearchSpace({"x": given}).parameters == [{"name": "x", **parameter}]
