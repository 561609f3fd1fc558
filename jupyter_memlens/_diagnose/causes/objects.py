"""`objects`: tensors, arrays or other objects kept by a reference."""

from __future__ import annotations

from collections.abc import Iterator

from jupyter_memlens._diagnose.attribution import Attribution
from jupyter_memlens._diagnose.causes.opaque import hidden_in
from jupyter_memlens._diagnose.loop_memory import LoopMemory
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.holdings import Holding
from jupyter_memlens._recording.paths import ITERATOR, LAST_TRACEBACK, PRINTED
from jupyter_memlens._report.model import Finding
from jupyter_memlens._units import format_bytes, plural

_MOST_REMARKS = 3
_IN_HISTORY = ("Out", "_", "__", "___", LAST_TRACEBACK)


def find_objects(attribution: Attribution) -> Iterator[Finding]:
    """Several holders can be a leak together. Then those count that have a good part of it."""
    sizes = {holding: attribution.grown([holding]) + hidden_in(holding, attribution) for holding in attribution.objects}
    if not attribution.memory.is_alarming(sum(sizes.values())):
        return
    smallest = min(thresholds.ALARM, max(sizes.values()) / 2)
    for holding, size in sizes.items():
        if size >= smallest:
            yield _growing(attribution.memory, holding, hidden_in(holding, attribution))


def remarks_on_objects(attribution: Attribution, findings: list[Finding]) -> list[Finding]:
    """Holders that grow, but not by enough to matter."""
    named = {finding.holder for finding in findings}
    unnamed = [holding for holding in attribution.objects if holding.holder not in named]
    small = [
        holding for holding in unnamed if holding.grown > thresholds.MIN_GROWTH_TO_INSPECT and _grew_again(holding)
    ]
    beside_leak = any(finding.leak for finding in findings)
    largest = sorted(small, key=lambda each: -each.grown)[:_MOST_REMARKS]
    return [_small_growth(attribution.memory, each, beside_leak=beside_leak) for each in largest]


def _grew_again(holding: Holding) -> bool:
    """Whether it gained more than once. A value that was allocated once has no rate."""
    return holding.new_items > 1 or holding.progress.pace is not None


def _growing(memory: LoopMemory, holding: Holding, unexplained: float) -> Finding:
    """`unexplained` is growth that is taken to lie inside the holder's objects, where it cannot be measured."""
    kept = memory.kept_now(holding) + unexplained
    rate = holding.rate + unexplained / max(1, memory.span)
    summary = f"`{holding.holder}` keeps growing{memory.where}: {memory.growth_text(rate, kept)}."
    finding = memory.held_finding("objects", True, summary, holding)
    finding.evidence[:0] = _describe(holding, holding.kept + unexplained)
    if unexplained:
        finding.kept_bytes, finding.bytes_per_iteration, finding.exact = round(kept), memory.per_iteration(rate), False
        finding.evidence.append(
            "These objects keep their data in C, where it cannot be measured, so the size is the process's own growth."
        )
    finding.advice = _advise(holding)
    return finding


def _small_growth(memory: LoopMemory, holding: Holding, *, beside_leak: bool) -> Finding:
    remark = "too little to be the cause" if beside_leak else "too little to matter unless the loop runs far longer"
    size = format_bytes(memory.kept_now(holding))
    summary = f"`{holding.holder}` grows by {memory.rate_text(holding.rate)} and holds {size}, which is {remark}."
    return memory.held_finding("objects", False, summary, holding)


def _is_of_views(holding: Holding) -> bool:
    return holding.slack > holding.kept / 2


def _is_inside_library(holding: Holding) -> bool:
    """Whether only a library's code fills it, so that advice about the container would be no use to the reader."""
    names = [step.name for step in holding.path if step.kind in ("attribute", "local")]
    is_named_by_user = bool(names and holding.store and names[-1] in holding.store.location.source)
    return bool(holding.library) and not is_named_by_user


def _describe(holding: Holding, size: float) -> Iterator[str]:
    if holding.alike > 1:
        yield f"{holding.alike} {holding.type_name}s inside it grow together."
    elif holding.new_items > 0:
        each = format_bytes(size / max(1, holding.items))
        yield f"It holds {plural(holding.items, 'item')}, of about {each} each."
    else:
        yield f"`{holding.holder}` is one {holding.type_name}, which is larger after every iteration."
    if _is_inside_library(holding) and not holding.remedy:
        yield f"The library {holding.library} keeps this memory, and memlens knows of no setting that prevents it."
    elif _is_of_views(holding) and not holding.remedy:
        yield f"They are slices: {format_bytes(holding.slack)} of that is the rest of the arrays they were cut from."
    if holding.capacity and holding.max_items:
        full = format_bytes(holding.capacity)
        yield f"It stops at {holding.max_items:,} items, but those would take {full}, which does not fit in memory."
    if holding.released:
        yield "It was freed after the loop, so it takes memory only while the loop runs."


def _advise(holding: Holding) -> str:
    root = holding.path[0].name
    if root == PRINTED:
        return "IPython keeps all that a cell prints. Print less, or free it afterwards with `%memlens release`."
    if root in _IN_HISTORY:
        return "IPython keeps cell results and the last traceback. `%memlens release` frees them."
    if holding.remedy:
        return holding.remedy
    if root.startswith(ITERATOR):
        return "The iterator keeps what it has handed out. Clear each item after use, as `element.clear()` does."
    if _is_inside_library(holding):
        return ""
    if _is_of_views(holding):
        return (
            "A slice keeps the whole array that it was cut from. Store a copy: `.copy()` for numpy and pandas, "
            "`.clone()` for a tensor. Detaching would not help."
        )
    if holding.new_items <= 0:
        return (
            "Keep only the part that you need. If you need all of it, collect the pieces in a list and join them once, "
            "after the loop. That keeps as much, but saves a copy in every iteration."
        )
    return (
        "If you collect these on purpose, this is what they cost. Otherwise keep a summary of each, keep only the "
        "latest with `deque(maxlen=...)`, or write them to disk as you go."
    )
