"""`graph`: tensors kept with their autograd history."""

from __future__ import annotations

from collections.abc import Iterator

from jupyter_memlens._diagnose.attribution import Attribution
from jupyter_memlens._diagnose.causes.opaque import hidden_in
from jupyter_memlens._diagnose.loop_memory import LoopMemory
from jupyter_memlens._recording.holdings import BackwardUse, Holding
from jupyter_memlens._recording.paths import overlap
from jupyter_memlens._recording.run import InnerPile
from jupyter_memlens._report.model import Finding
from jupyter_memlens._units import format_bytes, plural

_FEWEST_ITEMS = 3  # of a pile; fewer are one history


def find_graphs(attribution: Attribution) -> Iterator[Finding]:
    memory = attribution.memory
    # A temporary with the same history, like the `output` beside a recurrent state, is freed along with that.
    lasting = [graph for graph in attribution.graphs if not graph.temporary] or attribution.graphs
    for holding in lasting:
        yield _growing(memory, holding, hidden_in(holding, attribution))
    piles = [pile for pile in memory.loop.inner_piles if pile.holding.device == memory.device]
    named = [graph.path for graph in attribution.graphs]
    for pile in sorted(piles, key=lambda pile: -pile.holding.kept):
        if not any(overlap(pile.holding.path, path) for path in named):
            named.append(pile.holding.path)
            yield _dropped_again(memory, pile)


def _growing(memory: LoopMemory, holding: Holding, unexplained: float) -> Finding:
    """`unexplained` is growth that the walk could not see behind this holder."""
    kept = memory.kept_now(holding) + unexplained
    rate = holding.rate + unexplained / max(1, memory.span)
    summary = f"`{holding.holder}` keeps autograd graphs alive{memory.where}: {memory.growth_text(rate, kept)}."
    finding = memory.held_finding("graph", True, summary, holding)
    if unexplained:
        finding.kept_bytes, finding.bytes_per_iteration, finding.exact = round(kept), memory.per_iteration(rate), False
    return explain_graphs(finding, holding)


def _dropped_again(memory: LoopMemory, pile: InnerPile) -> Finding:
    holding = pile.holding
    size = format_bytes(holding.kept)
    summary = f"`{holding.holder}` collects {size} of autograd graphs{memory.where} before it is dropped."
    finding = memory.held_finding("graph", True, summary, holding)
    finding.kept_bytes, finding.bytes_per_iteration, finding.exact = holding.kept, 0.0, holding.exact
    explain_graphs(finding, holding)
    finding.evidence.append(
        f"They add up over the loop at {pile.loop.file}:{pile.loop.line}, and no backward pass was seen to need them."
    )
    return finding


def explain_graphs(finding: Finding, holding: Holding) -> Finding:
    finding.evidence[:0] = _describe(holding, finding.kept_bytes)
    finding.fix = holding.store.fix if holding.store else None
    finding.advice = " ".join(_advise(holding, finding.kept_bytes))
    return finding


def _describe(holding: Holding, size: int) -> Iterator[str]:
    at_least = "" if holding.exact else "at least "
    own = format_bytes(holding.own_bytes)
    kept = format_bytes(size)
    yield (
        f"A tensor that is not detached keeps all that was computed on the way to it. Here {own} of data, in "
        f"{plural(holding.items, 'tensor')}, keeps {at_least}{kept} alive."
    )
    if holding.items < _FEWEST_ITEMS and holding.new_items <= 0:
        yield "Each new value is computed from the one before, so its graph includes all the earlier ones."
    if not (holding.saved or holding.is_whole) and holding.exact:
        yield "`backward()` has freed the saved activations, but the rest of each graph stays."


def _advise(holding: Holding, kept: int) -> Iterator[str]:
    store = holding.store
    if store and store.why_no_fix:
        yield f"Do not simply detach them. {store.why_no_fix}"
        yield _instead_of_detaching(holding)
        return
    freed = format_bytes(kept * (1 - holding.own_bytes / max(1, holding.kept, holding.own_bytes)))
    if holding.is_mostly_data:
        yield f"Detaching will not be enough: it frees {freed}, and the rest is the tensors' own data."
        yield "Keep a summary of each (a mean, a norm), keep fewer, or write them to disk as you go."
        return
    if store and store.fix:
        yield f"The edit frees about {freed} and keeps the values as tensors."
    elif holding.is_whole:
        yield f"If no later code calls backward() on them, store the values with `.detach()`. That frees about {freed}."
    else:
        yield f"Store the values with `.detach()`, which frees about {freed}."
    yield "If you only need a Python number, `.item()` works too."
    if store and store.only_evaluates:
        yield "This loop has no backward pass, so `torch.no_grad()` around it would also work, and run faster."


def _instead_of_detaching(holding: Holding) -> str:
    if holding.has_hooks:
        return "Read each gradient after its backward pass, and keep that in place of the tensor."
    if holding.usage.backward is BackwardUse.UNKNOWN:
        return "Profile the loop itself, so that memlens sees what each backward pass uses."
    if holding.new_items <= 0:
        return "Detach it between backward passes, if truncating its history is acceptable."
    return "Drop the stored tensors after each backward pass, or replace them with detached ones once it has run."
