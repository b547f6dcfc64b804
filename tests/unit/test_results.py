"""Conditions, the front and the statistics of confirm, against plain definitions and simulations with a known truth."""

from random import Random
from statistics import mean

import pytest
from scipy import stats

from rungwise.api.conditions import Assessment, parse_conditions
from rungwise.api.spec import Objective, Parameter, TuningSpec
from rungwise.api.trial import Trial
from rungwise.api.tuning import Finalist, TuningStatus
from rungwise.lifecycle.confirm import Confirm
from rungwise.results import significance
from rungwise.results.edges import crowded_edges
from rungwise.results.record import Role, TrialResult
from rungwise.results.rivals import Rival, rank_among
from rungwise.results.table import Table


@pytest.mark.parametrize(
    ("text", "read"),
    [
        ("latency_ms<5", ["latency_ms < 5"]),
        (" val/top-1 acc >= 9e-1 ", ["val/top-1 acc >= 0.9"]),
        ("5 >= size", ["size <= 5"]),
        ("-1 < bias <= +.5", ["bias > -1", "bias <= 0.5"]),
        ("p99 < 5 and errors == 0", ["p99 < 5", "errors == 0"]),
    ],
)
def test_conditions_as_people_write_them(text, read):
    assert list(map(str, parse_conditions(text))) == read


@pytest.mark.parametrize(
    "text",
    [
        "latency",
        "latency < 5ms",
        "a < b",
        "1 < 2",
        "a - b < 1",
        "2*a < 1",
        "a = 1",
        "a < 1 or b < 1",
        "< 1",
        "a < 1e999",
    ],
)
def test_what_is_no_condition_is_refused(text):
    with pytest.raises(ValueError, match="metric"):
        parse_conditions(text)


@pytest.mark.parametrize(
    ("text", "value", "is_broken"),
    [
        ("a < 5", 5, True),
        ("a <= 5", 5, False),
        ("a > 0", 1e-300, False),
        ("a != 0", "NaN", True),
        ("a > 1", "Infinity", False),
    ],
)
def test_a_bound_is_exact(text, value, is_broken):
    assert Objective(metric="m", mode="min", subject_to=[text]).assess({"a": value}).is_broken == is_broken


def finished(objective, index, value, metrics=None, x=None, **spec):
    point = {"step": 1, "value": value, "metrics": metrics}
    status = {"phase": "Succeeded", "value": value, "last": point, "best": point}
    spec |= {"index": index, "params": {"x": index if x is None else x}}
    trial = Trial.model_validate({"metadata": {"name": f"t-{index}"}, "spec": spec, "status": status})
    return TrialResult.of(objective, trial, Role.REPEAT if trial.is_repeat else Role.SEARCH)


@pytest.mark.parametrize("seed", range(20))
def test_the_front_is_that_of_the_definition_whatever_comes_and_goes(seed):
    rng, names = Random(seed), "abc"[: 1 + seed % 3]
    trade_offs = [{"metric": name, "mode": "max"} for name in names]
    objective = Objective(metric="m", mode="min", trade_offs=trade_offs)
    table, present = Table(objective), {}
    for _ in range(150):
        index, losses = rng.randrange(40), tuple(rng.randrange(8) for _ in range(len(names) + 1))
        stays = rng.random() < 0.8
        table.put(
            finished(objective, index, losses[0], {name: -loss for name, loss in zip(names, losses[1:], strict=True)})
        )
        if not stays:
            table.remove(index)
        present = {key: value for key, value in (present | {index: losses}).items() if stays or key != index}
        if rng.random() < 0.5:
            beaten = {
                one
                for one, own in present.items()
                for other, theirs in present.items()
                if all(map(int.__le__, theirs, own)) and (theirs, other) < (own, one)
            }
            assert set(table.front.members) == present.keys() - beaten


def test_the_stored_front_is_bounded_and_keeps_its_ends():
    table = Table(objective := Objective(metric="m", mode="min", trade_offs=[{"metric": "size", "mode": "min"}]))
    for index in range(500):
        table.put(finished(objective, index, index, {"size": -index}))
    stored = table.front.spread()
    assert (len(stored), stored[0], stored[-1]) == (32, 0, 499)


@pytest.mark.parametrize("seed", range(10))
def test_among_feasible_trials_with_one_objective_the_rank_is_ashas(seed):
    rng = Random(seed)
    losses, own = [rng.randrange(10) for _ in range(30)], rng.randrange(10)
    rivals = {index: Rival(loss, Assessment(-1)) for index, loss in enumerate(losses)}
    assert rank_among(rivals, 99, Rival(own, Assessment(-1))) == (1 + sum(loss < own for loss in losses), 31)


def finalist(values):
    low, high = significance.interval(values)
    return Finalist(trial="t", params={}, runs=len(values), mean=mean(values), low=low, high=high)


def test_the_verdict_is_welchs():
    rng = Random(0)
    for _ in range(300):
        one, other = ([rng.gauss(centre, rng.choice([0.3, 1])) for _ in range(rng.randint(2, 8))] for centre in (0, 1))
        is_significant = stats.ttest_ind(one, other, equal_var=False).pvalue < 0.05
        assert significance.differ(finalist(one), finalist(other)) == is_significant


def confirmed(rng, truths, luck):
    """The search's winner, and the confirmation of its best three."""
    parameters = [{"name": "x", "int": {"min": 0, "max": 99}}]
    spec = TuningSpec(objective={"metric": "m", "mode": "min"}, parameters=parameters, template={}, confirm={})
    table = Table(spec.objective)
    for index, truth in enumerate(truths):
        table.put(finished(spec.objective, index, rng.gauss(truth, luck)))
    confirm = Confirm(spec, table, TuningStatus())
    for x in [each.figures.params["x"] for each in confirm.candidates()] * 5:
        table.put(
            repeat := finished(spec.objective, len(table.rows), rng.gauss(truths[x], luck), x=x, repeatOf=f"t-{x}")
        )
        confirm.put(repeat)
    return table.leaderboard.leader, confirm


def test_the_intervals_cover_at_their_rate_and_confirming_finds_the_true_best_more_often():
    rng, covered, found = Random(1), [], []
    for _ in range(600):
        truths = [rng.gauss(0, 1) for _ in range(12)]
        lucky, confirmation = confirmed(rng, truths, luck=1)
        covered += [each.low < truths[each.params["x"]] < each.high for each in confirmation.finalists()]
        found.append([truths[pick] == min(truths) for pick in (lucky, confirmation.winner().params["x"])])
    without, with_confirm = map(mean, zip(*found, strict=True))
    assert mean(covered) == pytest.approx(0.95, abs=0.015)
    assert with_confirm > without + 0.15


def test_among_equal_points_a_winner_is_seldom_claimed():
    rng = Random(2)
    verdicts = [significance.verdict("m", confirmed(rng, [0] * 5, luck=1)[1].finalists()) for _ in range(400)]
    assert mean("is better than" in each for each in verdicts) <= 0.05


@pytest.mark.parametrize(
    ("kind", "leaders", "advice"),
    [
        ({"float": {"min": 1e-4, "max": 1e-2, "log": True}}, [9e-3, 8e-3, 1e-3], "set max to 0.1,"),
        ({"float": {"min": 1e-4, "max": 1e-2, "log": True}}, [1e-4, 2e-4], "set min to 1e-05,"),
        ({"float": {"min": 0.5, "max": 0.9}}, [0.89, 0.85], "set max to 0.95,"),
        ({"int": {"min": 48, "max": 256, "step": 32}}, [48, 80], "set min to 16,"),
        ({"choice": [16, 32, 64]}, [64, 64], "add 128,"),
        ({"choice": [3, 2, 1]}, [3, 3], "add 4,"),
        ({"choice": [1e-3, 1e-2, 1e-1]}, [1e-3, 1e-3], "add 0.0001,"),
        ({"float": {"min": 0, "max": 0.5}}, [0, 0.01], None),
        ({"int": {"min": 1, "max": 9}}, [1, 1], None),
        ({"float": {"min": 0, "max": 1}}, [0.99, 0.5, 0.4], None),
        ({"float": {"min": 0, "max": 1}}, [1.5, 0.99], None),
        ({"float": {"min": 0, "max": 1}}, [0.85, 0.8, 0.75], "set max to 2,"),
        ({"float": {"min": 0, "max": 1}}, [0.85, 0.9, 1], None),
        ({"choice": [1, 2, "all"]}, [2, 2], None),
    ],
)
def test_advice_at_an_edge(kind, leaders, advice):
    points = [{"x": value} for value in leaders]
    found = list(crowded_edges([Parameter(name="x", **kind)], points, points))
    assert [advice in each for each in found] == ([True] if advice else [])
