"""What a trial POSTs, and what it is told."""

import contextlib
import json
import math
from dataclasses import dataclass, field
from enum import StrEnum

from rungwise.api.errors import did_you_mean
from rungwise.api.trial import MAX_GPUS, GpuUse

MAX_BODY_BYTES = 1 << 20
MAX_BATCH = 5000
MAX_METRICS = 256
MAX_NAME_LENGTH = 128
MAX_CHECKPOINT_LENGTH = 512
MAX_STEP = 1e15
MAX_WARNINGS = 4
MAX_WARNING_BYTES = 512
MAX_ATTRIBUTES_BYTES = 1024

_FIELDS = frozenset({"step", "metrics", "checkpoint", "final", "warnings", "interrupted", "attributes", "gpus"})
_NON_FINITE = frozenset({"nan", "inf", "infinity"})


class ReportError(ValueError):
    """A body that is not a report. The message is for the person who wrote the training script."""


@dataclass(slots=True)
class Report:
    """Checked by hand, not by pydantic: a request may hold thousands, and it is parsed on the event loop."""

    step: float | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    checkpoint: str | None = None
    is_closing: bool = False
    """True for the trial's closing result, which replaces the curve's. It is sent as `final`."""
    warnings: dict[str, str] | None = None
    """What the sender has noticed, by code."""
    interrupted: bool = False
    """True if a signal has asked the script to end, so that it may have cut its training short."""
    attributes: dict[str, str | bool | None] | None = None
    gpus: list[GpuUse] | None = None


class Action(StrEnum):
    CONTINUE = "continue"
    STOP = "stop"
    PAUSE = "pause"


@dataclass(frozen=True, slots=True)
class Verdict:
    action: Action
    reason: str = ""
    warning: str | None = None
    needed: tuple[str, ...] | None = None
    """After a report of a checkpoint, these are the trial's checkpoints that it must not remove."""


def storable(value: float) -> float | str:
    """JSON has no numbers for NaN and the infinities."""
    if math.isfinite(value):
        return float(value)
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def parse_json(body: bytes | str) -> object:
    try:
        return json.loads(body)
    except RecursionError:
        raise ReportError("the body is nested too deeply") from None
    except ValueError as error:
        raise ReportError(f"the body is not JSON: {error}") from None


def parse_reports(document: object) -> list[Report]:
    if not isinstance(document, list):
        return [_parse_report(document)]
    if len(document) > MAX_BATCH:
        raise ReportError(f"a request may hold {MAX_BATCH} reports, got {len(document)}")
    reports: list[Report] = []
    try:
        reports.extend(map(_parse_report, document))
    except ReportError as error:
        raise ReportError(f"report {len(reports)}: {error}") from None
    return reports


def _parse_report(item: object) -> Report:
    if not isinstance(item, dict):
        raise ReportError(f'a report is an object like {{"step": 1, "metrics": {{"loss": 0.5}}}}, got {_brief(item)}')
    if not item.keys() <= _FIELDS:
        name = min(item.keys() - _FIELDS)
        hint = did_you_mean(name, _FIELDS) or ' Metrics go inside "metrics".'
        raise ReportError(f"unknown field {_brief(name)}.{hint}")
    step, metrics, checkpoint = item.get("step"), item.get("metrics", {}), item.get("checkpoint")
    if step is not None and (type(step) not in (int, float) or not 0 <= step <= MAX_STEP):
        raise ReportError(f"step must be a number from 0 to {MAX_STEP:g}, got {_brief(step)}")
    if checkpoint is not None and not _is_text(checkpoint, MAX_CHECKPOINT_LENGTH):
        raise ReportError(f"checkpoint must be 1 to {MAX_CHECKPOINT_LENGTH} printable bytes, got {_brief(checkpoint)}")
    if not isinstance(metrics, dict):
        raise ReportError(f"metrics must be an object of names and numbers, got {_brief(metrics)}")
    if len(metrics) > MAX_METRICS:
        raise ReportError(f"a report may hold {MAX_METRICS} metrics, got {len(metrics)}")
    for name, value in metrics.items():
        if not (0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
            raise ReportError(f"a metric's name must be 1 to {MAX_NAME_LENGTH} printable characters: {_brief(name)}")
        if type(value) is not float:
            metrics[name] = _metric_value(name, value)
    final, interrupted, warnings = item.get("final", False), item.get("interrupted", False), item.get("warnings")
    if type(final) is not bool or type(interrupted) is not bool:
        name, flag = ("interrupted", interrupted) if type(final) is bool else ("final", final)
        raise ReportError(f"{name} must be true or false, got {_brief(flag)}")
    if warnings is not None and not _are_warnings(warnings):
        limits = f"at most {MAX_WARNINGS} codes of 1 to 32 letters to texts of {MAX_WARNING_BYTES} printable bytes"
        raise ReportError(f"warnings must map {limits}")
    if (attributes := item.get("attributes")) is not None and not are_attributes(attributes):
        raise ReportError(
            f"attributes must map names to texts, booleans or null, in {MAX_ATTRIBUTES_BYTES} bytes of JSON"
        )
    gpus = _gpus(item["gpus"]) if "gpus" in item else None
    return Report(step, metrics, checkpoint, final, warnings, interrupted, attributes, gpus)


def _gpus(given: object) -> list[GpuUse]:
    with contextlib.suppress(ValueError):
        if isinstance(given, list) and len(given) <= MAX_GPUS:
            return list(map(GpuUse.model_validate, given))
    raise ReportError(f"gpus must be a list of at most {MAX_GPUS}, as in a Trial's status.gpus")


def are_attributes(given: object) -> bool:
    is_flat = isinstance(given, dict) and all(isinstance(each, str | bool | None) for each in given.values())
    return is_flat and len(json.dumps(given)) <= MAX_ATTRIBUTES_BYTES


def _are_warnings(warnings: object) -> bool:
    return (
        isinstance(warnings, dict)
        and len(warnings) <= MAX_WARNINGS
        and all(
            code.isalpha() and _is_text(code, 32) and _is_text(text, MAX_WARNING_BYTES)
            for code, text in warnings.items()
        )
    )


def _metric_value(name: str, value: object) -> float:
    if type(value) is int:
        return float(value) if value.bit_length() < 1024 else (math.inf if value > 0 else -math.inf)
    if isinstance(value, str) and value.lower().removeprefix("-" if value[:1] == "-" else "+") in _NON_FINITE:
        return float(value)
    raise ReportError(f'metric {name!r} must be a number, "NaN", "Infinity" or "-Infinity", got {_brief(value)}')


def _is_text(value: object, max_bytes: int) -> bool:
    return isinstance(value, str) and value.isprintable() and 0 < len(value.encode()) <= max_bytes


def _brief(value: object) -> str:
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "an object"
    return json.dumps(value)[:60]
