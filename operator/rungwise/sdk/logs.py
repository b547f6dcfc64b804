"""Which log is asked for, and reading one from the archive."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain

from rungwise.api.base import format_time
from rungwise.api.errors import SpecError
from rungwise.api.trial import Trial
from rungwise.api.tuning import Tuning
from rungwise.archive import layout
from rungwise.archive.bucket import Bucket
from rungwise.archive.layout import Overlap, Part
from rungwise.runtimes import runtime_type

_PARTS_OF_THE_END = 8


class LogCutShort(Exception):
    """Raised after the last line of an archived log that goes on further."""


@dataclass(frozen=True)
class LogRequest:
    tuning: Tuning
    pod: str
    ended_at: float | None
    follow: bool
    only_the_end: bool
    """It may start later. Never set for a shared log, in which the trial's part must be found."""
    is_shared: bool
    notify: Callable[[str], None]

    @classmethod
    def of(
        cls,
        tuning: Tuning,
        trial: Trial,
        number: int | None,
        rank: int,
        follow: bool,
        only_the_end: bool,
        notify: Callable[[str], None],
    ) -> "LogRequest | None":
        """None if the trial has had no pod."""
        status, is_shared = trial.status, runtime_type(tuning.spec).shares_logs
        if not 0 <= rank < (nodes := tuning.spec.nodes):
            raise SpecError("--pod", f"must be below {nodes}, the number of pods in a trial of {tuning.name}.")
        if number is not None and not 1 <= number <= status.attempts:
            raise SpecError("--attempt", f"must be from 1 to {status.attempts}, as many as {trial.name} has had.")
        if status.attempt is None:
            return None
        pod, ended_at = status.attempt.pod, status.attempt.ended_at
        if number not in (None, status.attempts):
            run = next((each for each in status.runs if each.attempt == number), None)
            pod = (run and run.pod) or f"{trial.name}-{number}"
            ended_at = run.ended_at if run else status.attempt.created_at
        pod += f"-{rank}" if rank else ""
        return cls(tuning, pod, ended_at, follow, only_the_end and not is_shared, is_shared, notify)


def archived_log(bucket: Bucket, folder: str, request: LogRequest) -> Iterator[bytes] | None:
    """None if the archive has nothing of it."""
    parts = [(part, key) for key in bucket.files(f"{folder}/logs/{request.pod}") if (part := Part.of(key))]
    if not parts:
        return None
    start = max(0, len(parts) - _PARTS_OF_THE_END) if request.only_the_end else 0
    chunks = _joined(bucket, parts[start:], parts[start - 1][0] if start else None, request)
    return chain([next(chunks, b"")], chunks)


def _joined(bucket: Bucket, parts: list[tuple[Part, str]], before: Part | None, request: LogRequest) -> Iterator[bytes]:
    """After a restart the operator copies a log again, from as far back as the node has it."""
    overlap, is_whole = Overlap(), False
    for part, key in parts:
        goes_on = before is not None and part.series == before.series
        if not goes_on:
            overlap.reopen()
        content = (bucket.get(key) or b"").decode(errors="replace").split("\n")[:-1]
        lines: layout.Lines = [(moment, text) for moment, _, text in (line.partition(" ") for line in content)]
        is_skipped = part.number != (before.number + 1 if before and goes_on else 0)
        is_late = overlap.is_gap_before(lines)
        if is_late or (is_skipped and (not lines or lines[0][0] >= overlap.moment)):
            where = f"after {overlap.moment}" if overlap.moment else "at its start"
            request.notify(
                f"The archived log may have a gap {where}: lines were rotated away, or could not be written."
            )
        yield "".join(f"{text}\n" for _, text in overlap.new(lines)).encode()
        before, is_whole = part, is_whole or part.is_last
    has_gone_on = request.is_shared and overlap.moment > format_time(request.ended_at or 0)
    if not is_whole and request.ended_at is not None and not has_gone_on:
        raise LogCutShort
