import pytest

from rungwise.controller.rate_limits import LONGEST_WAIT, Throttled, WriteLimit
from rungwise.controller.tenants import Tenants


@pytest.mark.parametrize(("size", "per_second"), [(100, 10), (50_000, 2)])
def test_writes_and_bytes_stay_within_the_budget_however_fast_reports_come(size, per_second):
    now, granted = 0.0, 0
    write_limit = WriteLimit(10, 100_000, lambda: now)
    for tick in range(60_000):
        now = tick / 1000
        try:
            assert write_limit.reserve(size, decisive=False) <= LONGEST_WAIT
            granted += 1
        except Throttled as throttled:
            assert throttled.retry_after > 0
    assert 60 * per_second <= granted <= (60 + 1 + LONGEST_WAIT) * per_second + 1


def test_a_verdict_never_waits_but_others_wait_for_it():
    write_limit = WriteLimit(1, 100_000, lambda: 0)
    assert [write_limit.reserve(100, decisive=True) for _ in range(50)] == [0] * 50
    with pytest.raises(Throttled):
        write_limit.reserve(100, decisive=False)


def test_the_pace_shares_the_budget_among_the_trials():
    write_limit = WriteLimit(50, 1e9)
    assert [write_limit.pace(trials, 4000) for trials in (1, 750, 100_000)] == [1, 20, 60]


def test_a_neighbour_keeps_its_claim_on_the_cpu_between_two_trials():
    now, running = [0], {"noisy": 1, "quiet": 1}
    tenants = Tenants(WriteLimit(50, 1 << 18), lambda: running, True, lambda: now[0])
    shared = tenants._price("noisy")
    running["quiet"], now[0] = 0, 2
    assert tenants._price("noisy") == shared
    now[0] = 60
    assert tenants._price("noisy") == shared / 3
