"""What a search knows of its trials, kept so that a sampler can read a bounded part of it."""

from bisect import bisect_left, insort
from collections import Counter
from typing import TYPE_CHECKING

from rungwise.api.values import Params
from rungwise.results.record import TrialResult
from rungwise.search.forecast import RungSteps
from rungwise.search.given_points import Backlog
from rungwise.search.records import Record
from rungwise.search.space import Space
from rungwise.search.sweep import Sweep

if TYPE_CHECKING:
    from rungwise.search.earlier import Task
    from rungwise.search.forecast.model import Model

RECENT_RESULTS = 256
BEST_RESULTS = 64
RECENT_PENDING = 64


class _SortedRecords:
    """Holds records in two orders that do not depend on when they arrived: by number, and best first."""

    def __init__(self) -> None:
        self.by_number: list[Record] = []
        self.by_merit: list[Record] = []

    def add(self, record: Record) -> None:
        insort(self.by_number, record, key=_recency)
        insort(self.by_merit, record, key=_merit)

    def remove(self, record: Record) -> None:
        del self.by_number[bisect_left(self.by_number, _recency(record), key=_recency)]
        del self.by_merit[bisect_left(self.by_merit, _merit(record), key=_merit)]

    def sample(self) -> list[Record]:
        chosen = {record.number: record for record in self.by_number[-RECENT_RESULTS:] + self.by_merit[:BEST_RESULTS]}
        return sorted(chosen.values(), key=_recency)


class History:
    def __init__(self, space: Space, rung_steps: RungSteps | None = None, weighs_paces: bool = False) -> None:
        self._space, self.rung_steps, self.weighs_paces = space, rung_steps, weighs_paces
        self._model: Model | None = None
        self._records: dict[int, Record] = {}
        self._tried: Counter[str] = Counter()
        self._results, self._pending = _SortedRecords(), _SortedRecords()
        self.tasks: list[Task] = []
        self._trust: dict[Task, float] | None = None
        self._sweep: Sweep | None = None
        self.backlog = Backlog(dict(enumerate(space.initial_points)))

    def put(self, number: int, result: TrialResult) -> None:
        old, self._model, self._trust = self._records.get(number), None, None
        if old is not None and (group := self._group_of(old)):
            group.remove(old)
        params = result.params
        if old is not None and old.result.params is params:
            units = old.units
        else:
            units = self._space.units(params, beyond=True)
            self._count_as_tried(params, old)
        record = self._records[number] = Record(number, result, units)
        if group := self._group_of(record):
            group.add(record)

    def add_task(self, task: "Task") -> None:
        self.tasks.append(task)
        self._model, self._trust = None, None

    def is_new(self, params: Params) -> bool:
        return self._space.key(params) not in self._tried

    def first_untried(self) -> Params | None:
        """Returns the first new point in the space's own order."""
        self._sweep = self._sweep or self._space.sweep()
        return self._sweep.first(self.is_new)

    def is_exhausted(self) -> bool:
        return self.first_untried() is None and self._sweep is not None and self._sweep.saw_everything

    def results(self) -> list[Record]:
        """Returns the latest and the best of the trials that have something to teach."""
        return self._results.sample()

    def trust(self) -> "dict[Task, float]":
        """Returns how well each earlier search predicts the results, from 0 to 1."""
        if self._trust is None and self.tasks:
            from rungwise.search.earlier import trust_in

            self._trust = trust_in(self.tasks, self.results())
        return self._trust or {}

    def pending(self) -> list[Record]:
        """Returns the latest of the running trials that have no loss yet."""
        return self._pending.by_number[-RECENT_PENDING:]

    def ended(self, first: int, count: int) -> list[Record]:
        """Returns the trials with these numbers, or nothing while one of them has yet to end."""
        found = [self._records.get(number) for number in range(first, first + count)]
        return list(filter(None, found)) if all(each and each.result.state != "running" for each in found) else []

    def model(self) -> "Model":
        """Returns the model of the results, and after them of the pending trials."""
        from rungwise.search.forecast.model import fit  # It needs numpy.

        assert self.rung_steps is not None
        if self._model is None:
            earlier = [(trust, task.rung_evidence) for task, trust in self.trust().items()]
            self._model = fit(self._space, self.rung_steps, [*self.results(), *self.pending()], earlier)
        return self._model

    def _count_as_tried(self, params: Params, replaced: Record | None) -> None:
        self._tried[self._space.key(params)] += 1
        if replaced is None:
            self.backlog.note(params)
        else:
            key = self._space.key(replaced.result.params)
            self._tried[key] -= 1
            if not self._tried[key]:
                del self._tried[key]
                self._sweep = None

    def _group_of(self, record: Record) -> _SortedRecords | None:
        if record.result.teaches:
            return self._results
        return self._pending if record.result.state == "running" else None


def _recency(record: Record) -> int:
    return record.number


def _merit(record: Record) -> tuple[float, float, float, int]:
    return max(0, record.result.assessment.excess or 0), *record.result.standing, record.number
