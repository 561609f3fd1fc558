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
# What to do, by a part of the holder's path or a type on the way to the memory.
_ADVICE = {
    ("_lru_cache_wrapper",): (
        "A functools cache keeps every argument and result, and on a method every instance. "
        "Give it a maxsize, or use functools.cached_property."
    ),
    ("._forward_hooks", "._forward_pre_hooks", "._backward_hooks"): (
        "A hook is registered again and again. Register it once, or call remove() on its handle when done."
    ),
    (".figs",): "pyplot keeps every figure until it is closed. Call plt.close(fig) after saving it.",
    (".__defaults__", ".__kwdefaults__"): (
        "A default argument is built once and shared by all calls. Default to None, and build it inside the function."
    ),
    ("cycle",): (
        "itertools.cycle saves every item for its next round. "
        "Loop over the iterable again instead: chain.from_iterable(repeat(loader))."
    ),
    ("traceback",): (
        "A kept exception keeps its traceback, and with it every local of every frame. "
        "Keep repr(error), or call traceback.clear_frames()."
    ),
    ("Task", "Future"): (
        "A finished task or future keeps its result. "
        "Drop it once the result is used, for instance with add_done_callback(tasks.discard)."
    ),
    ("generator",): "A suspended generator keeps its locals. Keep less in them, or close it when done.",
    (".handlers", "LogRecord"): (
        "A logging handler, or the records that it buffers, stays for good. "
        "Add handlers once, and log text rather than objects."
    ),
}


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
    small = [holding for holding in unnamed if holding.grown > thresholds.MIN_GROWTH_TO_INSPECT]
    beside_leak = any(finding.leak for finding in findings)
    largest = sorted(small, key=lambda each: -each.grown)[:_MOST_REMARKS]
    return [_small_growth(attribution.memory, each, beside_leak=beside_leak) for each in largest]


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
            "These objects own C memory that cannot be measured, so the size is the process's growth."
        )
    finding.advice = _advise(holding)
    return finding


def _small_growth(memory: LoopMemory, holding: Holding, *, beside_leak: bool) -> Finding:
    remark = "too small to be the cause" if beside_leak else "too small to matter at this length"
    rate = memory.rate_text(holding.rate).removeprefix("+")
    summary = f"`{holding.holder}` grows {rate} ({format_bytes(memory.kept_now(holding))}): {remark}."
    return memory.held_finding("objects", False, summary, holding)


def _is_of_views(holding: Holding) -> bool:
    return holding.slack > holding.kept / 2


def _describe(holding: Holding, size: float) -> list[str]:
    if holding.new_items > 0:
        each = format_bytes(size / max(1, holding.items))
        evidence = [f"The {holding.type_name} has {plural(holding.items, 'item')}, of about {each} each."]
    else:
        evidence = ["The holder gains no items: what it has gets larger."]
    if _is_of_views(holding):
        evidence.append(
            f"They are views: {format_bytes(holding.slack)} of that is the rest of the arrays they were cut from."
        )
    if holding.capacity and holding.max_items:
        evidence.append(
            f"Its limit of {holding.max_items:,} items would take {format_bytes(holding.capacity)}, which does not fit."
        )
    if holding.released:
        evidence.append("It was let go after the loop, so the cost lasts only while the loop runs.")
    return evidence


def _advise(holding: Holding) -> str:
    if _is_of_views(holding):
        return (
            "A slice keeps its whole base alive. Store a copy: .copy() for numpy and pandas, .clone() for a tensor. "
            "Detaching would not help."
        )
    if holding.path[0].name == PRINTED:
        return "IPython keeps all that a cell prints. Print less, or free it afterwards with %memlens release."
    if holding.path[0].name in _IN_HISTORY:
        return "IPython keeps cell results and the last traceback. %memlens release frees them."
    if holding.path[0].name.startswith(ITERATOR):
        return "The iterator keeps what it has handed out. Clear each item when done with it, as element.clear() does."
    marks = {mark for hop in holding.hops for mark in (hop.step, hop.type)}
    if advice := next((advice for signs, advice in _ADVICE.items() if marks.intersection(signs)), None):
        return advice
    if holding.new_items <= 0:
        return (
            "Keep only the part that is needed. If all of it is, collect the pieces and join them once, after the loop."
        )
    return (
        "If these are results collected on purpose, this is what they cost. Otherwise keep a summary of each, "
        "bound the container (deque(maxlen=...)), or write them to disk as you go."
    )
