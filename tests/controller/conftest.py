import pytest

from tests.controller.world import World

pytest.register_assert_rewrite("tests.controller.truth")


@pytest.fixture
def world_of(caplog):
    """Makes Worlds. An exception in the controller fails the test, although the controller would try again."""
    made = []

    def make(**spec):
        made.append(World(**spec))
        return made[-1]

    yield make
    for world in made:
        world.close()
    assert [record.exc_info for record in caplog.get_records("call") if record.exc_info] == []


@pytest.fixture(params=[None, {}], ids=["own-pod", "pool"])
def in_each_runtime(request, world_of):
    return lambda **spec: world_of(podReuse=request.param, **spec)
