"""ASHA as Li et al. 2020 give it: trials wait at a rung until they rank high enough to be promoted."""

from collections.abc import Iterable

from rungwise.schedulers.asha import Asha
from rungwise.schedulers.base import Capacity, Move, Prune, Resume
from rungwise.schedulers.standings import Rung, Standings


class PromotingAsha(Asha):
    may_pause = True

    @property
    def label(self) -> str:
        return f"{self.name} (promote)"

    def _places(self, count: int) -> int:
        return count // self.factor

    def next_move(self, standings: Standings, capacity: Capacity) -> Move | None:
        if not capacity.slot_free:
            return None
        occupied = _occupied(standings)
        for rung in occupied:
            cutoff = self._cutoff_loss(rung.losses)
            if cutoff is not None and rung.waiting.score(0) <= cutoff:
                return Resume(rung.waiting.index(0))
        if capacity.allows_new_trial():
            return super().next_move(standings, capacity)
        if not occupied or sum(len(rung.waiting) for rung in occupied) < len(standings.live):
            return None  # A trial that is still training may yet change the ranks.
        leader = occupied[0].waiting.index(0)
        return Prune(leader, "it was never promoted") if standings.succeeded else Resume(leader)

    def must_finish(self, standings: Standings) -> Iterable[int]:
        return [] if standings.succeeded else [rung.waiting.index(0) for rung in _occupied(standings)[:1]]


def _occupied(standings: Standings) -> list[Rung]:
    """The rungs at which trials wait, the highest first."""
    highest_first = sorted(standings.rungs.items(), key=lambda item: (-item[0][1], item[0][0]))
    return [rung for _, rung in highest_first if rung.waiting]
