"""A chart as an SVG image. An image cannot know the page's theme, so it brings a light background of its own."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape

from jupyter_memlens._units import MB, format_bytes
from jupyter_memlens._views.layers import Chart, Layer
from jupyter_memlens._views.wording import printable

WIDTH = 720
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 20, 44, 36
_PAPER, _GREY, _RED = "#fbfcfd", "#525a65", "#c62f2f"
_COLOURS = ["#1f6fd0", "#c66a00", "#0f8a72", "#9546c2", "#c2417f", "#737d10", "#7d8794", "#96603a"]
_DASHES = ["none", "7 3", "2 3", "9 3 2 3", "4 2", "12 2", "2 2", "6 2 2 2"]


@dataclass
class _Frame:
    """Maps data to pixels."""

    height: int
    left: float
    right: float
    low: float
    high: float

    def x(self, value: float) -> float:
        return _LEFT + (value - self.left) / (self.right - self.left) * (WIDTH - _LEFT - _RIGHT)

    def y(self, value: float) -> float:
        return _TOP + (self.high - value) / (self.high - self.low) * (self.height - _TOP - _BOTTOM)

    def path(self, xs: Sequence[float], ys: Sequence[float]) -> str:
        x0 = self.x(0)
        y0 = self.y(0)
        dx = self.x(1) - x0
        dy = (self.y(MB) - y0) / MB
        return " ".join([f"{x0 + x * dx:.1f},{y0 + y * dy:.1f}" for x, y in zip(xs, ys, strict=True)])


def render_svg(chart: Chart) -> str:
    height = 144 if chart.compact else 244
    frame = _fit(chart, height)
    parts = [f'<rect width="{WIDTH}" height="{height}" rx="6" fill="{_PAPER}"/>', *_axes(frame, chart), *_legend(chart)]
    for layer in reversed(chart.layers):
        parts += _layer(frame, layer)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" '
        f'font-family="system-ui,sans-serif" font-size="11" fill="{_GREY}">{"".join(parts)}</svg>'
    )


def _fit(chart: Chart, height: int) -> _Frame:
    xs = [x for layer in chart.layers for x in layer.x]
    ys = [y for layer in chart.layers for y in layer.y]
    return _Frame(height, min(0, *xs), max(1e-3, *xs), min(0, *ys), 1.08 * max(chart.least_height, *ys))


def _ticks(low: float, high: float, count: int) -> list[float]:
    rough = (high - low) / count
    if not 0 < rough < 1e300:
        return []
    step = next(s for s in (m * 10.0 ** math.floor(math.log10(rough)) for m in (1, 2, 5, 10, 20)) if s >= rough)
    return [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _text(x: float, y: float, text: str, anchor: str = "start", colour: str = _GREY) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{escape(printable(text))}</text>'


def _line(points: str, colour: str, dash: str = "none", width: float = 2) -> str:
    return (
        f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="{width}" stroke-dasharray="{dash}"/>'
    )


def _axes(frame: _Frame, chart: Chart) -> Iterator[str]:
    for value in _ticks(frame.low, frame.high, 3 if chart.compact else 5):
        yield _line(frame.path([frame.left, frame.right], [value, value]), _GREY, width=0.2 if value else 0.7)
        label = format_bytes(value, signed=True).replace(".0", "") if value else "0"
        yield _text(_LEFT - 8, frame.y(value) + 4, label, "end")
    for value in _ticks(frame.left, frame.right, 8):
        if value.is_integer() or not chart.whole:
            yield _text(frame.x(value), frame.height - _BOTTOM + 16, f"{value:,.10g}", "middle")
    yield _text((WIDTH + _LEFT - _RIGHT) / 2, frame.height - 6, chart.x_label, "middle")


def _stroke(layer: Layer) -> tuple[str, str, float]:
    """Colour, dashes and width. Lines differ in their dashes as well as their colour."""
    colour = _COLOURS[layer.hue % len(_COLOURS)]
    return {
        "area": (f"{colour}c0", "none", 9),
        "limit": (_RED, "none", 1),
        "band": (f"{colour}40", "none", 9),
    }.get(layer.kind, (colour, _DASHES[layer.hue % len(_DASHES)], 2))


def _legend(chart: Chart) -> Iterator[str]:
    yield _text(_LEFT, 15, chart.title)
    x: float = _LEFT
    for layer in chart.layers:
        if layer.kind not in ("dots", "marks"):
            yield _line(f"{x},27 {x + 14},27", *_stroke(layer)) + _text(x + 18, 31, layer.name)
            x += 26 + 5.8 * len(layer.name)


def _layer(frame: _Frame, layer: Layer) -> Iterator[str]:
    if layer.kind in ("area", "band"):
        outline = f"{frame.path(layer.x, layer.base)} {frame.path(layer.x[::-1], layer.y[::-1])}"
        yield f'<polygon points="{outline}" fill="{_stroke(layer)[0]}"/>'
    elif layer.kind == "dots":
        for x, y in zip(layer.x, layer.y, strict=True):
            yield _circle(frame, x, y, f'r="3" fill="{_COLOURS[0]}" fill-opacity="0.6"')
    elif layer.kind == "marks":
        for x, y, label in zip(layer.x, layer.y, layer.labels, strict=True):
            yield _circle(frame, x, y, f'r="5" fill="none" stroke="{_RED}"')
            yield _text(frame.x(x) - 9, frame.y(y) + 2, label, "end", _RED)
    else:
        yield _line(frame.path(layer.x, layer.y), *_stroke(layer))


def _circle(frame: _Frame, x: float, y: float, style: str) -> str:
    return f'<circle cx="{frame.x(x):.0f}" cy="{frame.y(y):.0f}" {style}/>'
