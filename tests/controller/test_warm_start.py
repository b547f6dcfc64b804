"""Which sampler a Tuning runs, and which earlier searches it learns from."""

from rungwise.api.spec import MAX_WARM_STARTS, TuningSpec
from rungwise.lifecycle import warm_start


def test_a_new_tuning_gets_auto_and_one_stored_before_that_keeps_tpe(world_of):
    world = world_of(search=None, maxTrials=3, parallelism=1)
    world.complete(0, 0.5)
    assert world.status["sampler"] == "auto"
    world.kill_operator()
    world.store.put(world.tuning | {"status": {key: value for key, value in world.status.items() if key != "sampler"}})
    world.start_operator()
    world.complete(1, 0.25)
    assert (world.status["sampler"], world.status["best"]["value"], world.running) == ("tpe", 0.25, [2])
    world.restart_operator()
    world.settle()
    assert world.status["sampler"] == "tpe"


def test_each_earlier_revision_is_a_search_of_its_own(world_of):
    world = world_of(search=None, maxTrials=2, onChange="restart")
    for first, data in ((0, "b"), (2, "c")):
        world.complete(first, 0.5)
        world.complete(first + 1, 0.25)
        world.set_data(data)
        world.settle()
    sources = world.status["warmStart"]
    assert [(each["revision"], each["results"]) for each in sources] == [(world[at]["revision"], 2) for at in (0, 2)]
    assert all(0 < each["trust"] < 1 for each in sources)


def test_a_star_takes_the_latest_that_fit_up_to_the_bound(world_of):
    finished = world_of(maxTrials=1)
    finished.complete(0, 0.5)
    stored = finished.tuning

    def other(name, **changes):
        return stored | {"metadata": {"name": name}, "spec": stored["spec"] | changes}

    others = [
        other("higher", objective={"metric": "loss", "mode": "max"}),
        other("elsewhere", parameters=[{"name": "y", "choice": [1, 2]}]),
        other("empty") | {"status": {}},
        *(other(f"fits-{at}") for at in range(20)),
    ]
    spec = TuningSpec.model_validate(stored["spec"] | {"warmStart": {"tunings": ["*", "fits-19"]}})
    assert warm_start.names(spec, others) == ["fits-19", *(f"fits-{at}" for at in range(MAX_WARM_STARTS - 1))]
