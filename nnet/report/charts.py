"""Small charts, as SVG that needs no fonts, scripts or plotting package."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import NamedTuple

from nnet._support.errors import printable

COLOURS = ("#0072b2", "#e69f00", "#d55e00", "#009e73", "#cc79a7", "#56b4e9", "#555555")
WIDTH, HEIGHT, LEFT, FOOT, TOP = 320, 240, 52, 58, 10  # of a panel, and its margins
ACROSS, LEGEND_HEIGHT = 3, 28
MOST_DOTS = 2000
LETTER = 7  # the width of a digit


class Point(NamedTuple):
    x: float
    y: float | None  # None is drawn below the axis's range
    series: str
    label: str


class Panel(NamedTuple):
    title: str
    points: list[Point]
    is_log: bool = False
    categories: Sequence[str] = ()  # that x counts


@dataclass(frozen=True)
class Scale:
    """From values to pixels."""

    low: float
    high: float
    start: float
    end: float
    is_log: bool = False

    @classmethod
    def around(
        cls, values: Sequence[float], start: float, end: float, is_log: bool = False
    ) -> "Scale":
        plain = [math.log10(value) if is_log else value for value in values] or [0]
        margin = max(0.08 * (max(plain) - min(plain)), 1e-4 * abs(plain[0])) or 0.5
        return cls(min(plain) - margin, max(plain) + margin, start, end, is_log)

    def __call__(self, value: float) -> float:
        share = ((math.log10(value) if self.is_log else value) - self.low) / (self.high - self.low)
        return round(self.start + share * (self.end - self.start), 1)

    def ticks(self) -> list[tuple[float, str]]:
        low, high = (10**self.low, 10**self.high) if self.is_log else (self.low, self.high)
        if self.is_log and self.high - self.low > 2:
            stride = math.ceil((self.high - self.low) / 6)
            values = [
                10.0**n for n in range(math.ceil(self.low), math.floor(self.high) + 1, stride)
            ]
        elif self.is_log and self.high - self.low > 0.8:
            powers = range(math.floor(self.low), math.ceil(self.high))
            values = [v for n in powers for m in (1, 2, 5) if low <= (v := m * 10.0**n) <= high]
        else:
            unit = 10 ** math.floor(math.log10((high - low) / 5))
            step = next(unit * m for m in (1, 2, 5, 10) if (high - low) / (unit * m) <= 5.5)
            values = [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]
        return [(value, f"{value:.6g}") for value in values]


def _text(x: float, y: float, words: str, anchor: str = "middle", more: str = "") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" {more}>{escape(printable(words))}</text>'


def _panel(panel: Panel, measure: str, colours: dict[str, str]) -> Iterator[str]:
    points, bottom = panel.points, HEIGHT - FOOT
    places = [-0.3, len(panel.categories) - 0.7] if panel.categories else [p.x for p in points]
    across = Scale.around(places, LEFT, WIDTH - 12, panel.is_log)
    values = [p.y for p in points if p.y is not None and math.isfinite(p.y)]
    up = Scale.around(values, bottom, TOP)
    for value, label in up.ticks():
        yield f'<path d="M{LEFT} {up(value)}H{WIDTH - 12}" stroke="#ddd"/>'
        yield _text(LEFT - 4, up(value) + 4, label, "end")
    for value, label in list(enumerate(panel.categories)) or across.ticks():
        yield _text(across(value), bottom + 32, label)
    yield f'<path d="M{LEFT} {bottom + 18}H{WIDTH - 12}" stroke="#888"/>'
    yield _text((LEFT + WIDTH) / 2, HEIGHT - 10, panel.title, more='font-weight="bold"')
    yield _text(-bottom / 2, 11, measure, more='transform="rotate(-90)"')
    for point in points:
        y = up(point.y) if point.y is not None and point.y in values else bottom + 10
        yield (
            f'<circle cx="{across(point.x)}" cy="{y}" r="3.5" fill="{colours[point.series]}" '
            f'opacity=".8"><title>{escape(printable(point.label))}</title></circle>'
        )


def scatter_chart(panels: Sequence[Panel], measure: str) -> str:
    """Panels that share a vertical `measure` and a legend."""
    series = dict.fromkeys(point.series for panel in panels for point in panel.points)
    colours = dict(zip(series, itertools.cycle(COLOURS)))
    width = WIDTH * min(ACROSS, max(2, len(panels)))
    height = LEGEND_HEIGHT + HEIGHT * math.ceil(len(panels) / ACROSS)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="11">',
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    for number, (name, colour) in enumerate(colours.items()):
        parts.append(f'<circle cx="{LEFT + 90 * number}" cy="14" r="4" fill="{colour}"/>')
        parts.append(_text(LEFT + 90 * number + 8, 18, name, "start"))
    for number, panel in enumerate(panels):
        x, y = WIDTH * (number % ACROSS), LEGEND_HEIGHT + HEIGHT * (number // ACROSS)
        parts += [f'<g transform="translate({x} {y})">', *_panel(panel, measure, colours), "</g>"]
    return "\n".join([*parts, "</svg>\n"])


def line_chart(
    title: str,
    measure: str,
    series: Mapping[str, Sequence[tuple[float, float]]],
    is_log: bool = False,
    from_zero: bool = False,
    marked: int | None = None,
) -> str:
    """Curves over the steps of a run. One without a name stays out of the legend. A dashed line
    stands at the `marked` step, which is the best checkpoint's."""
    curves = {
        name: [(x, y) for x, y in points if math.isfinite(y) and (y > 0 or not is_log)]
        for name, points in series.items()
    }
    xs, ys = ([point[axis] for points in curves.values() for point in points] for axis in (0, 1))
    top, bottom, right = TOP + LEGEND_HEIGHT + 14, HEIGHT - 38, WIDTH - 24
    up = Scale.around(ys + [0] * from_zero or [1], bottom, top, is_log)
    left = 24 + LETTER * max((len(label) for _, label in up.ticks()), default=0)
    across = Scale(0, max(*xs, marked or 0, 0) + 1, left, right)
    parts = [
        f'<svg role="img" width="{WIDTH}" height="{HEIGHT}" font-size="11">',
        _text(0, 14, title, "start", 'font-weight="bold" font-size="13"'),
        *(_text(across(x), bottom + 16, _count(x)) for x, _ in across.ticks() if x % 1 == 0),
        _text((left + right) / 2, HEIGHT - 6, "step", more='fill="#555"'),
        _text(-(top + bottom) / 2, 11, measure, more='fill="#555" transform="rotate(-90)"'),
    ]
    for value, label in up.ticks():
        parts.append(f'<path d="M{left} {up(value)}H{right}" stroke="#ddd"/>')
        parts.append(_text(left - 4, up(value) + 4, label, "end"))
    if marked:
        line = f"M{across(marked)} {top}V{bottom}"
        parts.append(f'<path d="{line}" stroke="#888" stroke-dasharray="3"/>')
        parts.append(_text(across(marked), top - 4, "best", more='fill="#555"'))
    legend: list[str] = []
    for (name, points), colour in zip(curves.items(), COLOURS, strict=False):
        if points:
            path = " ".join(f"{across(x)},{up(y)}" for x, y in [points[0], *points])
            width = 5 if len(points) == 1 else 1.5
            style = f'fill="none" stroke="{colour}" stroke-width="{width}" stroke-linecap="round"'
            style += ' stroke-dasharray="5"' * (len(legend) > 1)  # it may lie on the first
            parts.append(f'<polyline points="{path}" {style}/>')
            # One text, so that the browser spaces the names by their real widths.
            legend.append(f'<tspan dx="{10 * bool(legend)}" fill="{colour}">{escape(name)}</tspan>')
    return "\n".join([*parts, f'<text y="31">{"".join(legend)}</text>', "</svg>"])


def agreement_chart(title: str, pairs: Sequence[Sequence[float]]) -> str:
    """A dot for each pair of a true value and a predicted one. On the diagonal they agree."""
    values, top, bottom = [value for pair in pairs for value in pair], TOP + 14, WIDTH - 38
    up = Scale.around(values, bottom, top)
    left = 24 + LETTER * max((len(label) for _, label in up.ticks()), default=0)
    across = Scale(up.low, up.high, left, WIDTH - 24)
    parts = [
        f'<svg role="img" width="{WIDTH}" height="{WIDTH}" font-size="11">',
        _text(0, 14, title, "start", 'font-weight="bold" font-size="13"'),
        _text((left + across.end) / 2, WIDTH - 6, "true", more='fill="#555"'),
        _text(-(top + bottom) / 2, 11, "predicted", more='fill="#555" transform="rotate(-90)"'),
        f'<path d="M{left} {bottom}L{across.end} {top}" stroke="#888" stroke-dasharray="3"/>',
    ]
    for value, label in up.ticks():
        parts.append(f'<path d="M{left} {up(value)}H{across.end}" stroke="#ddd"/>')
        parts += [
            _text(left - 4, up(value) + 4, label, "end"),
            _text(across(value), bottom + 16, label),
        ]
    for true, found in pairs[:: -(-len(pairs) // MOST_DOTS) or 1]:
        place = f'cx="{across(true)}" cy="{up(found)}"'
        parts.append(f'<circle {place} r="2.5" fill="{COLOURS[0]}" opacity=".5"/>')
    return "\n".join([*parts, "</svg>"])


def _count(steps: float) -> str:
    """Short, so that neighbours do not touch."""
    if steps >= 1e6:
        return f"{steps / 1e6:g}M"
    return f"{steps / 1e3:g}k" if steps >= 1e4 else f"{steps:g}"
