"""ASHA as Li et al. 2020 give it: trials wait at a rung until they rank high enough to be promoted."""

from collections.abc import Iterable, Iterator
from itertools import islice

from rungwise.results.rivals import rank_among
from rungwise.results.table import Rung, Table
from rungwise.schedulers.asha import Asha
from rungwise.schedulers.base import Capacity, Move, Prune, Resume

_LOOKED_AT = 12


class PromotingAsha(Asha):
    may_pause = True

    @property
    def label(self) -> str:
        return f"{self.name} (promote)"

    def _places(self, count: int) -> int:
        return count // self.factor

    def next_move(self, table: Table, capacity: Capacity) -> Move | None:
        if not capacity.slot_free:
            return None
        occupied = _occupied(table)
        for rung in occupied:
            if (index := self._due_for_promotion(rung)) is not None:
                return Resume(index)
        if capacity.allows_new_trial():
            return super().next_move(table, capacity)
        if not occupied or sum(len(rung.waiting) for rung in occupied) < len(table.live):
            return None  # A trial that is still training may yet change the ranks.
        if (index := self._unbeaten(occupied)) is not None:
            return Resume(index)
        leader = occupied[0].waiting.index(0)
        return Prune(leader, "it was never promoted") if table.succeeded else Resume(leader)

    def must_finish(self, table: Table) -> Iterable[int]:
        return [] if table.succeeded else [rung.waiting.index(0) for rung in _occupied(table)[:1]]

    def _due_for_promotion(self, rung: Rung) -> int | None:
        if self.spec.objective.is_plain:
            cutoff = self._cutoff_loss(rung.losses)
            return rung.waiting.index(0) if cutoff is not None and rung.waiting.score(0) <= cutoff else None
        ranks = _waiting_ranks(rung) if self._places(len(rung.losses)) else ()
        return next((index for index, rank, of in ranks if rank <= max(1, self._places(of))), None)

    def _unbeaten(self, occupied: list[Rung]) -> int | None:
        """At the end, one that may be the only feasible trial or belong to the front, at a rung with few trials."""
        few = (rung for rung in occupied if rung.rivals and not self._places(len(rung.losses)))
        ranks = ((rung.rivals[index], index, rank) for rung in few for index, rank, _ in _waiting_ranks(rung))
        return next((index for own, index, rank in ranks if rank == 1 and not own.assessment.is_broken), None)


def _waiting_ranks(rung: Rung) -> Iterator[tuple[int, int, int]]:
    """Each costs a look at all its rivals, so only of the latest to arrive and of the best in the main metric."""
    looked_at = {*sorted(rung.waiting)[-_LOOKED_AT:], *islice(rung.waiting, _LOOKED_AT)} & rung.rivals.keys()
    for index in sorted(looked_at, key=lambda index: (rung.rivals[index].loss, index)):
        yield index, *rank_among(rung.rivals, index, rung.rivals[index])


def _occupied(table: Table) -> list[Rung]:
    """The rungs at which trials wait, the highest first."""
    highest_first = sorted(table.rungs.items(), key=lambda item: (-item[0][1], item[0][0]))
    return [rung for _, rung in highest_first if rung.waiting]
