"""That the samplers learn, in seeded runs."""

from statistics import mean, median

import pytest

from rungwise.api.errors import SpecError
from rungwise.results.record import TrialResult
from rungwise.search.ranking import places
from rungwise.search.records import Record
from tests.unit.search.helpers import completed, floats, ints, run, search_of

SQUARE = {"x": floats(0, 1), "y": floats(0, 1)}


def bowl(params):
    return (params["x"] - 0.9) ** 2 + (params["y"] - 0.1) ** 2


def next_points(search, first, count=12):
    return [search.suggest(first + offset) for offset in range(count)]


def order(*observations):
    found = places([Record(number, observation, ()) for number, observation in enumerate(observations)])
    return sorted(range(len(found)), key=found.__getitem__)


def reached(*losses):
    return TrialResult({}, "pruned", tuple((3**power, loss) for power, loss in enumerate(losses, 1)))


@pytest.fixture(params=["tpe", "gp"])
def algorithm(request):
    return request.param


def test_it_beats_random_search(algorithm):
    def best(sampler):
        return median(min(map(bowl, run(search_of(SQUARE, sampler, seed), 40, bowl))) for seed in range(5))

    assert best(algorithm) < best("random") / 4


def test_it_learns_choices_and_the_parameters_that_depend_on_them(algorithm):
    parameters = {"kind": {"choice": list("abcd")}, "rate": {**floats(1e-6, 1, log=True), "when": "kind == 'c'"}}
    points = run(search_of({**parameters, "idle": ints(0, 999)}, algorithm), 60, lambda params: params.get("rate", 2))
    rates = [point["rate"] for point in points[30:] if point["kind"] == "c"]
    assert len(rates) > 15
    assert median(rates) < 1e-4


def test_it_keeps_learning_under_a_tight_constraint(algorithm):
    points = run(search_of(SQUARE, algorithm, constraints=["abs(x + y - 1) < 0.03"]), 40, bowl)
    assert median(map(bowl, points[20:])) < 0.05


def test_it_follows_the_highest_rung_where_the_first_misleads(algorithm):
    search = search_of(SQUARE, algorithm)
    for number, params in enumerate(run(search_of(SQUARE), 60)):
        rungs = ((3, params["x"]), (9, -params["x"])) if params["x"] < 0.7 else ((3, params["x"]),)
        search.observe(number, TrialResult(params, "pruned", rungs))
    assert 0.5 < median(point["x"] for point in next_points(search, 60)) < 0.8


def test_it_avoids_the_region_where_trials_are_infeasible(algorithm):
    search, failures = search_of(SQUARE, algorithm), []
    for number in range(60):
        params = search.suggest(number)
        failures.append(params["x"] > 0.3)
        search.observe(number, TrialResult(params, "infeasible") if failures[-1] else completed(params, params["y"]))
    assert mean(failures[20:]) < 0.3  # Random search fails 7 times in 10.


def test_later_rungs_reorder_only_the_trials_that_reached_them():
    assert order(reached(1, 9), reached(2, 8), reached(3), reached(4)) == [1, 0, 2, 3]


def test_a_poor_trial_does_not_lead_because_it_finished_alone():
    assert order(TrialResult({}, "completed", ((3, 9),), 5), reached(1), reached(2)) == [1, 2, 0]


def test_a_trial_from_a_later_bracket_is_ranked_at_its_own_first_rung():
    assert order(reached(1, 5), reached(2, 6), reached(3), TrialResult({}, "pruned", ((9, 4),)))[0] == 3


def test_an_infeasible_trial_comes_last():
    assert order(TrialResult({}, "infeasible", ((3, 0),)), reached(2), reached(1)) == [2, 1, 0]


def test_all_trials_that_tie_for_the_best_are_imitated(algorithm):
    """On a small validation set many score the same. The first of them is a stray, far from the rest."""
    search = search_of(SQUARE, algorithm)
    search.observe(0, completed({"x": 0.05, "y": 0.95}, 0))
    for number, params in enumerate(run(search_of(SQUARE), 39), 1):
        search.observe(number, completed(params, 0 if params["x"] > 0.7 else 1))
    assert median(point["x"] for point in next_points(search, 40)) > 0.7


def test_under_a_budget_of_gpu_time_the_cheaper_of_equal_points_is_preferred(algorithm):
    def mean_cost(budget):
        search = search_of(SQUARE, algorithm, budget=budget)
        for number, params in enumerate(run(search_of(SQUARE), 40)):
            search.observe(
                number, TrialResult(params, "completed", (), round(params["x"] * 2), pace=100 ** params["y"])
            )
        return mean(point["y"] for point in next_points(search, 40))

    assert mean_cost({"gpuTime": "1h"}) < mean_cost({"steps": 99}) - 0.1


def test_auto_finds_an_optimum_near_an_edge_in_ten_trials():
    def best(sampler):
        return median(
            min(map(bowl, run(search_of(SQUARE, sampler, seed, maxTrials=10), 10, bowl))) for seed in range(7)
        )

    assert best("auto") < best("random") / 2


def test_a_small_auto_search_tries_each_value_of_a_short_range():
    assert {point["n"] for point in run(search_of({**SQUARE, "n": ints(1, 4)}, "auto", maxTrials=8), 4)} == {1, 2, 3, 4}


def test_cmaes_closes_in_on_the_optimum():
    assert min(map(bowl, run(search_of(SQUARE, "cmaes"), 200, bowl))) < 1e-5


@pytest.mark.parametrize("sampler", ["auto", "tpe", "gp"])
def test_the_first_trial_is_where_the_user_expects_the_best(sampler):
    parameters = {"lr": floats(1e-5, 1, log=True, near=3e-4), "depth": ints(1, 50, near=40)}
    assert search_of(parameters, sampler).suggest(0) == {"lr": 3e-4, "depth": 40}


def test_results_overrule_a_wrong_near():
    wrong = {"x": floats(0, 1, near=0.2), "y": floats(0, 1, near=0.8)}
    assert min(map(bowl, run(search_of(wrong, "auto"), 25, bowl))) < 1e-3


def test_near_must_lie_in_the_range():
    with pytest.raises(SpecError, match=r"near: 2 is outside the range from 0 to 1"):
        search_of({"x": floats(0, 1, near=2)})
