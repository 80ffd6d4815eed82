"""The geometry of a chart. The template draws it as SVG, and escapes its text."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any

TICKS = 5

Point = tuple[float, float]


@dataclasses.dataclass(frozen=True)
class Series:
    points: Sequence[Point]
    style: str  # A class of the style sheet.
    title: str = ""  # Shown on hover.
    marks: Sequence[Point] = ()


@dataclasses.dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]

    def share(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)


@dataclasses.dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    legend: Sequence[tuple[str, str]] = ()  # Style and meaning.
    rules: Sequence[float] = ()  # Positions on x of vertical lines.

    width, height = 440, 250
    left, right, top, bottom = 62, 424, 10, 208  # The plot's edges.

    def across(self, value: float) -> float:
        return round(self.left + self.x.share(value) * (self.right - self.left), 1)

    def down(self, value: float) -> float:
        return round(self.bottom - self.y.share(value) * (self.bottom - self.top), 1)

    def has_line(self, style: str) -> bool:
        return any(one.style == style and len(one.points) > 1 for one in self.series)

    def path(self, series: Series) -> str:
        return " ".join(f"{self.across(x)},{self.down(y)}" for x, y in series.points)


def finite(points: Iterable[tuple[Any, Any]]) -> list[Point]:
    """Drop the points of a metric that was undefined at some step."""
    return [(x, y) for x, y in points if None not in (x, y) and math.isfinite(x + y)]


def thin(points: Sequence[Point], most: int) -> Sequence[Point]:
    """Evenly spaced points, the last included, so that the page stays small."""
    stride = max(math.ceil(len(points) / most), 1)
    return points[(len(points) - 1) % stride :: stride]


def linear(title: str, values: Iterable[float], whole: bool = False) -> Axis:
    """An axis around the values, with ticks at round numbers."""
    low, high = _span(values)
    rough = max((high - low) / TICKS, 1 if whole else 0)
    unit = 10 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough * 0.8)
    ticks = [i * step for i in range(math.ceil(low / step), math.floor(high / step) + 1)]
    return Axis(title, low, high, [(tick, f"{tick:,.6g}") for tick in ticks])


def logarithmic(title: str, values: Iterable[float]) -> Axis:
    """An axis for the base-10 logarithms `values`, labelled with the numbers themselves."""
    low, high = _span(values)
    factors: Sequence[int] = range(1, 10)
    if high - low > 2.5:
        factors = (1,)
    elif high - low > 0.7:
        factors = (1, 2, 5)
    stride = math.ceil((high - low) / 8)
    powers = range(math.floor(low), math.ceil(high) + 1, stride)
    ticks = [(math.log10(f) + power, f"{f}e{power}") for power in powers for f in factors]
    inside = [(at, text) for at, text in ticks if low <= at <= high]
    ends = [(at, f"{10**at:.3g}") for at in (low, high)]
    return Axis(title, low, high, inside if len(inside) > 1 else ends)


def choices(title: str, names: Sequence[str]) -> Axis:
    """An axis with the n-th name at n."""
    room = max(50 // len(names), 4)
    ticks = [
        (n, name if len(name) <= room else f"…{name[1 - room :]}") for n, name in enumerate(names)
    ]
    return Axis(title, -0.5, len(names) - 0.5, ticks[:: math.ceil(len(names) / 15)])


def _span(values: Iterable[float]) -> tuple[float, float]:
    known = list(values) or [0.0]
    low, high = min(known), max(known)
    size = max(abs(low), abs(high))
    width = high - low
    if width <= 1e-4 * size:  # They are all about the same.
        width = size or 1
    margin = 0.05 * max(width, 1e-30)
    return low - margin, high + margin


def chart(
    title: str,
    x: str | Axis,
    y: str,
    series: Sequence[Series],
    legend: Sequence[tuple[str, str]] = (),
    rules: Sequence[float] = (),
) -> Chart:
    """A chart whose axes fit its series. Given only a title, x counts steps from zero."""
    points = [point for one in series for point in (*one.points, *one.marks)]
    if isinstance(x, str):
        x = linear(x, [0, *(at for at, _ in points)], whole=True)
    drawn = {one.style for one in series if one.points or one.marks}
    legend = [(style, meaning) for style, meaning in legend if style in drawn]
    return Chart(title, x, linear(y, (value for _, value in points)), series, legend, rules)
