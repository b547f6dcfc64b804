"""That a search gains from earlier ones that are like it, and loses little to those that are not."""

from statistics import median

import pytest

from rungwise.results.record import TrialResult
from rungwise.search import Search, Space
from rungwise.search.forecast import ForecastSettings, RungSteps
from tests.unit.search.helpers import completed, floats, run, search_of, spec_of

SQUARE = {"x": floats(0, 1), "y": floats(0, 1)}


def bowl(params):
    return (params["x"] - 0.9) ** 2 + (params["y"] - 0.1) ** 2


def earlier(loss, parameters=SQUARE, seed=9):
    return [completed(params, loss(params)) for params in run(search_of(parameters, seed=seed), 40)]


@pytest.mark.parametrize("algorithm", ["auto", "tpe", "gp"])
def test_it_guides_the_very_first_trials(algorithm):
    search = search_of(SQUARE, algorithm)
    assert search.learn_from("old", earlier(lambda params: 100 + bowl(params), SQUARE | {"gone": floats(0, 1)})) == 40
    assert median(map(bowl, run(search, 8))) < 0.08


def test_trust_follows_from_the_new_results_and_not_from_the_scale():
    search = search_of(SQUARE, "auto")
    search.learn_from("tiny", earlier(lambda params: 1e-6 * bowl(params)))
    search.learn_from("huge", earlier(lambda params: 1e6 + 1e3 * bowl(params)))
    search.learn_from("upside down", earlier(lambda params: -bowl(params)))
    assert len(set(search.trust().values())) == 1
    run(search, 15, bowl)
    trust = search.trust()
    assert trust["tiny"] == pytest.approx(trust["huge"])
    assert trust["upside down"] < 0.2 < 0.6 < trust["tiny"]


def test_a_misled_search_recovers():
    def best(seed):
        search = search_of(SQUARE, "auto", seed)
        search.learn_from("old", earlier(lambda params: -bowl(params), seed=seed))
        return min(map(bowl, run(search, 25, bowl)))

    assert median(map(best, range(3))) < 1e-3


def test_a_space_that_only_overlaps_still_helps():
    search = search_of(SQUARE, "auto")
    search.learn_from("old", earlier(lambda params: (params["x"] - 0.9) ** 2, {"x": floats(0.5, 2), "z": floats(0, 1)}))
    points = run(search, 6)
    assert median(point["x"] for point in points) == pytest.approx(0.9, abs=0.15)
    assert max(point["y"] for point in points) - min(point["y"] for point in points) > 0.4


def test_results_for_other_parameters_are_of_no_use():
    search = search_of(SQUARE, "auto")
    assert search.learn_from("old", earlier(lambda params: params["z"], {"z": floats(0, 1)})) == 0
    assert run(search, 5, bowl) == run(search_of(SQUARE, "auto"), 5, bowl)


@pytest.mark.parametrize(("rungs", "is_known"), [((1, 3, 9), True), ((3, 9), True), ((2, 6), False)])
def test_what_was_learned_of_the_same_rungs_carries_over(rungs, is_known):
    spec = spec_of(SQUARE, "auto")
    search = Search(spec, Space(spec), 0, RungSteps((1, 3, 9), 27))
    curves = [
        TrialResult(each.params, "completed", tuple((step, each.loss + 1 / step) for step in rungs), each.loss)
        for each in earlier(bowl)
    ]
    search.learn_from("old", curves)
    search.observe(0, TrialResult({"x": 0.5, "y": 0.5}, "running", ((1, 1.3),)))
    assert search.forecast(ForecastSettings(0, 0)).knows_the_rungs == is_known
