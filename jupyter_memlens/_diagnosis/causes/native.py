"""Growth that no variable holds: `native` memory, or objects and graphs that only C code refers to."""

from __future__ import annotations

from jupyter_memlens._diagnosis.pool import Pool
from jupyter_memlens._evidence import Holding
from jupyter_memlens._model import Finding
from jupyter_memlens._units import format_bytes


def native_finding(pool: Pool, size: float) -> Finding:
    rate = size / max(1, pool.span)
    summary = f"Memory{pool.where} that no Python object accounts for keeps growing: {pool.growth_text(rate, size)}."
    finding = _at_its_line(pool, pool.finding("native", True, summary, size, rate))
    finding.exact = False
    finding.evidence.append("No variable, module or library holds it.")
    if pool.evidence.cleanup:
        finding.evidence.append("Neither gc.collect() nor del gives it back.")
    if not pool.evidence.sees_heap:
        finding.evidence.append("Here it cannot be told from freed memory that the allocator keeps.")
    finding.advice = (
        "C code allocates this and never frees it. Look for a missing free(), close() or release on that line, "
        "or run that stage in a worker process that is restarted now and then."
    )
    return finding


def unowned_finding(pool: Pool, holdings: list[Holding], size: float) -> Finding:
    rate = size / max(1, pool.span)
    types = ", ".join(dict.fromkeys(each.path[0].name for each in holdings if each.grown > size / 20))
    graphs = [each for each in holdings if each.is_graph and each.grown > size / 20]
    what = "Autograd graphs" if graphs else f"{types} objects"
    summary = f"{what} that no variable holds pile up{pool.where}: {pool.growth_text(rate, size)}."
    finding = _at_its_line(pool, pool.finding("graph" if graphs else "objects", True, summary, size, rate))
    largest = max(graphs or holdings, key=lambda each: each.grown)
    finding.path, finding.saved, finding.exact = largest.hops, largest.saved, False
    finding.evidence.append(f"`{largest.holder}` keeps {format_bytes(largest.kept)}, and only C code refers to it.")
    if pool.evidence.cleanup:
        finding.evidence.append("gc.collect() does not free it.")
    finding.advice = (
        "This is a cycle through C++, which the collector cannot see. In a custom Function, use "
        "ctx.save_for_backward() for outputs; instead of backward(create_graph=True), use torch.autograd.grad()."
        if graphs
        else "A registry written in C (atexit, a callback table) or a cycle through a numpy or pandas object cell "
        "keeps them. Unregister each object when done, or make the reference back a weakref."
    )
    return finding


def _at_its_line(pool: Pool, finding: Finding) -> Finding:
    if store := pool.evidence.unheld_store:
        finding.location, finding.calls = store.location, store.calls
    return finding
