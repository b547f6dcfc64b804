"""Finds the step and the metrics in one line of a log, by itself."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

import re2

from rungwise.api.errors import SpecError
from rungwise.api.report import MAX_METRICS, MAX_NAME_LENGTH, MAX_STEP
from rungwise.logs.units import UNIT

MAX_LINE_LENGTH = 32 * 1024
MAX_PATTERN_LINE_LENGTH = 4096
MAX_PATTERN_SIZE = 1000
# One RE2 search costs at worst the text's length times the pattern's size, and a line may need many searches.
_PATTERN_BUDGET = MAX_PATTERN_LINE_LENGTH * MAX_PATTERN_SIZE
_MIN_SEARCH_COST = _PATTERN_BUDGET // 1024
_MAX_NESTING = 8
_QUOTE_LENGTH = 100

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
# XGBoost's and LightGBM's `[12]`, and CatBoost's `12:` before a tab.
_ROUND = re.compile(r"\[ {0,8}+(\d{1,15})\]\s|(\d{1,15}):\t")
_REST_OF_NUMBER = re.compile(rb"(?:\d|\.\d|[eE][-+]?\d)[\d.eE+-]{0,30}")
_START_OF_NUMBER = re.compile(rb"(?:(?<![\w)\]-])-)?(?:\d{1,30}\.?|(?<![\w.])\.)?\Z")
# Only to tell the kinds of line apart, never to choose one.
_PHASE = re.compile(r"\b(?i:train(?:ing)?|val(?:id|idation)?|eval(?:uation)?|test(?:ing)?|dev|best|final)(?![\w/.])")
_PREFIX = re.compile(rf"({_PHASE.pattern}) \Z")
_MAY_BE_DECIMAL = re.compile(r"[-+]?\d{1,3},\d{3}")
_POINT = re.compile(r"\d\.\d")


class Part(Enum):
    TEXT = auto()
    FINISHED_BAR = auto()
    BAR_TITLE = auto()
    """Of a bar that is still running, whose values do not count."""


@dataclass(slots=True)
class Reading:
    """What one piece of a line holds. Carriage returns and progress bars divide a line into pieces."""

    text: str
    part: Part = Part.TEXT
    step: float | None = None
    round: int | None = None
    """A number in front of the line, which is a round's in some logs and a rank's in others."""
    metrics: dict[str, float] = field(default_factory=dict)
    objectives: list[float] = field(default_factory=list)
    """Every value of the objective, of which `metrics` has the last."""
    separator: str = ""
    """What stands between the objective's name and its value: `=`, `:` or a space."""
    before_objective: str = ""
    prefixes: list[str] = field(default_factory=list)
    """For each of `objectives`, this has the word that makes a longer name of it, as in `train loss`, or nothing."""
    units: dict[str, str] = field(default_factory=dict)
    comma: str | None = None
    """This is a value that counts and may have a decimal comma, such as 1,234."""
    is_valid: bool = True

    @property
    def kind(self) -> list[str]:
        """The same for the lines that one print statement writes."""
        phases = sorted(set(map(str.lower, _PHASE.findall(self.before_objective))))
        return [" ".join(phases) + self.separator, next(iter(self.metrics), "")]


class LineReader:
    max_length = MAX_LINE_LENGTH

    def __init__(self, objective: str, step_name: str, secondary: Sequence[str]) -> None:
        self._objective, self._step_name = objective, step_name
        self._wanted = sorted([objective, *secondary], key=len, reverse=True)
        self._leaves = [name.rpartition(".")[2] for name in self._wanted]

    def read(self, line: str) -> list[Reading]:
        readings = [Reading(text, part) for text, part in _pieces(line, self.max_length)]
        self._fill(readings)
        for reading in readings:
            if found := _ROUND.match(reading.text):
                reading.round = int(found[1] or found[2])
        return [reading for reading in readings if reading.is_valid]

    def may_hold_objective(self, lines: list[str]) -> bool:
        """Or a secondary metric. Nested keys are joined with dots, so only the last part must be there."""
        text = "\n".join(lines)
        return any(leaf in text for leaf in self._leaves)

    def _fill(self, readings: list[Reading]) -> None:
        raise NotImplementedError

    def _add(self, reading: Reading, name: str, text: str, behind: str = "") -> bool:
        """Returns True if it is the objective. `behind` is the text that follows the number."""
        value = float(text.replace(",", ""))
        if name in self._wanted:
            if unit := UNIT.match(behind):
                reading.units[name] = unit[1]
            if _MAY_BE_DECIMAL.fullmatch(text) and (text.lstrip("+-")[0] == "0" or not _POINT.search(reading.text)):
                reading.comma = text
        if name != self._objective and name.lower() == self._step_name.lower():
            if not 0 <= value <= MAX_STEP:
                reading.is_valid = False
            elif reading.step is None:
                reading.step = int(value) if value.is_integer() else value
        elif reading.part is Part.BAR_TITLE:
            pass
        elif name == self._objective:
            reading.metrics[name] = value
            reading.objectives.append(value)
            reading.prefixes.append("")
            return True
        elif _is_name(name) and len(reading.metrics) < MAX_METRICS - 1:
            reading.metrics[name] = value
        return False


class CommonReader(LineReader):
    """`name=value`, `name: value`, JSON and printed dicts. Nested keys are joined with dots."""

    def __init__(self, objective: str, step_name: str, secondary: Sequence[str]) -> None:
        super().__init__(objective, step_name, secondary)
        start = rf"(?<!{_NAME_CHARACTER})"
        self._named = re.compile("|".join(rf"{leaf}(?<![\w/@-]{leaf})" for leaf in map(re.escape, self._leaves)))
        self._tokens = re.compile(
            rf"""["']([^"']{{1,{MAX_NAME_LENGTH}}}+)["'] ?: *+(?:(\{{)|["']?{_VALUE})"""
            rf"|{_step_expression(step_name)}"
            # Only the objective and secondary metrics may hold spaces, do without one after the colon, or have nothing
            # but a space before their value: `train.py:42` and `took 3` are no metrics.
            rf"|{start}(?:({'|'.join(map(re.escape, self._wanted))})(?: *+([=:])|[ \t])"
            rf"|-{{0,2}}+([^\W\d]{_NAME_CHARACTER}*+) *+(?:=|:\s))\s*+{_VALUE}"
            r"|([{}])"
        )

    def may_hold_objective(self, lines: list[str]) -> bool:
        """`loss` is not in `train_loss`."""
        return super().may_hold_objective(lines) and bool(self._named.search(plain("\n".join(lines))))

    def _fill(self, readings: list[Reading]) -> None:
        for reading in readings:
            parents: list[str] = []
            for match in self._tokens.finditer(reading.text):
                key, opens, key_value, step, objective, separator, name, value, brace = match.groups()
                if opens or brace == "{":
                    parents.append("" if brace or key == "metrics" else f"{key}.")
                elif brace:
                    del parents[-1:]
                elif step:
                    self._add(reading, self._step_name, step)
                elif key:
                    if len(parents) <= _MAX_NESTING and self._add(reading, "".join(parents) + key, key_value):
                        reading.separator, reading.before_objective = ":", reading.text[: match.start()]
                elif (separator or objective != self._objective or reading.separator in ("", " ")) and self._add(
                    reading, objective or name, value, reading.text[match.end() : match.end() + 16]
                ):
                    reading.separator, reading.before_objective = separator or " ", reading.text[: match.start()]
                    if prefix := _PREFIX.search(reading.before_objective, max(0, match.start() - 16)):
                        reading.prefixes[-1] = prefix[1]


class PatternReader(LineReader):
    """The user's expression: one named group for each metric, or a name group and a value group."""

    max_length = MAX_PATTERN_LINE_LENGTH

    def __init__(self, objective: str, step_name: str, secondary: Sequence[str], pattern: str) -> None:
        super().__init__(objective, step_name, secondary)
        self._regex = compile_pattern(pattern, "pattern")
        self._in_any_line = compile_pattern(f"(?m){pattern}", "pattern")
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
            raise SpecError(
                "spec.metrics.pattern",
                f"the pattern captures nothing for the objective {objective!r}: give it a group (?P<value>...) or one "
                "named after the objective, or two unnamed groups for a metric's name and its value",
            )
        self._named = {step_name if name == "step" else name: group for name, group in named.items()}
        self._step = None if step_name in self._named else re.compile(_step_expression(step_name, quoted=True))

    def may_hold_objective(self, lines: list[str]) -> bool:
        if self._objective not in self._named:
            return super().may_hold_objective(lines)
        text = plain("\n".join(line[-self.max_length :] for line in lines)).replace("\r", "\n")
        return "%|" in text or bool(self._in_any_line.search(text.encode(errors="replace")))

    def _fill(self, readings: list[Reading]) -> None:
        budget = _PATTERN_BUDGET
        for reading in reversed(readings):  # if the budget runs out, it is the overwritten text that goes unread
            text, position = reading.text.encode(errors="replace"), 0
            while position < len(text) and budget > 0:
                budget -= max(_MIN_SEARCH_COST, (len(text) - position) * self._size)
                if (match := self._regex.search(text, position)) is None:
                    break
                groups = dict(self._named)
                if self._pair:
                    groups[(match.group(self._pair[0]) or b"").decode(errors="replace").strip()] = self._pair[1]
                for name, group in groups.items():
                    self._add_group(reading, name, text, *match.span(group))
                position = max(match.end(), position + 1)
            if reading.step is None and self._step and (found := self._step.search(reading.text)):
                self._add(reading, self._step_name, found[1])

    def _add_group(self, reading: Reading, name: str, text: bytes, start: int, end: int) -> None:
        """A group that holds a part of the objective's number, such as 7.5 of 7.5e-05, stands for all of it."""
        taken, behind = text[start:end].decode(errors="replace"), text[end : end + 16].decode(errors="replace")
        if not (number := _PLAIN_NUMBER.fullmatch(taken.strip().rstrip(",;.%"))):
            return
        before, after = _START_OF_NUMBER.search(text[max(0, start - 32) : start]), _REST_OF_NUMBER.match(text, end)
        whole = (before[0].decode() if before else "") + taken + (after[0].decode().rstrip(".") if after else "")
        if self._add(
            reading, name, whole if name in self._wanted and _PLAIN_NUMBER.fullmatch(whole) else number[0], behind
        ):
            reading.before_objective = text[:start].decode(errors="replace")


def _step_expression(name: str, quoted: bool = False) -> str:
    """In `Epoch 3/10` and `Epoch [3/10]`, the step needs no separator."""
    start = rf"(?<!{_NAME_CHARACTER})(?i:{re.escape(name)})" + "[\"']?" * quoted
    return rf"{start}(?: *+[=:] *+| ++|(?=\[))[\[#]? *+(?>({_NUMBER}))(?!\w|[.:-]\d)"


def compile_pattern(pattern: str, field_name: str) -> "re2._Regexp":
    path, options = f"spec.metrics.{field_name}", re2.Options()
    options.log_errors = False
    options.max_mem = 1 << 20
    try:
        regex = re2.compile(pattern.encode(errors="replace"), options)
    except re2.error as error:
        detail = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error.args[0]
        raise SpecError(path, f"not a valid RE2 pattern (no look-around or back-references): {detail}") from None
    if regex.programsize > MAX_PATTERN_SIZE:
        raise SpecError(
            path,
            f"the pattern compiles to {regex.programsize} instructions and the limit is {MAX_PATTERN_SIZE}: "
            "write + or * in place of long counted repetitions",
        )
    return regex


def plain(text: str) -> str:
    return _COLOUR.sub("", text).replace("\b", "")


def _is_name(name: str) -> bool:
    return 0 < len(name) <= MAX_NAME_LENGTH and name.isprintable() and name not in _LOG_LEVELS


def _pieces(line: str, max_length: int) -> Iterator[tuple[str, Part]]:
    """The pieces between carriage returns, without colours and without the running values of unfinished bars."""
    if len(line) > max_length:
        line = _CUT_WORD.sub("", line[-max_length:])  # its remains could pass for another name
    title = ""
    for piece in plain(line).rstrip("\n").split("\r"):
        if (bar := _KERAS_BAR.match(piece)) and bar["done"] != bar["total"]:
            continue
        if "%|" in piece and (bar := _TQDM_BAR.search(piece)):
            # The bar goes to stderr with no newline, so what the script prints next lands right behind it.
            behind = piece[bar.end() :]
            if bar["done"] == bar["total"] and not behind.strip():
                yield piece, Part.FINISHED_BAR
                continue
            if title != (title := piece[: bar.start()].strip()):
                yield title, Part.BAR_TITLE
            piece = behind
        if piece:
            yield piece, Part.TEXT


def quote(line: str, around: str = "") -> str:
    """A line of a log for a message, or the part of it that holds `around`."""
    line = " ".join("".join(each if each.isprintable() else " " for each in line[-4096:]).split())
    start = max(0, min(line.lower().find(around.lower()) - _QUOTE_LENGTH // 2, len(line) - _QUOTE_LENGTH))
    end = start + _QUOTE_LENGTH
    return f"`{'...' * (start > 0)}{line[start:end]}{'...' * (end < len(line))}`"


def unread_line(metric: str, line: str) -> str:
    return (
        f"{metric} is in the log, but no value could be read from {quote(line, metric)}. Set metrics.pattern, and "
        "try it with `rungwise validate FILE --log LOG`."
    )
