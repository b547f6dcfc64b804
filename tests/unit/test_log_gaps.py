"""What a kubelet does to the reader of a chatty log, as seen on a real one."""

import asyncio

import pytest

from rungwise.kube.backend import _until_stuck
from rungwise.logs.gaps import GapFinder
from tests.controller.clock import VirtualLoop

MIB = 1 << 20


@pytest.mark.parametrize(("size", "since", "batches"), [(2 * MIB, "", 1), (100, "", 2), (2 * MIB, "t1", 2)])
def test_a_stream_that_falls_silent_is_ended_only_after_much_new_text(size, since, batches):
    async def stream():
        yield [("t1", "x" * size)]
        await asyncio.sleep(10)
        yield [("t2", "after the next rotation")]

    async def read():
        return [batch async for batch in _until_stuck(stream(), since)]

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        assert len(runner.run(read())) == batches


@pytest.mark.parametrize(("before", "gap"), [(20 * MIB, 14), (1000, None)])
def test_a_pause_that_was_not_seen_is_a_gap_also_just_before_the_end_of_a_long_log(before, gap):
    finder = GapFinder(start=0, now=0)
    assert finder.add(line_at=4, size=before, now=25) is None
    assert finder.add(line_at=18, size=20, now=26) is None
    assert finder.finish() == gap
