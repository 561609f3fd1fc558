"""A figure as an SVG image, in colours that read on light and dark pages alike."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape

from jupyter_memlens._units import MB, format_bytes
from jupyter_memlens._views.curves import Curve, Figure, Point
from jupyter_memlens._views.wording import printable

WIDTH = 720
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 20, 30, 36
_GREY, _RED, _HALO = "#858b94", "#e0524d", "rgba(224,82,77,0.25)"
_COLOURS = ["#3584e4", "#d9820b", "#1fa187", "#b565d8", "#d6609a", "#8f9a27", "#2aa3c4", "#b07a52"]
_DASHES = ["none", "7 3", "2 3", "9 3 2 3", "4 2", "12 2", "2 2", "6 2 2 2"]
_FLAT = 10 * MB  # the least height of the axis, so that noise looks like noise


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

    def path(self, points: list[Point]) -> str:
        x0, y0 = self.x(0), self.y(0)
        dx, dy = self.x(1) - x0, (self.y(MB) - y0) / MB
        return " ".join([f"{x0 + x * dx:.1f},{y0 + y * dy:.1f}" for x, y in points])


def render_svg(figure: Figure, height: int) -> str:
    frame = _fit(figure, height)
    parts = [*_axes(frame, figure.x_label), *_legend(figure)]
    for curve in reversed(figure.curves):
        parts += _curve(frame, curve)
    parts += _annotations(frame, figure)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" '
        f'font-family="system-ui,sans-serif" font-size="11" fill="{_GREY}">{"".join(parts)}</svg>'
    )


def _fit(figure: Figure, height: int) -> _Frame:
    points = [*figure.dots, *(point for _, point in figure.marks), *figure.trend]
    for curve in figure.curves:
        points += curve.points + curve.peaks
    xs, ys = zip(*points, strict=True)
    low, high = min(0, *ys), max(_FLAT, *ys)
    if figure.limit is not None and figure.limit <= 2 * high:
        high = max(high, figure.limit)
    left = min(0, *xs)
    return _Frame(height, left, max(1e-3, *xs), low, high * 1.08)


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


def _axes(frame: _Frame, x_label: str) -> Iterator[str]:
    for value in _ticks(frame.low, frame.high, 5 if frame.height > 150 else 3):
        yield _line(frame.path([(frame.left, value), (frame.right, value)]), _GREY, width=0.25 if value else 0.8)
        label = format_bytes(value, signed=True).replace(".0", "") if value else "0"
        yield _text(_LEFT - 8, frame.y(value) + 4, label, "end")
    for value in _ticks(frame.left, frame.right, 8):
        if x_label != "iteration" or value.is_integer():
            yield _text(frame.x(value), frame.height - _BOTTOM + 16, f"{value:,.10g}", "middle")
    yield _text((WIDTH + _LEFT - _RIGHT) / 2, frame.height - 4, x_label, "middle")


def _style(index: int) -> tuple[str, str]:
    return _COLOURS[index % len(_COLOURS)], _DASHES[index % len(_DASHES)]


def _legend(figure: Figure) -> Iterator[str]:
    title = "growth since the start:" if figure.curves else "peak of each iteration"
    yield _text(_LEFT, 14, title)
    entries = [(c.name + (" to peak" if c.peaks else ""), *_style(c.hue), 2) for c in figure.curves]
    x = _LEFT + 6.0 * len(title)
    for name, colour, dash, width in entries + ([("trend", _HALO, "none", 8)] if figure.trend else []):
        yield _line(f"{x},10 {x + 20},10", colour, dash, width) + _text(x + 25, 14, name)
        x += 38 + 5.8 * len(name)


def _curve(frame: _Frame, curve: Curve) -> Iterator[str]:
    colour, dash = _style(curve.hue)
    path = frame.path(curve.points)
    if curve.peaks:
        yield f'<polygon points="{path} {frame.path(curve.peaks[::-1])}" fill="{colour}" fill-opacity="0.25"/>'
    yield _line(path, colour, dash)


def _annotations(frame: _Frame, figure: Figure) -> Iterator[str]:
    if figure.trend:
        yield _line(frame.path(figure.trend), _HALO, width=8)
    if figure.limit is not None and figure.limit <= frame.high:
        yield _line(frame.path([(frame.left, figure.limit), (frame.right, figure.limit)]), _RED, width=1)
        yield _text(_LEFT + 4, frame.y(figure.limit) + 13, "limit", colour=_RED)
    for x, y in figure.dots:
        yield f'<circle cx="{frame.x(x):.0f}" cy="{frame.y(y):.0f}" r="3" fill="{_COLOURS[0]}" fill-opacity="0.6"/>'
    for name, (x, y) in figure.marks:
        yield f'<circle cx="{frame.x(x):.0f}" cy="{frame.y(y):.0f}" r="5" fill="none" stroke="{_RED}"/>'
        yield _text(frame.x(x) - 9, frame.y(y) + 2, name, "end", _RED)
