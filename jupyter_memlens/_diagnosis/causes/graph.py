"""`graph`: tensors kept with their autograd history."""

from __future__ import annotations

from jupyter_memlens._diagnosis.pool import Pool
from jupyter_memlens._evidence import Holding, Store
from jupyter_memlens._model import Finding
from jupyter_memlens._units import format_bytes, plural


def piles_up(pool: Pool, holding: Holding) -> bool:
    """At any rate of growth, unless a later backward frees it."""
    feeds_backward = holding.store is not None and holding.store.feeds_backward
    if not holding.is_graph or not pool.keeps_growing(holding) or (feeds_backward and holding.released):
        return False
    shows = pool.trend.is_growing and (holding.unsized or holding.grown >= pool.trend.grown / 4)
    if holding.new_items >= 2 and not holding.temporary:
        return holding.pace is not None or shows or not feeds_backward
    # One tensor's graph may just be larger than it was, as with a longer sequence.
    lengthens = holding.new_nodes >= pool.evidence.steps / 2 and holding.pace is not None
    if holding.temporary:
        return lengthens and holding.spans_passes
    return lengthens or (holding.spans_passes and (shows or holding.new_nodes > 0))


def graph_finding(pool: Pool, holding: Holding, unexplained: float) -> Finding:
    """`unexplained` is growth that the walk could not see behind this holder."""
    kept = pool.kept_now(holding) + unexplained
    rate = holding.rate + unexplained / max(1, pool.span)
    finding = pool.held_finding(
        "graph", True, f"Autograd graphs are kept{pool.where}: {pool.growth_text(rate, kept)}.", holding
    )
    if unexplained:
        finding.kept_bytes, finding.bytes_per_iteration, finding.exact = round(kept), pool.per_iteration(rate), False
    finding.evidence[:0] = describe_graphs(holding)
    finding.fix = holding.store.fix if holding.store else None
    finding.advice = advise_on_graphs(holding.store)
    return finding


def describe_graphs(holding: Holding) -> list[str]:
    at_least = "" if holding.exact else "at least "
    evidence = [
        f"{plural(holding.items, 'tensor')}, {format_bytes(holding.own_bytes)} of data "
        f"pinning {at_least}{format_bytes(holding.kept)}."
    ]
    if holding.items < 3:
        evidence.append("The holder never changes size: each new value's history runs through the one before.")
    if not holding.saved and holding.exact:
        evidence.append("A backward pass has freed the buffers, but the nodes of each graph stay.")
    return evidence


def advise_on_graphs(store: Store | None) -> str:
    if store and store.feeds_backward:
        return (
            "A backward pass uses these tensors, so detaching them would change training, and no edit is offered. "
            "Call backward more often and empty the holder afterwards, or, for a recurrent state, "
            "detach it between backward passes if truncating its history is acceptable."
        )
    advice = "Keep the value without its history: .item() for a scalar, .detach() otherwise."
    if store and store.fix:
        advice = "Cut the history where the value is stored. The tensor itself stays usable for training."
    if store and not store.trains:
        advice += " No backward pass runs in this loop, so torch.no_grad() around it would work too, and run faster."
    return advice
