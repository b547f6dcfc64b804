"""Visits the points of a space in order, one at a time, skipping whole branches that break a constraint."""

from collections.abc import Callable, Iterator, Sequence

from rungwise.api.values import Params
from rungwise.search.domains import Domain
from rungwise.search.graph import Node
from rungwise.search.points import Draft
from rungwise.search.sandbox import Meter


class Sweep:
    def __init__(self, nodes: Sequence[Node], names: Sequence[str], patience: int) -> None:
        """`patience` is the most work to spend between one point and the next."""
        self._nodes, self._names, self._patience = nodes, names, patience
        self._meter = Meter(patience)
        self._skipped_values = False
        self._drafts = self._extend(Draft(self._meter), 0)
        self._current = next(self._drafts, None)

    @property
    def saw_everything(self) -> bool:
        """Whether it has ended without giving up and without passing through a continuous range."""
        return self._current is None and not self._meter.spent and not self._skipped_values

    def first(self, wanted: Callable[[Params], bool]) -> Params | None:
        """The first wanted point. It never goes back, so a point that was once unwanted must stay so."""
        while self._current is not None:
            if wanted(params := self._current.finish(self._names)):
                return params
            self._meter.left = self._patience
            self._current = next(self._drafts, None)
        return None

    def _extend(self, draft: Draft, depth: int) -> Iterator[Draft]:
        if depth == len(self._nodes):
            yield draft
            return
        node = self._nodes[depth]
        for branch in self._branches(draft, node):
            if self._meter.spent:
                return
            if branch.broken_constraint(node) is None:
                yield from self._extend(branch, depth + 1)

    def _branches(self, draft: Draft, node: Node) -> Iterator[Draft]:
        if not draft.is_active(node):
            yield draft
        elif isinstance(node.source, Domain):
            self._skipped_values |= node.source.count is None
            for value in node.source.landmarks():
                self._meter.left -= 3
                branch = draft.copy()
                branch.values[node.name] = value
                yield branch
        else:
            draft.derive(node.name, node.source)
            yield draft
