"""The growth test for one holder: the timeline where the holder is large enough to show in it, else its own pace."""

from __future__ import annotations

from jupyter_memlens._diagnose.loop_memory import LoopMemory
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.holdings import BackwardUse, Holding

_MANY_ITEMS = 3


def keeps_growing(memory: LoopMemory, holding: Holding) -> bool:
    trend = memory.trend
    grown = holding.rate * memory.span
    pace = holding.progress.pace
    if memory.is_host and _grows_unseen(memory, holding):
        return True
    all_movement = trend.grown + trend.swing + abs(trend.rise)
    if grown > thresholds.NOTABLE and all_movement < thresholds.A_GOOD_PART * grown:
        return False  # the process has not grown to match, so these objects were alive already
    is_borne_out = trend.grown >= thresholds.A_GOOD_PART * grown
    shows = trend.is_growing and is_borne_out and grown >= thresholds.A_GOOD_PART * trend.grown
    if shows or (holding.unsized and memory.is_alarming(trend.grown)):
        return pace is None or pace > thresholds.STALLED_PACE or not holding.exact
    if pace is None:
        return is_borne_out or (grown < thresholds.NOTABLE and holding.new_items >= _MANY_ITEMS)
    return pace >= (thresholds.SLOWED_PACE if is_borne_out else thresholds.STEADY_PACE)


def _grows_unseen(memory: LoopMemory, holding: Holding) -> bool:
    """Into free memory that no reading shows, or by a result an iteration that other threads had made ahead."""
    if not thresholds.NOTABLE < holding.grown < 2 * memory.loop.net_growth:
        return False
    gains_one_an_iteration = 0.9 * memory.loop.steps <= holding.new_items <= memory.loop.steps
    if holding.progress.pace is None:
        return gains_one_an_iteration
    if not memory.sees_malloc:
        return holding.keeps_pace(thresholds.SLOWED_PACE if holding.progress.is_growing else thresholds.STEADY_PACE)
    return gains_one_an_iteration and holding.keeps_pace(thresholds.STEADY_PACE)


def graphs_pile_up(memory: LoopMemory, holding: Holding) -> bool:
    """At any rate of growth, unless they were kept for a backward pass."""
    if not holding.is_graph or not keeps_growing(memory, holding) or was_kept_for_backward(holding):
        return False
    trend = memory.trend
    pace = holding.progress.pace
    has_pace = pace is not None
    if holding.usage.needs_history and pace is not None and pace < thresholds.SLOWED_PACE:
        return False  # backward passes have been emptying it
    shows = trend.is_growing and (holding.unsized or holding.grown >= thresholds.A_GOOD_PART * trend.grown)
    if holding.new_items >= 2 and not holding.temporary:
        return has_pace or shows or not holding.usage.needs_history
    # One tensor's graph may just be larger than it was, as with a longer sequence.
    lengthens = holding.new_nodes >= memory.loop.steps / 2 and has_pace
    if holding.temporary:
        return lengthens and holding.spans_passes
    return lengthens or (holding.spans_passes and (shows or holding.new_nodes > 0))


def was_kept_for_backward(holding: Holding) -> bool:
    return holding.usage.backward is BackwardUse.CONSUMED or (holding.usage.needs_history and holding.released)


def is_needless_pile(holding: Holding, *, in_judged_loop: bool) -> bool:
    """Many passes' graphs, which were watched and which no backward pass needed.

    One that runs through the judged loop, for as long as its function does, counts at any size.
    """
    is_unused = holding.usage.backward is not BackwardUse.UNKNOWN and not holding.usage.needs_history
    has_grown = holding.grown > thresholds.NOTABLE and holding.kept >= thresholds.ALARM
    has_grown |= in_judged_loop and holding.path[0].kind == "local" and not holding.temporary
    return is_unused and has_grown and holding.spans_passes and holding.is_owned and not holding.max_items


def proves_leak(holding: Holding, iterations: int) -> bool:
    """It has gained in every iteration since the second, which in a short loop says more than a timeline can."""
    if iterations < thresholds.MIN_ITERATIONS_WITH_PROOF or not holding.is_owned or holding.temporary:
        return False
    has_gained_in_each = max(holding.new_items, holding.new_nodes) >= iterations - 2
    return has_gained_in_each and holding.keeps_pace(thresholds.SLOWED_PACE) and holding.grown >= thresholds.ALARM
