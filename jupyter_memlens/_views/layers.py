"""What a chart is made of, apart from how it is drawn. The SVG image and the interactive chart both draw this."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from jupyter_memlens._report.model import Timeline
from jupyter_memlens._units import MB

FLAT = 10 * MB  # the least height of the axis, so that noise looks like noise
AXES = {"iteration": "iteration", "step": "step of the inner loop", "second": "seconds"}


@dataclass
class Layer:
    name: str
    kind: Literal["area", "band", "line", "limit", "dots", "marks"]  # a band is a paler area
    x: list[float]
    y: list[float]
    hue: int = 0  # the place in the palette
    base: list[float] = field(default_factory=list)  # the lower edge of an area or a band
    labels: list[str] = field(default_factory=list)  # of marks


@dataclass
class Chart:
    title: str
    x_label: str
    layers: list[Layer]
    whole: bool  # x takes whole numbers only
    compact: bool = False  # there is so little to see that a strip will do
    least_height: int = FLAT


def rows_to_draw(timeline: Timeline, most: int) -> list[int]:
    """Evenly spaced, with the first and the last."""
    count = len(timeline.x)
    return [*range(0, count - 1, -(-count // most)), count - 1]


def highest_between(values: list[int], rows: list[int]) -> list[int]:
    """For each row that is drawn, the highest value since the one before."""
    return [max(values[last + 1 : row + 1]) for last, row in zip([-1, *rows], rows, strict=False)]
