"""Which of a run's loops the report is about."""

from __future__ import annotations

from collections.abc import Callable

from jupyter_memlens._evidence import MIN_ITERATIONS
from jupyter_memlens._loops.loop import Loop
from jupyter_memlens._loops.tracker import Clock
from jupyter_memlens._units import MB


def choose_loops(clock: Clock, seconds: float) -> tuple[Loop, Loop] | None:
    """The loop that is followed, and the one that is judged: an inner one where the first has too few iterations."""
    loops = list(clock.loops)
    keeps_graphs = {loop for loop, study in list(clock.studies.items()) if study.keeps_graphs}

    def weight(loop: Loop) -> tuple[bool, bool, float, float]:
        growth = loop.growth if loop.growth > 2 * MB or loop in keeps_graphs else 0
        return loop.is_chosen, loop in clock.active and loop.parent is None, growth, _seconds(loop, loops)

    followed = _best([loop for loop in loops if loop.parent is None], loops, seconds, weight)
    if followed is None:
        return None
    judged: Loop | None = followed
    while judged and judged.count < MIN_ITERATIONS and not judged.is_chosen:
        judged = _best([loop for loop in loops if loop.parent is judged], loops, _seconds(judged, loops), weight)
    if judged is None:
        return followed, followed
    return judged if followed.is_hidden else followed, judged


def _best(
    candidates: list[Loop], loops: list[Loop], seconds: float, weight: Callable[[Loop], tuple[object, ...]]
) -> Loop | None:
    """Called code has many incidental loops. Only one that takes a good part of the time can be meant."""
    longest = max((_seconds(loop, loops) for loop in candidates), default=0)
    plausible = [
        loop
        for loop in candidates
        if loop.is_chosen
        or not loop.is_hidden
        or (_seconds(loop, loops) >= longest / 4 and (loop.is_primary or _seconds(loop, loops) >= seconds / 20))
    ]
    return max(plausible, key=weight, default=None)


def _seconds(loop: Loop, loops: list[Loop]) -> float:
    """A loop's own tally lags while its first iteration is still running."""
    if loop.count or not loop.window:
        return loop.seconds
    return max([loop.seconds, *(_seconds(inner, loops) for inner in loops if inner.parent is loop)])
