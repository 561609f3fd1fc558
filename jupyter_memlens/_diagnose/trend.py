"""The shape of a series: does it keep growing, or is that warm-up, noise, a sawtooth or a single step?"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from operator import sub
from statistics import linear_regression

from jupyter_memlens._recording import thresholds

_FEWEST_POINTS = 3
_LEVEL = 0.97  # of the whole climb
_SHORTEST_PLATEAU = 0.12  # of the run


@dataclass(frozen=True)
class Trend:
    rise: float = 0  # from the first point to the lowest of the last ones
    swing: float = 0  # the deepest fall
    grown: float = 0  # the part that shows no sign of stopping
    rate: float = 0  # its latest slope
    levels_off_at: float | None = None
    accelerates: bool = False
    may_step_again: bool = False  # it has been level for less time than it waited for its last step

    @property
    def is_growing(self) -> bool:
        return self.grown > 0


def find_trend(xs: Sequence[float], ys: Sequence[float]) -> Trend:
    """Finds the shape of `ys` over ascending `xs`. Of several points at one x, the last counts."""
    points = dict(zip(xs, ys, strict=True))
    xs, ys = list(points), list(points.values())
    if len(ys) < _FEWEST_POINTS:
        return Trend()
    # What the first iterations free, such as an earlier run's results, says nothing about the rest.
    start = min(range(max(1, len(ys) // 3)), key=ys.__getitem__)
    return replace(_shape(xs[start:], ys[start:]), rise=min(ys[-max(1, len(ys) // 8) :]) - ys[0])


def _shape(xs: Sequence[float], ys: Sequence[float]) -> Trend:
    highs = list(accumulate(ys, max))
    swing = max(map(sub, highs, ys))
    climb = highs[-1] - ys[0]
    span = xs[-1] - xs[0]
    if climb <= 0 or span <= 0:
        return Trend(swing=swing)
    tenths = sorted({bisect_left(highs, ys[0] + climb * tenth / 10) for tenth in range(1, 10)})
    level = bisect_left(highs, ys[0] + climb * _LEVEL)
    # Growth on every Nth step is flat between steps, so a plateau has to outlast the pauses before it.
    longest_pause = max(xs[later] - xs[earlier] for earlier, later in pairwise([0, *tenths, level]))
    flat = xs[-1] - xs[level]
    is_one_step = len({*tenths, level}) < 2
    if is_one_step or (flat > max(1.5 * longest_pause, _SHORTEST_PLATEAU * span) and len(ys) - level > 2):
        rest = _shape(xs[level:], ys[level:]) if len(ys) - level > 2 * _FEWEST_POINTS else Trend()
        return replace(rest, swing=swing, levels_off_at=xs[level], may_step_again=flat < longest_pause)
    gain = ys[-1] - ys[0]
    if gain > 3 * swing:
        return _beside_one_step(xs, ys, swing) or _steady(xs, ys, swing, steps=len(tenths))
    rate = _rate_of_floor(xs, ys, swing)
    return Trend(swing=swing, grown=rate * span, rate=rate)


def _beside_one_step(xs: Sequence[float], ys: Sequence[float], swing: float) -> Trend | None:
    """The trend without a sudden step that is most of the gain. Drift around the step would make it look steady."""
    after = max(range(1, len(ys)), key=lambda index: ys[index] - ys[index - 1])
    step = ys[after] - ys[after - 1]
    is_sudden = xs[after] - xs[after - 1] <= thresholds.A_GOOD_PART * (xs[-1] - xs[0])
    if not is_sudden or step < (1 - thresholds.A_GOOD_PART) * (ys[-1] - ys[0]):
        return None
    rest = _shape(xs, [*ys[:after], *(y - step for y in ys[after:])])
    may_step_again = xs[-1] - xs[after] < xs[after] - xs[0]
    return replace(rest, swing=swing, levels_off_at=xs[after], may_step_again=may_step_again)


def _steady(xs: Sequence[float], ys: Sequence[float], swing: float, steps: int) -> Trend:
    middle = min(bisect_left(xs, (xs[0] + xs[-1]) / 2), len(xs) - 2)
    gain = ys[-1] - ys[0]
    span = xs[-1] - xs[0]
    average = gain / span
    late = (ys[-1] - ys[middle]) / (xs[-1] - xs[middle])
    if swing > gain / 20:  # the ends may lie on a tooth
        average, late = (linear_regression(xs[first:], ys[first:]).slope for first in (0, middle))
        gain = min(gain, average * span)
    if late < 0.7 * average and (steps >= 5 or late < 0.4 * average):  # warm-up, and slower growth after it
        return Trend(swing=swing, grown=max(0, late * span), rate=max(0, late))
    accelerates = steps >= 5 and late > 1.3 * average
    return Trend(swing=swing, grown=gain, rate=late if accelerates else average, accelerates=accelerates)


def _rate_of_floor(xs: Sequence[float], ys: Sequence[float], swing: float) -> float:
    """Under a sawtooth or noise, a leak lifts the lowest points and the highest alike."""
    cuts = [bisect_left(xs, xs[0] + (xs[-1] - xs[0]) * third / 3) for third in range(3)] + [len(xs)]
    thirds = [range(first, end) for first, end in pairwise(cuts)]
    if min(map(len, thirds)) < _FEWEST_POINTS:
        return 0
    lows = [min(third, key=ys.__getitem__) for third in thirds]
    highs = [max(third, key=ys.__getitem__) for third in thirds]
    smallest_step = swing * max(0.1, 1.5 / len(thirds[0]))  # the fewer the points, the more chance can do
    if any(ys[later] - ys[earlier] < smallest_step for points in (lows, highs) for earlier, later in pairwise(points)):
        return 0
    return (ys[lows[-1]] - ys[lows[0]]) / max(xs[lows[-1]] - xs[lows[0]], (xs[-1] - xs[0]) / 2)
