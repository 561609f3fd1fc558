"""Graphs that pile up in a loop within one iteration of the judged one, and are dropped after it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from jupyter_memlens._diagnose.growth import measure_growth
from jupyter_memlens._diagnose.holder_growth import is_needless_pile
from jupyter_memlens._heap.merging import merged_by_line
from jupyter_memlens._loops.loop import Loop
from jupyter_memlens._record.explaining import Explainer
from jupyter_memlens._record.investigation.investigation import Investigation
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.holdings import Holding


def inner_piles(
    investigations: Mapping[Loop, Investigation], judged: Investigation | None, explainer: Explainer
) -> Iterator[tuple[Loop, Holding]]:
    """An outer loop that only gathers the piles of one inside it has none of its own."""
    piles = {loop: _piles_of(investigation, judged, explainer) for loop, investigation in investigations.items()}
    for loop, found in piles.items():
        inside = [pile.kept for inner, theirs in piles.items() if loop in inner.ancestors() for pile in theirs]
        own = [pile for pile in found if max(inside, default=0) < thresholds.A_GOOD_PART * pile.kept]
        for holding in merged_by_line([explainer.with_store(pile, investigations[loop]) for pile in own]):
            yield loop, holding


def _piles_of(investigation: Investigation, judged: Investigation | None, explainer: Explainer) -> list[Holding]:
    """A holder that the loop was not seen to fill may have got its pile between two entries."""
    graphs = [
        explainer.with_usage(holding) for holding in investigation.history.at_highest.values() if holding.is_graph
    ]
    needless = [graph for graph in graphs if is_needless_pile(graph, in_judged_loop=investigation is judged)]
    piles = [graph for graph in needless if _was_dropped(graph, investigation, judged)]
    in_loop = {path for trace in investigation.traces for path in trace.gains}
    return [pile for pile in piles if pile.path in in_loop] or piles


def _was_dropped(holding: Holding, investigation: Investigation, judged: Investigation | None) -> bool:
    """Otherwise it has either gone on growing or levelled off, which the judged loop's own timeline tells."""
    checkpoints = investigation.checkpoints
    if holding.path[0].kind == "local" and (investigation is not judged or checkpoints.entries > 1):
        return True
    timelines = [checkpoints.rows]
    if judged:
        timelines.append(judged.checkpoints.rows)
    return any(measure_growth(rows, holding.device).trend.swing >= holding.kept / 2 for rows in timelines)
