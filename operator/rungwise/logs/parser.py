"""Reads reports out of the lines that an unchanged training script prints, and warns where that is ambiguous."""

import dataclasses
import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import re2

from rungwise.api.base import same_number, show, whole
from rungwise.api.errors import SpecError
from rungwise.api.report import MAX_BATCH, MAX_STEP, Report
from rungwise.api.spec import TuningSpec
from rungwise.api.warnings import WarningCode
from rungwise.logs.lines import (
    MAX_PATTERN_LINE_LENGTH,
    CommonReader,
    Part,
    PatternReader,
    Reading,
    compile_pattern,
    plain,
    quote,
    unread_line,
)

_UNREAD_LINES_TO_WARN = 3
_MAX_SHAPES = 100


@dataclass
class _Context:
    """What earlier lines mean for later ones. It is stored, so that a log can be taken up again after a restart."""

    step: float | None = None
    """From the latest line that gave one."""
    counts: bool | None = None
    """Whether objectives without a step of their own are counted. The first of them settles it."""
    round: int | None = None
    rounds_are_ranks: bool = False
    has_separator: bool = False
    last: tuple[float | None, float] | None = None
    """The step and value of the latest objective."""
    held: float | None = None
    """The step of a finished bar that showed only the value of the step before."""


class LogParser:
    def __init__(self, spec: TuningSpec, context: str | None = None) -> None:
        """Raises SpecError if a pattern is unusable."""
        metrics, self._objective = spec.metrics, spec.objective.metric
        self._max_steps = spec.max_steps or MAX_STEP
        self._step_name, self._secondary = metrics.step, spec.objective.secondary
        self._reader = (
            PatternReader(self._objective, metrics.step, self._secondary, metrics.pattern)
            if metrics.pattern
            else CommonReader(self._objective, metrics.step, self._secondary)
        )
        self._lines = compile_pattern(metrics.lines, "lines") if metrics.lines else None
        self._final_line = compile_pattern(metrics.final_line, "finalLine") if metrics.final_line else None
        self._step_pattern = compile_pattern(metrics.step_pattern, "stepPattern") if metrics.step_pattern else None
        if self._step_pattern and self._step_pattern.groups != 1:
            raise SpecError("spec.metrics.stepPattern", r"needs exactly one group, around the step: Train: (\d+)")
        self._context = _Context(**json.loads(context or "{}"))
        self._first_line: Reading | None = None
        self._unread_shapes: Counter[str] = Counter()
        self._warnings: dict[str, str] = {}
        self._warned: set[WarningCode] = set()

    @property
    def context(self) -> str:
        return json.dumps({key: value for key, value in dataclasses.asdict(self._context).items() if value is not None})

    def parse(self, line: str) -> list[Report]:
        readings = self._reader.read(line)
        for reading in readings:
            self._find_step(reading)
        reports = [report for reading in self._visible(readings) for report in self._reports(reading)][-MAX_BATCH:]
        if self._context.last is None:
            self._note_unread(readings)
        if self._warnings:  # First, so that the fold does not warn of the same thing in other words.
            reports.insert(0, Report(warnings=self._warnings))
            self._warnings = {}
        return reports

    def skim(self, lines: list[str]) -> list[Report]:
        """For a log that is too chatty to parse whole: every objective, but not every other metric."""
        if not self._reader.may_hold_objective(lines):
            self._take_last_step(lines)
            return []
        if len(lines) == 1:
            return self.parse(lines[0])
        return self.skim(lines[: len(lines) // 2]) + self.skim(lines[len(lines) // 2 :])

    def finish(self) -> list[Report]:
        """At the end of the log."""
        return list(self._release_held())

    def _take_last_step(self, lines: list[str]) -> None:
        name = self._step_name.lower()
        if self._step_pattern:
            found = (line for line in reversed(lines) if _search(self._step_pattern, plain(line)))
        else:
            found = (line for line in reversed(lines) if name in line.lower())
        if (line := next(found, None)) is not None:
            for reading in self._reader.read(line):
                self._find_step(reading)

    def _find_step(self, reading: Reading) -> None:
        """Settles the step of an objective, and remembers a step for the lines that follow."""
        context = self._context
        if self._step_pattern:
            reading.step = _as_step(found[1]) if (found := _search(self._step_pattern, reading.text)) else None
        is_unwanted = self._lines is not None and not _search(self._lines, reading.text)
        # `step` itself mostly counts batches, so it holds for later lines only as a heading.
        is_heading = not reading.metrics or self._step_name != "step" or self._step_pattern
        if is_unwanted or (reading.separator == " " and context.has_separator):
            reading.objectives.clear()
            reading.metrics = {} if is_unwanted else {k: v for k, v in reading.metrics.items() if k != self._objective}
        if reading.step is not None:
            context.step = reading.step if is_heading else context.step
        elif reading.objectives and context.step is None and self._is_round(reading):
            reading.step = context.round = reading.round
        elif reading.objectives:
            context.counts = context.step is None if context.counts is None else context.counts
            reading.step = None if context.counts else context.step
        elif not context.counts and any(name in reading.metrics for name in self._secondary):
            reading.step = context.step

    def _is_round(self, reading: Reading) -> bool:
        """Rounds grow, and stay within maxSteps. A rank's or a process's number in the same place does not."""
        context = self._context
        if reading.round is None or context.rounds_are_ranks:
            return False
        if "\t" not in reading.text[:20]:
            context.rounds_are_ranks = reading.round == context.round or reading.round > self._max_steps
        return not context.rounds_are_ranks

    def _visible(self, readings: list[Reading]) -> list[Reading]:
        """Of text that a carriage return overwrote, only the last values of each numbered step count."""
        by_step: dict[float | None, Reading] = {}
        for reading in readings:
            if reading.metrics:
                by_step.pop(None, None)
                if (earlier := by_step.get(reading.step)) is None or reading.objectives or not earlier.objectives:
                    by_step[reading.step] = reading
        return list(by_step.values())

    def _reports(self, reading: Reading) -> Iterator[Report]:
        context, step = self._context, reading.step
        if reading.objectives:
            value = reading.objectives[-1]
            if self._final_line and _search(self._final_line, reading.text):
                yield from self._release_held()
                yield Report(None, reading.metrics, is_closing=True)
                return
            if context.held != step:
                yield from self._release_held()
            self._check(reading)
            context.has_separator |= reading.separator != " "
            # Lightning draws a finished bar before validation too, still with the last epoch's value.
            last = context.last
            is_stale = last and last[1] == value and last[0] is not None and step is not None and step > last[0]
            if is_stale and reading.part is Part.FINISHED_BAR:
                context.held = step
                del reading.metrics[self._objective]
            else:
                context.held, context.last = None, (step, value if math.isfinite(value) else 0)
        if reading.metrics:
            yield Report(step, reading.metrics)

    def _release_held(self) -> Iterator[Report]:
        """No newer value came for that step, so the objective really stood still."""
        context = self._context
        if context.held is not None and context.last:
            step, value = context.last = context.held, context.last[1]
            context.held = None
            yield Report(step, {self._objective: value})

    def _check(self, reading: Reading) -> None:
        name, value, last = self._objective, reading.objectives[-1], self._context.last
        if reading.cut:
            self._warn(
                WarningCode.NUMBER_CUT,
                f"metrics.pattern cuts {name} short: it took {reading.cut[0]} from {reading.cut[1]}. "
                r"Match the whole number, as ([-+]?[\d.]+(?:[eE][-+]?\d+)?) does.",
            )
        if other := [each for each in reading.objectives if not same_number(each, value)]:
            self._warn(
                WarningCode.TWICE_ON_A_LINE,
                f"{name} stands twice in {quote(reading.text)}: {show(value)} was taken, and {show(other[0])} ignored. "
                "Put more of its name in objective.metric, such as a word before it, or set metrics.pattern.",
            )
        first = self._first_line = self._first_line or reading
        is_echo = last and reading.step is not None and reading.step == last[0] and same_number(value, last[1])
        if not is_echo and WarningCode.TWO_KINDS_OF_LINE not in self._warned and reading.kind != first.kind:
            taken = "Each was taken as a step" if reading.step is None else "The first in each step was taken"
            self._warn(
                WarningCode.TWO_KINDS_OF_LINE,
                f"{name} is printed in two kinds of line, {quote(first.text)} and {quote(reading.text)}. {taken}. "
                "Set metrics.lines to a pattern that only the right kind matches.",
            )

    def _note_unread(self, readings: list[Reading]) -> None:
        """A dump of the settings may name the objective too, but only a result comes again in the same shape."""
        for reading in readings:
            is_wanted = reading.part is not Part.BAR_TITLE and (not self._lines or _search(self._lines, reading.text))
            if self._objective in reading.text and is_wanted and len(self._unread_shapes) < _MAX_SHAPES:
                self._unread_shapes[shape := re.sub(r"[\d\W]+", " ", reading.text[:200])] += 1
                is_part_of_a_name = any(self._objective in name for name in reading.metrics)
                if self._unread_shapes[shape] == _UNREAD_LINES_TO_WARN and not is_part_of_a_name:
                    self._warn(WarningCode.NO_OBJECTIVE_YET, unread_line(self._objective, reading.text))

    def _warn(self, code: WarningCode, message: str) -> None:
        if code not in self._warned:
            self._warned.add(code)
            self._warnings[code] = message


def _search(regex: "re2._Regexp", text: str) -> "re2._Match | None":
    return regex.search(text[-MAX_PATTERN_LINE_LENGTH:].encode(errors="replace"))


def _as_step(text: bytes | None) -> float | None:
    try:
        step = float((text or b"").replace(b",", b""))
    except ValueError:
        return None
    return whole(step) if 0 <= step <= MAX_STEP else None
