"""Reads reports out of the lines that an unchanged training script prints, and flags what is ambiguous."""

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
from rungwise.logs.units import check_units, convert

_DECIMAL_COMMA = re.compile(r"(?<=\d),(?=\d)")
_COUNTER = re.compile(r"\[ *(\d{1,9})/ *(\d{1,9})\]")
_TWO_VALUES = r"[:= ]+[-+\d.e]+ *\( *([-+\d.e]+)\)"
_UNREAD_LINES_TO_WARN = 3
_MAX_SHAPES = 100
_MAX_UNITS = 8
_BOTH = ("first", "second")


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
    has_exact_name: bool | None = None
    longer_name: str | None = None
    """This is a name such as `train loss` that was left out, while the objective itself has yet to come."""
    first_kind: list[str] | None = None
    first_line: str | None = None
    extremes: list[float] | None = None
    """These are the lowest and the highest objective, which a script may print again as its best."""
    units: list[list[str]] | None = None
    """Each pair is a metric and a unit that it came in."""
    last: tuple[float | None, float] | None = None
    """The step and value of the latest objective."""
    batch: str | None = None
    """This is the latest counter, such as 50/77, in a line that has a mean in brackets behind the objective."""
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
        self._decimal_mark, self._units = metrics.decimal_mark, metrics.units
        check_units(spec)
        self._unread_shapes: Counter[str] = Counter()
        self._warnings: dict[str, str] = {}
        self._warned: set[WarningCode] = set()

    @property
    def context(self) -> str:
        return json.dumps({key: value for key, value in dataclasses.asdict(self._context).items() if value is not None})

    def parse(self, line: str) -> list[Report]:
        readings = self._reader.read(_DECIMAL_COMMA.sub(".", line) if self._decimal_mark == "comma" else line)
        for reading in readings:
            self._choose_objective(reading)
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
        context = self._context
        if context.last is None and context.longer_name:
            message = f"The log has no {self._objective}, only {self._names([context.longer_name])}."
            return [Report(warnings={WarningCode.LONGER_NAME: message})]
        return list(self._release_held())

    def _choose_objective(self, reading: Reading) -> None:
        """Leaves out what only looks like the objective: a longer name that ends in it, or an echo."""
        context, name = self._context, self._objective
        if not reading.objectives or (self._lines and not _search(self._lines, reading.text)):
            return
        pairs = list(zip(reading.prefixes, reading.objectives, strict=True))
        is_chosen = self._lines or (self._final_line and _search(self._final_line, reading.text))
        if exact := [pair for pair in pairs if not pair[0]]:
            pairs, context.has_exact_name = exact, context.has_exact_name or (reading.separator != " " or None)
        elif context.has_exact_name and not is_chosen:
            pairs = []
        elif not is_chosen and all(prefix.lower().startswith("train") for prefix, _ in pairs):
            context.longer_name, pairs = f"{pairs[0][0]} {name}", []
        elif not is_chosen and context.longer_name and len(pairs) == 1:
            both = self._names([context.longer_name, f"{pairs[0][0]} {name}"])
            self._warn(WarningCode.LONGER_NAME, f"The log has no {name}, but {both}.")
        if pairs and not is_chosen and self._is_aside(reading, pairs[-1][1]):
            pairs = []
        reading.prefixes, reading.objectives = [prefix for prefix, _ in pairs], [value for _, value in pairs]
        if pairs:
            reading.metrics[name] = pairs[-1][1]
        else:
            del reading.metrics[name]

    def _is_aside(self, reading: Reading, value: float) -> bool:
        """True for a line of another kind that repeats a known value, or is prose with a count in it."""
        context = self._context
        if context.last is None or reading.kind == context.first_kind or not math.isfinite(value):
            return False
        if reading.separator == " " and context.has_separator and value.is_integer():
            return True
        is_later = reading.step is not None and reading.step > (context.last[0] or 0)
        digits = max(2, len(f"{value:.12f}".rstrip("0").partition(".")[2]))
        return not is_later and any(
            round(each, digits) == value for each in (context.last[1], *(context.extremes or ()))
        )

    def _names(self, names: list[str]) -> str:
        quoted = [json.dumps(name) for name in names]
        return f"{' and '.join(quoted)}. Set objective.metric to {' or '.join(quoted)}"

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
        if is_unwanted:
            reading.objectives, reading.metrics = [], {}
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
        self._settle_numbers(reading)
        if reading.objectives:
            value = reading.metrics[self._objective]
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
                known = [context.last[1], *(context.extremes or ())]
                context.extremes = [min(known), max(known)]
        if reading.metrics:
            yield Report(step, reading.metrics)

    def _release_held(self) -> Iterator[Report]:
        """No newer value came for that step, so the objective really stood still."""
        context = self._context
        if context.held is not None and context.last:
            step, value = context.last = context.held, context.last[1]
            context.held = None
            yield Report(step, {self._objective: value})

    def _settle_numbers(self, reading: Reading) -> None:
        context = self._context
        for name in reading.units.keys() & reading.metrics.keys():
            if wanted := self._units.get(name):
                reading.metrics[name] = convert(reading.metrics[name], reading.units[name], wanted)
            elif (pair := [name, reading.units[name]]) not in (context.units or ()):
                context.units = [*(context.units or ()), pair][:_MAX_UNITS]
        if reading.comma and not self._decimal_mark:
            self._warn(
                WarningCode.DECIMAL_MARK,
                f"In {quote(reading.text, reading.comma)}, set metrics.decimalMark to comma if {reading.comma} is "
                f"{reading.comma.replace(',', '.')}, or to point if it is {int(reading.comma.replace(',', ''))}.",
            )

    def _check(self, reading: Reading) -> None:
        name, value, context = self._objective, reading.objectives[-1], self._context
        if other := [each for each in reading.objectives if not same_number(each, value)]:
            found = f"{name} stands twice in {quote(reading.text)}, as {show(other[0])} and as {show(value)}"
            names = list(dict.fromkeys(f"{prefix} {name}" for prefix in reading.prefixes if prefix))
            remedy = f": {self._names(names)}" if names[1:] else ". Set metrics.pattern to capture the right one"
            self._warn(WarningCode.TWICE_ON_A_LINE, f"{found}{remedy}.")
        self._check_running_mean(reading)
        if context.first_kind is None or context.first_line is None:
            context.first_kind, context.first_line = reading.kind, quote(reading.text)
        # A line with a step of its own may gain a metric in front, and still be of the same kind.
        is_later = reading.step is not None and context.last is not None and reading.step != context.last[0]
        compared = 1 if is_later else 2
        if reading.kind[:compared] != context.first_kind[:compared]:
            lines = context.first_line, quote(reading.text)
            patterns = [_telling_apart(name, *pair) for pair in (lines, lines[::-1])]
            choices = [
                f"to {json.dumps(each)} for the {which}" for each, which in zip(patterns, _BOTH, strict=True) if each
            ]
            self._warn(
                WarningCode.TWO_KINDS_OF_LINE,
                f"{name} is printed in two kinds of line, {lines[0]} and {lines[1]}. Set metrics.lines "
                f"{', or '.join(choices) or 'to a pattern that only the right kind matches'}.",
            )

    def _check_running_mean(self, reading: Reading) -> None:
        """`[50/77] acc: 71.8 (70.4)` shows one batch and the mean so far, if that counter starts again."""
        context, name = self._context, re.sub(r"([^\w @/-])", r"\\\1", self._objective)
        counter = _COUNTER.search(reading.before_objective)
        behind = reading.text[len(reading.before_objective) :]
        if isinstance(self._reader, PatternReader) or not counter or not re.match(name + _TWO_VALUES, behind):
            return
        (done, _, total), context.batch = (context.batch or "0/").partition("/"), f"{counter[1]}/{counter[2]}"
        if total == counter[2] and int(counter[1]) < int(done):
            pattern = rf"\b{done}/ *{total}\].*{name}{_TWO_VALUES}"
            self._warn(
                WarningCode.TWICE_ON_A_LINE,
                f"{self._objective} is printed for single batches, with their mean in brackets. For the mean at the "
                f"end of each pass, set metrics.pattern to {json.dumps(pattern)}.",
            )

    def _note_unread(self, readings: list[Reading]) -> None:
        """A dump of the settings may name the objective too, but only a result comes again in the same shape."""
        for reading in readings:
            is_wanted = reading.part is not Part.BAR_TITLE and (not self._lines or _search(self._lines, reading.text))
            is_wanted = is_wanted and not self._context.longer_name
            if self._objective in reading.text and is_wanted and len(self._unread_shapes) < _MAX_SHAPES:
                self._unread_shapes[shape := re.sub(r"[\d\W]+", " ", reading.text[:200])] += 1
                is_part_of_a_name = any(self._objective in name for name in reading.metrics)
                if self._unread_shapes[shape] == _UNREAD_LINES_TO_WARN and not is_part_of_a_name:
                    self._warn(WarningCode.NO_OBJECTIVE_YET, unread_line(self._objective, reading.text))

    def _warn(self, code: WarningCode, message: str) -> None:
        if code not in self._warned:
            self._warned.add(code)
            self._warnings[code] = message


def _telling_apart(name: str, line: str, other: str) -> str | None:
    """Returns a pattern that is found in one quoted line and not in the other."""
    words = [*re.findall(r"[A-Za-z][A-Za-z_]+", line), *(name + each for each in ("=", ":", " "))]
    found = next((word for word in words if word in line and word not in other), None)
    return found and re.sub(r"([^\w =:@/-])", r"\\\1", found)


def _search(regex: "re2._Regexp", text: str) -> "re2._Match | None":
    return regex.search(text[-MAX_PATTERN_LINE_LENGTH:].encode(errors="replace"))


def _as_step(text: bytes | None) -> float | None:
    try:
        step = float((text or b"").replace(b",", b""))
    except ValueError:
        return None
    return whole(step) if 0 <= step <= MAX_STEP else None
