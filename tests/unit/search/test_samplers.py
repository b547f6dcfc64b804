"""What every sampler must do."""

from random import Random
from typing import get_args

import pytest

from rungwise.api.spec import SearchSpec
from rungwise.results.record import TrialResult
from rungwise.search.history import BEST_RESULTS, RECENT_PENDING, RECENT_RESULTS, History
from rungwise.search.samplers import SAMPLERS
from rungwise.search.space import Space
from tests.unit.search.helpers import as_stored, completed, floats, ints, run, search_of, spec_of, texts

MIXED = {
    "lr": floats(0.001, 1, step=0.001, log=True),
    "heads": ints(2, 16, step=2),
    "width": {"expression": "heads * 16"},
    "optimizer": {"choice": ["adam", "sgd"]},
    "momentum": {**floats(0, 1, step=0.5), "when": "optimizer == 'sgd'"},
    "extra": {"choice": [1, True, None, [1.0]]},
    "epochs": {"value": 27},
}
SMALL = {"a": floats(0, 4, step=1), "b": {"choice": [1, True, "x"]}, "c": {**ints(1, 2), "when": "a > 2"}}
SMALL_SIZE = 3 * 3 + 2 * 3 * 2


@pytest.fixture(params=SAMPLERS)
def algorithm(request):
    return request.param


def loss(params):
    return abs(params["lr"] - 0.02) + params["heads"] / 100


def varied(params, number):
    """An observation of each kind in turn."""
    first, second = (3, loss(params) + 1), (9, loss(params) + 0.5)
    return [
        TrialResult(params, "completed", (first, second), loss(params)),
        TrialResult(params, "pruned", (first,)),
        TrialResult(params, "pruned", (first, second)),
        TrialResult(params, "running", (first,)),
        TrialResult(params, "running"),
        TrialResult(params, "infeasible"),
        TrialResult(params, "failed"),
    ][number % 7]


def test_the_spec_offers_exactly_the_registered_samplers():
    assert set(get_args(get_args(SearchSpec.model_fields["algorithm"].annotation)[0])) == set(SAMPLERS)


def test_points_are_distinct_members_of_the_space(algorithm):
    points = run(search_of(MIXED, algorithm, constraints=["width <= 192"]), 30, loss)
    assert len(set(texts(points))) == 30
    for point in points:
        assert list(point) == [name for name in MIXED if name != "momentum" or point["optimizer"] == "sgd"]
        assert 0.001 <= point["lr"] == round(point["lr"], 3) <= 1
        assert point["heads"] * 16 == point["width"] <= 192
        assert type(point["heads"]) is int


@pytest.mark.parametrize("objective", [None, lambda params: params["a"], lambda _: 1], ids=["running", "done", "tied"])
def test_a_finite_space_is_covered_once_and_then_exhausted(algorithm, objective):
    search = search_of(SMALL, algorithm)
    points = run(search, 100, objective)
    assert len(points) == len(set(texts(points))) == SMALL_SIZE
    assert search.suggest(SMALL_SIZE + 1) is None


def test_a_space_of_constants_is_one_point(algorithm):
    assert run(search_of({"a": {"value": 1}}, algorithm), 5) == [{"a": 1}]


def test_a_point_that_kubernetes_gave_back_is_not_repeated(algorithm):
    search = search_of(SMALL, algorithm)
    points = run(search_of(SMALL, algorithm), 100)
    for number, point in enumerate(points[1:]):
        search.observe(number, TrialResult(as_stored(point), "failed"))
    assert texts(run(search, 5, first=SMALL_SIZE - 1)) == texts(points[:1])


def test_initial_points_come_first_and_only_once(algorithm):
    given = [{"a": 1, "b": "x"}, {"c": 2}, {"a": 1, "b": "x"}]
    points = run(search_of(SMALL, algorithm, initialPoints=given), 100)
    assert points[0] == given[0]
    assert points[1]["c"] == 2
    assert len(set(texts(points))) == len(points) == SMALL_SIZE


def test_a_seed_repeats_a_run(algorithm):
    first, again, other = (run(search_of(MIXED, algorithm, seed), 25, loss) for seed in (1, 1, 2))
    assert first == again
    assert (first == other) == (algorithm == "grid")


def test_a_rebuilt_search_repeats_a_suggestion_whatever_the_order_of_observations(algorithm):
    live, observations = search_of(MIXED, algorithm), []
    for number in range(40):
        params = live.suggest(number)
        if number % 6 == 0:
            rebuilt = search_of(MIXED, algorithm)
            for earlier in Random(number).sample(range(number), number):
                rebuilt.observe(earlier, observations[earlier])
            assert rebuilt.suggest(number) == params == live.suggest(number)
        live.observe(number, TrialResult(params, "running"))
        live.observe(number, varied(params, number))
        observations.append(varied(as_stored(params), number))


def test_warm_start_trials_need_not_fit_and_do_not_count_as_tried(algorithm):
    search = search_of(SMALL, algorithm)
    strangers = [{}, {"a": "text", "b": 7}, {"a": 99, "other": 1}, {"a": [1], "b": {"k": None}}, {"a": 0.5}]
    points = enumerate(strangers + run(search_of(SMALL), 100))
    search.learn_from("old", [TrialResult(each, "completed", ((at % 3 + 0.5, 1.0),), at) for at, each in points])
    assert len(run(search, 100, lambda params: params["a"])) == SMALL_SIZE


def test_edited_constraints_apply_to_the_points_that_are_left(algorithm):
    before = run(search_of(SMALL, algorithm), 12)
    search = search_of(SMALL, algorithm, constraints=["a >= 3"])
    for number, params in enumerate(before):
        search.observe(number, completed(params, number))
    after = run(search, 100, first=12)
    assert sorted(texts(after + [point for point in before if point["a"] >= 3])) == sorted(
        texts(run(search_of(SMALL, constraints=["a >= 3"]), 100))
    )


def test_a_huge_space_is_never_built(algorithm):
    parameters = {f"x{index}": ints(0, 10**9) for index in range(20)}
    assert len(run(search_of(parameters, algorithm), 15, lambda params: params["x0"])) == 15


def test_huge_losses_are_only_ranked(algorithm):
    assert len(run(search_of(MIXED, algorithm), 20, lambda params: 1e308 * (-1) ** (params["heads"] // 2))) == 20


def test_a_continuous_range_that_is_never_active_does_not_keep_a_search_alive():
    parameters = {"a": ints(0, 3), "b": {**floats(0, 1), "when": "a == 3"}}
    assert len(run(search_of(parameters, constraints=["a < 3"]), 10)) == 3


def test_a_grid_goes_in_order():
    points = run(search_of({"a": ints(1, 2), "b": {"choice": ["x", "y"]}}, "grid"), 9)
    assert [tuple(point.values()) for point in points] == [(1, "x"), (1, "y"), (2, "x"), (2, "y")]


def test_sobol_puts_one_point_in_each_cell():
    points = run(search_of({"x": floats(0, 4), "y": floats(0, 4)}, "sobol"), 16)
    assert len({(int(point["x"]), int(point["y"])) for point in points}) == 16


def test_samplers_read_a_bounded_history_that_includes_the_best():
    history = History(Space(spec_of({"x": ints(0, 9999)})))
    for number in range(3000):
        history.put(number, completed({"x": number}, number) if number % 2 else TrialResult({"x": number}, "running"))
    assert len(history.results()) == RECENT_RESULTS + BEST_RESULTS
    assert history.results()[0].number == 1
    assert len(history.pending()) == RECENT_PENDING
