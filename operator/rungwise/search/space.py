"""The set of points that a spec allows."""

import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from random import Random

from rungwise.api.errors import SpecError
from rungwise.api.spec import TuningSpec
from rungwise.api.values import Params, identity
from rungwise.search.domains import Domain, Range
from rungwise.search.given_points import read_point
from rungwise.search.graph import build_graph
from rungwise.search.points import Draft
from rungwise.search.sandbox import Meter
from rungwise.search.sweep import Sweep

# In a Meter's units. A suggestion may work harder than the check, so a space that passed will go on giving points.
CHECK_WORK = 150_000
SUGGESTION_WORK = 1_500_000
CHECKED_POINTS = 64
PERTURB_ATTEMPTS = 64


@dataclass(frozen=True)
class Refusal:
    path: str
    """The field that rules a point out."""
    causes: frozenset[str]
    """The parameters that bear on it."""


class Space:
    """Immutable once built, so any thread may use it."""

    def __init__(self, spec: TuningSpec, *, started: bool = False) -> None:
        """Raises SpecError. Once a search has `started`, edits may rule out its initial points."""
        self._nodes = build_graph(spec)
        self._names = [parameter.name for parameter in spec.parameters]
        self._by_name = {node.name: node for node in sorted(self._nodes, key=lambda node: node.position)}
        self.domains = {name: node.source for name, node in self._by_name.items() if isinstance(node.source, Domain)}
        self.searched = {name: domain for name, domain in self.domains.items() if domain.count != 1}
        counts = [domain.count for domain in self.searched.values()]
        self.size = None if None in counts else math.prod(filter(None, counts))
        """An upper bound on the number of points; None if there is a continuous range."""
        near = {each.name: bounds.near for each in spec.parameters if (bounds := each.float or each.int)}
        self.beliefs = [domain.to_unit(near.get(name), beyond=True) for name, domain in self.searched.items()]
        """For each searched parameter, this is where the user expects its best value, from 0 to 1."""
        self.initial_points = [
            read_point(point, spec.parameters, f"spec.initialPoints[{place}]")
            for place, point in enumerate(spec.initial_points)
        ]
        if spec.search.algorithm == "grid":
            self._check_finite()
        self._check_satisfiable()
        self.misfits = self._check_initial_points()
        """By their place, why some initial points cannot run."""
        if self.misfits and not started:
            raise next(iter(self.misfits.values()))

    def key(self, params: Params) -> str:
        """The same for two points exactly if they are the same point. Today's constant may have been a choice."""
        return identity({name: params[name] for name in self.domains if name in params})

    def units(self, params: Params, beyond: bool = False) -> tuple[float | None, ...]:
        """Each searched parameter's place from 0 to 1; None where it is inactive or does not fit this space.

        With `beyond`, a number outside its range counts at the nearer end, so that good ones draw the search there.
        """
        return tuple(
            domain.to_unit(params[name], beyond) if name in params else None for name, domain in self.searched.items()
        )

    def resolve(self, picks: Params, meter: Meter, given: Params | None = None) -> Params | Refusal:
        """The point with these values, one for each searched parameter. It must include all that is `given`."""
        draft = Draft(meter)
        for node in self._nodes:
            if not draft.is_active(node):
                pass
            elif isinstance(node.source, Domain):
                draft.values[node.name] = picks[node.name] if node.name in self.searched else node.source.from_unit(0)
            else:
                draft.derive(node.name, node.source)
            if given and node.name in given and not draft.fault:
                if node.name not in draft.values:
                    return Refusal(f"{node.path}.when", node.causes)
                if identity(draft.values[node.name]) != identity(given[node.name]):
                    return Refusal(f"{node.path}.expression", node.causes)
            if broken := draft.broken_constraint(node):
                return Refusal(broken.expression.path, broken.causes)
        return draft.finish(self._names)

    def draw(self, rng: Random, meter: Meter, given: Params | None = None) -> Params | Refusal:
        """A random point that includes what is `given`, or the last refusal if none was found."""
        given = given or {}
        picks = {name: given[name] if name in given else domain.draw(rng) for name, domain in self.searched.items()}
        while isinstance(result := self.resolve(picks, meter, given), Refusal):
            # Drawing only the culprits again makes the cost of separate constraints add up instead of multiply.
            culprits = [name for name in self.searched if name in result.causes and name not in given]
            if meter.spent or not culprits:
                break
            picks.update({name: self.searched[name].draw(rng) for name in culprits})
            meter.left -= 3 * len(culprits)
        return result

    def variant(self, base: Params, given: Params, path: str, is_strict: bool = True) -> Params:
        """`base` with these changes, which no range or constraint limits. What they newly activate takes its middle.

        `is_strict`: raise SpecError if a given parameter is inactive there.
        """
        draft = Draft(Meter(CHECK_WORK))
        for node in self._nodes:
            name, source = node.name, node.source
            if not draft.is_active(node):
                if name in given and is_strict:
                    raise SpecError(f"{path}.{name}", "is not active there. Give what its `when` depends on too.")
            elif name in given:
                if isinstance(source, Range) and not source.takes(given[name]):
                    raise SpecError(f"{path}.{name}", f"is not the kind of number that {node.path} gives.")
                draft.values[name] = given[name]
            elif isinstance(source, Domain):
                draft.values[name] = base[name] if name in base else source.from_unit(0.5)
            else:
                draft.derive(name, source)
        return draft.finish(self._names)

    def untried(self, given: Params, tried: Collection[str]) -> Params | None:
        """A point that includes what is given, and whose key is not among these."""
        rng, meter = Random(len(tried)), Meter(CHECK_WORK)
        while not meter.spent and not isinstance(params := self.draw(rng, meter, given), Refusal):
            if self.key(params) not in tried:
                return params
        return None

    def sweep(self, patience: int = SUGGESTION_WORK) -> Sweep:
        return Sweep(self._nodes, self._names, patience)

    def perturb(self, params: Params, seed: int, resample_probability: float) -> Params:
        """A different point near `params`, or `params` itself if the space offers none."""
        rng, meter = Random(seed), Meter(CHECK_WORK)
        parent = self._members(params, self.searched)
        kept = self._members(params, [name for name, node in self._by_name.items() if node.fixed])
        for _ in range(PERTURB_ATTEMPTS):
            picks: Params = {}
            for name, domain in self.searched.items():
                if name in kept:
                    picks[name] = kept[name]
                elif name not in parent or rng.random() < resample_probability:
                    picks[name] = domain.draw(rng)
                else:
                    picks[name] = domain.nudge(parent[name], rng)
            child = self.resolve(picks, meter, kept)
            if not isinstance(child, Refusal) and self.key(child) != self.key(params):
                return child
            if meter.spent:
                break
        child = self.draw(rng, Meter(CHECK_WORK), parent | kept)
        if isinstance(child, Refusal):  # An edited constraint has ruled out the parent itself.
            child = self.draw(rng, Meter(CHECK_WORK), kept)
        if isinstance(child, Refusal):
            raise SpecError(child.path, "rules out every clone that keeps its parent's fixed parameters.")
        return child

    def _members(self, params: Params, names: Collection[str]) -> Params:
        members: Params = {}
        for name in names:
            if name in params:
                with suppress(ValueError):
                    members[name] = self.domains[name].member(params[name]) if name in self.domains else params[name]
        return members

    def _check_finite(self) -> None:
        for name, domain in self.searched.items():
            if domain.count is None:
                raise SpecError(
                    f"{self._by_name[name].path}.float",
                    f"a grid cannot cover the continuous range of {name!r}. Give it a step, or use a choice.",
                )

    def _check_satisfiable(self) -> None:
        """Tries some points, which also brings out most faults in expressions before any trial runs."""
        rng, meter = Random(0), Meter(CHECK_WORK)
        first = self.draw(rng, meter)
        if isinstance(first, Refusal):
            sweep = self.sweep(CHECK_WORK)
            if sweep.first(lambda _: True) is None:
                verdict = "no point satisfies" if sweep.saw_everything else "found no point that satisfies"
                company = " together with the others" if sum(len(node.constraints) for node in self._nodes) > 1 else ""
                raise SpecError(
                    first.path,
                    f"{verdict} this constraint{company}. Loosen it, narrow the ranges, "
                    "or derive one parameter from the others with an expression.",
                )
        meter.left = min(meter.left, CHECK_WORK // 10)
        for _ in range(min(CHECKED_POINTS, 8 * (self.size or CHECKED_POINTS))):
            if not meter.spent:
                self.draw(rng, meter)

    def _check_initial_points(self) -> dict[int, SpecError]:
        """Also gives each value its domain's own form."""
        meter, misfits = Meter(CHECK_WORK * 2), {}
        for place, given in enumerate(self.initial_points):
            path = f"spec.initialPoints[{place}]"
            for name in (name for name in given if name in self.domains and place not in misfits):
                try:
                    given[name] = self.domains[name].member(given[name])
                except ValueError as error:
                    misfits[place] = SpecError(f"{path}.{name}", f"{error}.")
            if place not in misfits and isinstance(refusal := self.draw(Random(0), meter, given), Refusal):
                misfits[place] = SpecError(path, f"is ruled out by {refusal.path}.")
                meter.left = max(meter.left, CHECK_WORK // 50)  # So that one hopeless point fails no other.
        return misfits
