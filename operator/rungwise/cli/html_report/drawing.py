"""Elements, scales and axes. The page is built as a tree and never from strings, so no name can become markup."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element, SubElement

from rungwise.api.trial import Trial
from rungwise.views import text

_HUGE = 1e300  # Differences of larger numbers overflow.

Ticks = list[tuple[float, str]]


def add(parent: Element, tag: str, content: str | None = None, **attributes: str | float) -> Element:
    """`class_` becomes class, and `text_anchor` text-anchor."""
    named = {
        name.rstrip("_").replace("_", "-"): value if isinstance(value, str) else f"{value:.1f}"
        for name, value in attributes.items()
    }
    child = SubElement(parent, tag, named)
    child.text = content and text.plain(content)
    return child


def canvas(parent: Element, label: str, width: int, height: int) -> Element:
    return add(parent, "svg", viewBox=f"0 0 {width} {height}", role="img", aria_label=label)


def mark(parent: Element, tag: str, trial: Trial, hint: str, kind: str = "", **attributes: str | float) -> Element:
    """A shape that stands for a trial. It lights up together with that trial's other shapes."""
    shape = add(parent, tag, None, class_=f"{trial.status.phase} {kind}", data_trial=str(trial.index), **attributes)
    add(shape, "title", hint)
    return shape


def path_through(points: Iterable[tuple[float, float]]) -> str:
    """One point alone gives a dot."""
    return "M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in points) + "h0"


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    start: float
    end: float
    log: bool = False

    @classmethod
    def over(cls, values: Sequence[float], start: float, end: float, log: bool = False) -> "Scale":
        low, high = max(-_HUGE, min(_HUGE, *values)), min(_HUGE, max(-_HUGE, *values))
        if high - low <= max(abs(low) * 1e-9, 1e-300):
            margin = abs(low) / 10 if abs(low) > 1e-290 else 1
            low, high = low - margin, high + margin
        return cls(low, high, start, end, log and low > 0)

    def __call__(self, value: float) -> float:
        """What lies beyond the ends is drawn at them."""
        value, low, high = min(self.high, max(self.low, value)), self.low, self.high
        if self.log:
            value, low, high = math.log(value), math.log(low), math.log(high)
        return self.start + (value - low) / (high - low) * (self.end - self.start)

    def ticks(self, whole_numbers: bool = False) -> Ticks:
        if self.log and self.high / self.low >= 20:
            powers = range(math.ceil(math.log10(self.low) - 1e-9), math.floor(math.log10(self.high) + 1e-9) + 1)
            return [(10.0**power, f"{10.0**power:g}") for power in powers[:: 1 + len(powers) // 7]]
        rough = (self.high - self.low) / 7
        unit = 10.0 ** math.floor(math.log10(rough))
        step = max(whole_numbers, next(unit * factor for factor in (1, 2, 5, 10, 20) if unit * factor >= rough))
        return [(value, f"{value:.6g}") for value in self._multiples(step)]

    def time_ticks(self) -> Ticks:
        rough = (self.high - self.low) / 7
        steps = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200)
        step = next((step for step in steps if step >= rough), math.ceil(rough / 86400) * 86400)
        return [(value, text.duration(value)) for value in self._multiples(step)]

    def _multiples(self, step: float) -> list[float]:
        first, last = math.ceil(self.low / step - 1e-9), math.floor(self.high / step + 1e-9)
        return [step * times for times in range(first, last + 1)]


def axes(svg: Element, x: Scale, x_ticks: Ticks, x_label: str, y: Callable[[float], float], y_ticks: Ticks) -> None:
    bottom = float(svg.attrib["viewBox"].split()[3]) - 36
    for value, label in y_ticks:
        add(svg, "line", x1=x.start, x2=x.end, y1=y(value), y2=y(value), class_="grid")
        add(svg, "text", label, x=x.start - 8, y=y(value) + 4, text_anchor="end")
    add(svg, "line", x1=x.start, x2=x.end, y1=bottom, y2=bottom, class_="axis")
    for value, label in x_ticks:
        add(svg, "text", label, x=x(value), y=bottom + 16, text_anchor="middle")
    add(svg, "text", x_label, x=(x.start + x.end) / 2, y=bottom + 33, text_anchor="middle")
