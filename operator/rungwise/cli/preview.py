"""What `validate` shows of a Tuning that has not run."""

from dataclasses import dataclass

from rungwise.api.base import Manifest, show, whole
from rungwise.api.spec import DEFAULT_SAMPLER
from rungwise.lifecycle import budget
from rungwise.pods.build import Site
from rungwise.pods.placeholders import typed_params
from rungwise.results.record import TrialResult
from rungwise.results.search_warnings import wrong_mode
from rungwise.schedulers import make_scheduler
from rungwise.sdk import kubeyaml
from rungwise.sdk.manifests import Checked
from rungwise.search import Params, Search
from rungwise.validation import checks
from rungwise.views import text

_SITE = Site(url="http://rungwise.rungwise-system.svc:8080")


@dataclass(frozen=True)
class Preview:
    checked: Checked
    points: list[Params]
    rungs: list[list[float]]
    pod: Manifest
    warnings: list[str]
    advice: list[str]

    def to_dict(self) -> Manifest:
        parts = {"samples": self.points, "rungs": self.rungs, "pod": self.pod, "warnings": self.warnings}
        return {"tuning": self.checked.manifest, **parts, "advice": self.advice}

    def lines(self) -> list[str]:
        spec, size = self.checked.tuning.spec, self.checked.space.size
        names = [parameter.name for parameter in spec.parameters]
        limits = [text.count(spec.max_trials, "trial")] if spec.max_trials else []
        limits += [budget.in_words(spec.budget, spec.budget.total)] if spec.budget else []
        trials = " or ".join(limits) or "every point"
        extent = "" if size is None else f" of at most {size:,} point{'' if size == 1 else 's'}"
        samples = text.table(names, [text.cells(point, names) for point in self.points])
        return [
            "The pod of the first sample",
            *(f"  {line}" for line in kubeyaml.dump(self.pod).splitlines()),
            "",
            f"Samples from the space{extent}",
            *(f"  {line}" for line in samples),
            "",
            *self._rung_lines(),
            *(f"Advice: {advice}" for advice in self.advice),
            *(f"Warning: {warning}" for warning in self.warnings),
            f"{self.checked.tuning.name} is valid: {spec.search.algorithm or DEFAULT_SAMPLER} search for the "
            f"{spec.objective.mode} of {spec.objective.metric}, {trials}, {spec.parallelism} at a time.",
        ]

    def _rung_lines(self) -> list[str]:
        spec = self.checked.tuning.spec
        if not any(self.rungs):
            return ["No rungs: every trial runs to its end."]
        end = show(spec.max_steps or 0)
        return [
            f"Rungs ({make_scheduler(spec).name}): {', '.join(map(show, steps)) or 'none'}; the end is at step {end}."
            for steps in self.rungs
        ]


def build(checked: Checked, samples: int) -> Preview:
    tuning = checked.tuning.model_copy(deep=True)
    spec = tuning.spec
    tuning.metadata.uid, tuning.metadata.namespace = "UID", tuning.metadata.namespace or "default"
    if spec.search.algorithm != "grid":  # With no results the others draw at random too, but are slow to load.
        spec.search = spec.search.model_copy(update={"algorithm": "random"})
    search, points = Search(spec, checked.space, spec.search.seed or 0), list[Params]()
    while len(points) < samples and (point := search.suggest(len(points))) is not None:
        search.observe(len(points), TrialResult(point, "running", (), None))
        points.append(typed_params(spec, point))
    rungs = [[whole(step) for step in steps] for steps in make_scheduler(spec).brackets]
    warnings = [
        *checked.warnings,
        *checked.kubectl_warnings,
        *filter(None, [wrong_mode(spec.objective)]),
        *checks.spec_warnings(spec),
    ]
    return Preview(
        checked, points, rungs, checks.preview_pod(tuning, _SITE, points[0]), warnings, checks.spec_advice(spec)
    )
