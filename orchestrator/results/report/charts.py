"""Line charts and the timeline, as inline SVG. Their colours come from the page's style sheet."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from markupsafe import Markup

from orchestrator.protocol.record import TimelineEntry

WIDTH, HEIGHT = 480, 260
LEFT, RIGHT, TOP, BOTTOM = 56, 14, 12, 36  # the margins
COLOURS = 8
_LETTER = 8  # the most that a digit is wide
_LANES = {"phase": "Phases", "fault": "Faults", "checkpoint": "Checkpoints"}
_STRAGGLER_LANES = 12
MARKED_POINTS = 30  # a line with fewer has a dot on each


@dataclass(frozen=True)
class Line:
    label: str
    points: Sequence[tuple[float, float]]
    style: str  # classes: c0 to c7, and perhaps faint or dashed


@dataclass(frozen=True)
class Chart:
    title: str
    svg: Markup
    legend: list[Line]


def ticks(low: float, high: float, most: int = 6) -> list[float]:
    """Round numbers that enclose the range."""
    span = (high - low) or abs(high) or 1
    power = 10 ** math.floor(math.log10(span / most))
    step = next(power * factor for factor in (1, 2, 5, 10) if span / (power * factor) <= most)
    first = math.floor(low / step + 1e-9)
    return [round(n * step, 12) for n in range(first, max(first + 1, math.ceil(high / step - 1e-9)) + 1)]


class Axes:
    """They start at zero on the left, and end at round numbers."""

    def __init__(self, right: float, bottom: float, top: float, is_log: bool) -> None:
        self._scale = math.log10 if is_log else float
        self._across, self._up = ticks(0, right), ticks(bottom, top, 5)
        if is_log:
            powers = range(math.floor(math.log10(bottom)), math.ceil(math.log10(top)) + 1)
            self._up = [10.0**power for power in powers]

    def x_of(self, x: float) -> float:
        return round(LEFT + x / self._across[-1] * (WIDTH - LEFT - RIGHT), 1)

    def y_of(self, y: float) -> float:
        bottom, top = self._scale(self._up[0]), self._scale(self._up[-1])
        share = (self._scale(y) - bottom) / (top - bottom)
        return round(HEIGHT - BOTTOM - share * (HEIGHT - TOP - BOTTOM), 1)

    def path(self, points: Sequence[tuple[float, float]]) -> str:
        return " ".join(f"{self.x_of(x)},{self.y_of(y)}" for x, y in points)

    def grid(self, along: str, y_unit: str = "", is_whole: bool = True) -> list[Markup]:
        """With the labels. `is_whole` says that there is nothing between the whole numbers across."""
        parts = [_text(WIDTH - RIGHT, HEIGHT - 3, along, "end")]
        for y in self._up[:: math.ceil(len(self._up) / 8)]:
            height = self.y_of(y)
            parts += [
                _rule(LEFT, height, WIDTH - RIGHT, height),
                _text(LEFT - 6, height + 4, f"{y:.4g}{y_unit}", "end"),
            ]
        across = (x for x in self._across if x == round(x) or not is_whole)
        return parts + [_tick(self.x_of(x), HEIGHT - BOTTOM + 16, f"{x:,.12g}", WIDTH) for x in across]


def line_chart(title: str, lines: list[Line], along: str = "iteration") -> Chart:
    xs, ys = zip(*(point for line in lines for point in line.points), strict=True)
    is_log = min(ys) > 0 and max(ys) > 50 * min(ys)
    axes = Axes(max(xs), min(ys), max(ys), is_log)
    parts = axes.grid(along)
    for line in lines:
        points = axes.path(line.points)
        parts.append(
            Markup('<polyline class="{}" points="{}"><title>{}</title></polyline>').format(
                line.style, points, line.label
            )
        )
        if len(line.points) >= MARKED_POINTS or "faint" in line.style:
            continue
        for x, y in line.points:
            tip = f"{line.label}: {y:.4g} at {x:,}"
            parts.append(
                Markup('<circle class="{}" cx="{}" cy="{}" r="2.5"><title>{}</title></circle>').format(
                    line.style, axes.x_of(x), axes.y_of(y), tip
                )
            )
    legend = list({line.style: line for line in lines}.values())
    caption = f"{title} (log scale)" if is_log else title
    return Chart(caption, svg(WIDTH, HEIGHT, title, parts), legend)


def timeline(events: list[TimelineEntry], seconds: float) -> Markup:
    width = 1000
    left = 130  # room for the names of the lanes
    row = 26
    across = ticks(0, max(seconds, *(event.seconds for event in events)), 10)
    dropped = [event.subject for event in events if event.kind == "straggler"]
    slowest = sorted(set(dropped), key=lambda name: (-dropped.count(name), name))[:_STRAGGLER_LANES]

    def lane_of(event: TimelineEntry) -> str:
        if event.kind != "straggler":
            return _LANES[event.kind]
        return f"{event.subject[:10]} late" if event.subject in slowest else "Others late"

    def x_of(time: float) -> float:
        return round(left + time / across[-1] * (width - left - 20), 1)

    used = set(map(lane_of, events))
    lanes = [
        lane
        for lane in dict.fromkeys([*_LANES.values(), *(f"{name[:10]} late" for name in slowest), "Others late"])
        if lane in used
    ]
    parts = [_text(left - 10, row * place + 18, lane, "end") for place, lane in enumerate(lanes)]
    for time in across:
        parts += [
            _rule(x_of(time), 0, x_of(time), row * len(lanes)),
            _tick(x_of(time), row * len(lanes) + 16, f"{time:g} s", width),
        ]
    ends = iter([*(event.seconds for event in events if event.kind == "phase"), seconds][1:])
    for event in events:
        x, y = x_of(event.seconds), row * lanes.index(lane_of(event)) + 4
        length = max(2, x_of(next(ends)) - x - 1) if event.kind == "phase" else 4
        tip = f"{event.seconds:.1f} s: {event.subject} {event.text}"
        mark = Markup('<rect class="{}" x="{}" y="{}" width="{:.1f}" height="18" rx="2"><title>{}</title></rect>')
        parts.append(mark.format(event.kind, x, y, length, tip))
        if length > 7 * len(event.subject) + 10 and event.kind == "phase":
            parts.append(_text(x + 6, y + 13, event.subject, "start"))
    return svg(width, row * len(lanes) + 22, "Timeline", parts)


def _text(x: float, y: float, text: str, anchor: str) -> Markup:
    return Markup('<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>').format(x, y, anchor, text)


def _tick(x: float, y: float, text: str, width: int) -> Markup:
    """A label that would reach past the right edge ends there."""
    if x + _LETTER * len(text) / 2 <= width:
        return _text(x, y, text, "middle")
    return Markup('<text x="{:.1f}" y="{:.1f}" text-anchor="end" dx="{:.0f}">{}</text>').format(
        x, y, width - x - 1, text
    )


def _rule(*ends: float) -> Markup:
    return Markup('<line x1="{}" y1="{}" x2="{}" y2="{}"/>').format(*ends)


def svg(width: int, height: int, label: str, parts: list[Markup]) -> Markup:
    return Markup('<svg class="chart" viewBox="0 0 {} {}" role="img" aria-label="{}">{}</svg>').format(
        width, height, label, Markup("").join(parts)
    )
