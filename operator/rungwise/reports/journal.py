"""Every report as a line of JSON, for the archive and the local folder, and whole curves from such lines."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from rungwise.api.base import format_time, whole
from rungwise.api.report import Report, storable
from rungwise.api.trial import Trial, TrialStatus, unpack
from rungwise.reports.bounds import Curve

Entry = dict[str, Any]
Journal = dict[str, dict[int, Entry]]
"""By trial and by the report's number."""


def lines(trial: Trial, reports: Sequence[Report], steps: Sequence[float | None], now: float) -> bytes:
    """The numbers go on from the stored count. So a gap shows, and a batch that is sent again replaces itself."""
    status = trial.status
    common: Entry = {"trial": trial.name, "attempt": status.attempts, "time": format_time(now)}
    if status.attempt and status.attempt.restore_step is not None:
        common["restoredStep"] = whole(status.attempt.restore_step)
    written = []
    for number, (report, step) in enumerate(zip(reports, steps, strict=True), (status.reports or 0) + 1):
        entry = common | {"number": number, "step": None if step is None else whole(step)}
        entry["metrics"] = {name: storable(value) for name, value in report.metrics.items()}
        if report.checkpoint:
            entry["checkpoint"] = report.checkpoint
        if report.is_closing:
            entry["final"] = True
        written.append(json.dumps(entry) + "\n")
    return "".join(written).encode()


def read(journal: Journal, content: Iterable[bytes]) -> None:
    """A line that was cut short is left out, and then shows as a gap."""
    for line in content:
        try:
            entry = json.loads(line)
            journal.setdefault(entry["trial"], {})[entry["number"]] = entry
        except (ValueError, KeyError, TypeError):
            continue


def missing(status: TrialStatus, entries: dict[int, Entry]) -> int:
    return sum(number not in entries for number in range(1, (status.reports or 0) + 1))


def kept_curves(objective: str, status: TrialStatus) -> dict[str, Curve]:
    """What the Trial itself holds."""
    curves = {objective: status.points()} | {name: unpack(packed) for name, packed in (status.history or {}).items()}
    return {name: curve for name, curve in curves.items() if curve}


def curves(objective: str, status: TrialStatus, entries: dict[int, Entry]) -> dict[str, Curve]:
    """Without the steps that a later attempt trained again. Where reports are missing, the Trial's curves fill in."""
    found: dict[str, dict[float, float]] = defaultdict(dict)
    attempt = 0

    def go_back_to(step: float | None) -> None:
        for name, values in found.items():
            found[name] = {at: value for at, value in values.items() if step is not None and at <= step}

    for _, entry in sorted(entries.items()):
        if entry["attempt"] != attempt:
            attempt = entry["attempt"]
            go_back_to(entry.get("restoredStep"))
        if entry["step"] is not None and not entry.get("final"):
            is_repeat = objective in entry["metrics"] and entry["step"] in found[objective]
            for name, value in entry["metrics"].items():
                if not (is_repeat and entry["step"] in found[name]):
                    found[name][entry["step"]] = float(value)
    if status.attempt and attempt < status.attempts:
        go_back_to(status.attempt.restore_step)
    for name, curve in kept_curves(objective, status).items():
        known = {float(f"{step:.15g}") for step in found[name]}
        found[name].update(pair for pair in curve if pair[0] not in known)
    return {name: sorted(values.items()) for name, values in found.items() if values}
