"""Reads reports out of the lines that an unchanged training script prints.

Each line is read by itself, so a log can be taken up again at any line.
"""

import re
from collections.abc import Iterator

import re2

from rungwise.api.errors import SpecError
from rungwise.api.report import MAX_BATCH, MAX_METRICS, MAX_NAME_LENGTH, MAX_STEP, Report
from rungwise.api.spec import TuningSpec

MAX_LINE_LENGTH = 32 * 1024
MAX_PATTERN_LINE_LENGTH = 4096
MAX_PATTERN_SIZE = 1000
# One RE2 search costs at worst the text's length times the pattern's size, and a line may need many searches.
_PATTERN_BUDGET = MAX_PATTERN_LINE_LENGTH * MAX_PATTERN_SIZE
_MIN_SEARCH_COST = _PATTERN_BUDGET // 1024
_MAX_NESTING = 8

# The built-in expressions are linear: every repetition is bounded, or possessive and tried once for each run.
_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,32}+[@-~]")
_TQDM_BAR = re.compile(
    r"(?<!\d)\d{1,3}%\|[^|]{0,400}+\| *+(?P<done>[\d.]++\w?)/(?P<total>[\d.]++\w?) \[[^\]]{0,2000}+\]?"
)
_KERAS_BAR = re.compile(r" *+(?P<done>\d++)/(?:(?P<total>\d++) (?:━|\[[=>.])|Unknown)")

_NUMBER = r"[-+]?(?:(?:\d{1,3}(?:,\d{3})++|\d++)(?:\.\d*+)?|\.\d++)(?:[eE][-+]?\d++)?|[-+]?(?i:nan|infinity|inf)"
_WRAPPER = r"(?:(?:tf\.Tensor|tensor|[aA]rray|(?:np|numpy)\.(?:float|int)\d\d)\(\[?)?"
# What follows tells a number from the start of a time, date, version, fraction or word.
_VALUE = rf"{_WRAPPER}(?>({_NUMBER}))(?!\w|[.,:/-]\d|(?<=\.)\d)"
_NAME_CHARACTER = r"[\w./@-]"
_CUT_WORD = re.compile(rf"\A{_NAME_CHARACTER}++")
_PLAIN_NUMBER = re.compile(_NUMBER)
_LOG_LEVELS = frozenset({"DEBUG", "INFO", "WARN", "WARNING", "ERROR", "CRITICAL"})

Pairs = Iterator[tuple[str, str]]


def log_parser(spec: TuningSpec) -> "LogParser":
    try:
        return LogParser(objective=spec.objective.metric, pattern=spec.metrics.pattern, step_name=spec.metrics.step)
    except ValueError as error:
        raise SpecError("spec.metrics.pattern", str(error)) from None


class LogParser:
    def __init__(self, *, objective: str, pattern: str | None, step_name: str) -> None:
        """Raises ValueError if `pattern` is unusable."""
        self._objective = objective
        self._step_name = step_name
        self._reader = _PatternReader(pattern, objective, step_name) if pattern else _CommonReader(objective, step_name)

    def parse(self, line: str) -> list[Report]:
        """Of text that a carriage return overwrote, only the last values of each numbered step count."""
        by_step: dict[float | None, Report] = {}
        for pairs in self._reader.read(_segments(line, self._reader.max_length)):
            report = self._report(pairs)
            if report is not None:
                by_step.pop(None, None)
                earlier = by_step.get(report.step)
                if earlier is None or self._objective in report.metrics or self._objective not in earlier.metrics:
                    by_step[report.step] = report
        return list(by_step.values())[-MAX_BATCH:]

    def _report(self, pairs: Pairs) -> Report | None:
        report = Report()
        for name, text in pairs:
            value = float(text.replace(",", ""))
            if name != self._objective and name.lower() == self._step_name.lower():
                if not 0 <= value <= MAX_STEP:
                    return None
                if report.step is None:
                    report.step = int(value) if value.is_integer() else value
            elif name == self._objective or (_is_name(name) and len(report.metrics) < MAX_METRICS - 1):
                report.metrics[name] = value
        return report if report.metrics else None


def _is_name(name: str) -> bool:
    return 0 < len(name) <= MAX_NAME_LENGTH and name.isprintable() and name not in _LOG_LEVELS


def _segments(line: str, max_length: int) -> Iterator[str]:
    """The pieces between carriage returns, without colours and without the running values of unfinished bars."""
    if len(line) > max_length:
        line = _CUT_WORD.sub("", line[-max_length:])  # its remains could pass for another name
    for segment in _COLOUR.sub("", line).replace("\b", "").rstrip("\n").split("\r"):
        if (bar := _KERAS_BAR.match(segment)) and bar["done"] != bar["total"]:
            continue
        # The bar goes to stderr with no newline, so what the script prints next lands right behind it.
        if "%|" in segment and (bar := _TQDM_BAR.search(segment)):
            if bar["done"] == bar["total"] and not segment[bar.end() :].strip():
                yield segment
            else:
                yield segment[bar.end() :]
        elif segment:
            yield segment


class _CommonReader:
    """`name=value`, `name: value`, JSON and printed dicts. Nested keys are joined with dots."""

    max_length = MAX_LINE_LENGTH

    def __init__(self, objective: str, step_name: str) -> None:
        self._step_name = step_name
        start = rf"(?<!{_NAME_CHARACTER})"
        self._tokens = re.compile(
            rf"""["']([^"']{{1,{MAX_NAME_LENGTH}}}+)["'] ?: *+(?:(\{{)|["']?{_VALUE})"""
            # `Epoch 3/10` and `Epoch [3/10]`: only the step needs no separator.
            rf"|{start}(?i:{re.escape(step_name)})(?: *+[=:] *+| ++|(?=\[))[\[#]? *+(?>({_NUMBER}))(?!\w|[.:-]\d)"
            # Only the objective may hold spaces or do without one after its colon: `train.py:42` is no metric.
            rf"|{start}(?:({re.escape(objective)}) *+[=:]|-{{0,2}}+([^\W\d]{_NAME_CHARACTER}*+) *+(?:=|:\s))"
            rf"\s*+{_VALUE}"
            r"|([{}])"
        )

    def read(self, segments: Iterator[str]) -> Iterator[Pairs]:
        return map(self._pairs, segments)

    def _pairs(self, segment: str) -> Pairs:
        parents: list[str] = []
        for match in self._tokens.finditer(segment):
            key, opens, key_value, step, objective, name, value, brace = match.groups()
            if opens or brace == "{":
                parents.append("" if brace or key == "metrics" else f"{key}.")
            elif brace:
                del parents[-1:]
            elif key:
                if len(parents) <= _MAX_NESTING:
                    yield "".join(parents) + key, key_value
            elif step:
                yield self._step_name, step
            else:
                yield objective or name, value


class _PatternReader:
    """The user's expression: one named group for each metric, or a name group and a value group."""

    max_length = MAX_PATTERN_LINE_LENGTH

    def __init__(self, pattern: str, objective: str, step_name: str) -> None:
        self._regex = _compile(pattern)
        self._size: int = self._regex.programsize
        named: dict[str, int] = {name.decode(): group for name, group in self._regex.groupindex.items()}
        self._pair: tuple[int, int] | None = None
        if "name" in named and "value" in named:
            self._pair = named.pop("name"), named.pop("value")
        elif not named and self._regex.groups >= 2:
            self._pair = 1, 2
        elif not named and self._regex.groups == 1:
            named[objective] = 1
        elif objective not in named and "value" in named:  # for an objective such as val/loss, no valid group name
            named[objective] = named.pop("value")
        elif objective not in named:
            raise ValueError(
                f"the pattern captures nothing for the objective {objective!r}: give it a group (?P<value>...) or one "
                "named after the objective, or two unnamed groups for a metric's name and its value"
            )
        self._named = {step_name if name == "step" else name: group for name, group in named.items()}

    def read(self, segments: Iterator[str]) -> Iterator[Pairs]:
        budget = _PATTERN_BUDGET
        found: list[list[tuple[str, str]]] = []
        for segment in reversed(list(segments)):  # if the budget runs out, it is the overwritten text that goes unread
            text = segment.encode(errors="replace")
            pairs: list[tuple[str, str]] = []
            position = 0
            while position < len(text) and budget > 0:
                budget -= max(_MIN_SEARCH_COST, (len(text) - position) * self._size)
                match = self._regex.search(text, position)
                if match is None:
                    break
                pairs += self._pairs(
                    ["", *((group or b"").decode(errors="replace").strip() for group in match.groups())]
                )
                position = max(match.end(), position + 1)
            found.append(pairs)
        return map(iter, reversed(found))

    def _pairs(self, groups: list[str]) -> Pairs:
        pairs = [(name, groups[group]) for name, group in self._named.items()]
        if self._pair:
            pairs.append((groups[self._pair[0]], groups[self._pair[1]]))
        for name, text in pairs:
            if number := _PLAIN_NUMBER.fullmatch(text.rstrip(",;.%")):
                yield name, number[0]


def _compile(pattern: str) -> "re2._Regexp":
    options = re2.Options()
    options.log_errors = False
    options.max_mem = 1 << 20
    try:
        regex = re2.compile(pattern.encode(errors="replace"), options)
    except re2.error as error:
        detail = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error.args[0]
        raise ValueError(f"not a valid RE2 pattern (no look-around or back-references): {detail}") from None
    if regex.programsize > MAX_PATTERN_SIZE:
        raise ValueError(
            f"the pattern compiles to {regex.programsize} instructions and the limit is {MAX_PATTERN_SIZE}: "
            "write + or * in place of long counted repetitions"
        )
    return regex
