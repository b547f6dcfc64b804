"""Early stopping. A scheduler is one file and one line here, and nothing outside this package asks which one it has."""

from collections.abc import Callable

from rungwise.api.errors import SpecError
from rungwise.api.spec import TuningSpec
from rungwise.schedulers.asha import Asha
from rungwise.schedulers.base import Scheduler
from rungwise.schedulers.forecast import ForecastScheduler
from rungwise.schedulers.median import Median
from rungwise.schedulers.pbt import Pbt
from rungwise.schedulers.promote import PromotingAsha

SCHEDULERS: dict[str, Callable[[TuningSpec], Scheduler]] = {
    "none": Scheduler,
    "asha": lambda spec: PromotingAsha(spec) if spec.scheduler.mode == "promote" else Asha(spec),
    "forecast": ForecastScheduler,
    "median": Median,
    "pbt": Pbt,
}


def make_scheduler(spec: TuningSpec, in_force: str | None = None) -> Scheduler:
    """`in_force` is the one that the search began with. Raises SpecError if the settings do not fit together."""
    name = spec.scheduler.algorithm or in_force or spec.scheduler_name
    if name not in SCHEDULERS:
        raise SpecError("spec.scheduler", f"this search began with {name!r}, which needs a newer operator.")
    return SCHEDULERS[name](spec)
