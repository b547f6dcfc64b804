"""What the lifecycle knows of an attempt. A runtime fills it in, however the attempt runs."""

from dataclasses import dataclass
from typing import NamedTuple

from rungwise.api.reasons import Reason


@dataclass(frozen=True, slots=True)
class Blocker:
    """What keeps an attempt from starting."""

    reason: Reason
    message: str


class Failure(NamedTuple):
    reason: Reason
    message: str
    refused_null: bool = False
    """The script refused a null in its arguments."""
    out_of_space: bool = False
    """It filled a disk or /dev/shm."""
    in_worker: bool = False
    """A launcher, such as torchrun, says that one of its workers failed."""


class Placement(NamedTuple):
    """Where a new attempt is to run."""

    name: str
    gpus: int
    held_since: float | None = None
    nodes: int | None = None
    slot: int | None = None
    share: float | None = None


class Shortfall(NamedTuple):
    """Of an attempt of several pods, while some have no node."""

    placed: int
    wanted: int
    lacks_pods: bool
    """Some have not been created."""
    since: float | None
    """Since when it has held a part of what it needs."""


@dataclass(frozen=True, slots=True)
class Exit:
    code: int
    message: str = ""
    """What the process left in its termination file."""
    finished_at: float | None = None


@dataclass(frozen=True, slots=True)
class AttemptView:
    name: str
    node: str | None
    grace_seconds: float
    created_at: float
    scheduled_at: float | None
    blocker: Blocker | None
    awaits_order: bool
    """It holds its GPU, but has yet to be told what to run."""
    held_since: float | None
    """Since when its GPU has been held for it."""
    started_at: float | None
    stopping_since: float | None
    """When it was asked to stop."""
    grace_ends_at: float | None
    disruption: str | None
    interrupted_at: float | None
    """Someone may have asked it to end from this time on."""
    node_lost: bool
    exit: Exit | None
    released: bool
    """Nothing of it runs or will run, so it holds no GPU."""
    can_be_kept: bool
    """Whether it gives up its GPU by itself, so that it may stay for people to look at."""
    log: str | None
    """The end of its log, once that has been read."""
    failure: Failure | None
    """Why it ended, if not by exiting 0. Known only with the log."""
    image_digest: str | None = None
    is_cut_short: bool = False
    """One of its pods has failed, and others still run."""
    shortfall: Shortfall | None = None
    freed_at: float | None = None
    """Its pod gave up the GPU no later than this. None while it has not."""

    @property
    def has_ended(self) -> bool:
        return self.exit is not None or self.released or self.is_cut_short
