"""How an attempt runs. A runtime is one class behind `Runtime`, and one entry here."""

from rungwise.api.spec import TuningSpec
from rungwise.runtimes.base import Runtime
from rungwise.runtimes.gang import Gang
from rungwise.runtimes.own_pod import OwnPod
from rungwise.runtimes.pool import Pool

RUNTIMES: tuple[type[Runtime], ...] = (Gang, Pool, OwnPod)


def runtime_type(spec: TuningSpec) -> type[Runtime]:
    return next(runtime for runtime in RUNTIMES if runtime.serves(spec))
