"""`objects`: tensors, arrays or other objects kept by a reference."""

from __future__ import annotations

from jupyter_memlens._diagnosis.pool import Pool
from jupyter_memlens._evidence import PRINTED, Holding
from jupyter_memlens._model import Finding
from jupyter_memlens._units import format_bytes, plural

_IN_HISTORY = ("Out", "_", "__", "___", "sys.last_value", "sys.last_traceback")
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


def objects_finding(pool: Pool, holding: Holding, unexplained: float) -> Finding:
    """`unexplained` is growth that is taken to lie inside the holder's objects, where it cannot be measured."""
    kept = pool.kept_now(holding) + unexplained
    rate = holding.rate + unexplained / max(1, pool.span)
    summary = f"`{holding.holder}` keeps growing{pool.where}: {pool.growth_text(rate, kept)}."
    finding = pool.held_finding("objects", True, summary, holding)
    finding.evidence[:0] = _describe(holding, holding.kept + unexplained)
    if unexplained:
        finding.kept_bytes, finding.bytes_per_iteration, finding.exact = round(kept), pool.per_iteration(rate), False
        finding.evidence.append(
            "These objects own C memory that cannot be measured, so the size is the process's growth."
        )
    finding.advice = _advise(holding)
    return finding


def small_growth(pool: Pool, holding: Holding, *, beside_leak: bool) -> Finding:
    remark = "too small to be the cause" if beside_leak else "too small to matter at this length"
    rate = pool.rate_text(holding.rate).removeprefix("+")
    summary = f"`{holding.holder}` grows {rate} ({format_bytes(pool.kept_now(holding))}): {remark}."
    return pool.held_finding("objects", False, summary, holding)


def _is_of_views(holding: Holding) -> bool:
    return holding.slack > holding.kept / 2


def _describe(holding: Holding, size: float) -> list[str]:
    if holding.new_items > 0:
        each = format_bytes(size / max(1, holding.items))
        evidence = [f"The {holding.type_name} has {plural(holding.items, 'item')}, of about {each} each."]
    else:
        evidence = ["The holder gains no items: its value is replaced by a larger one."]
    if _is_of_views(holding):
        evidence.append(
            f"They are views: {format_bytes(holding.slack)} of that is the rest of the arrays they were cut from."
        )
    if holding.capacity and holding.max_items:
        evidence.append(
            f"Its limit of {holding.max_items:,} items would take {format_bytes(holding.capacity)}, which does not fit."
        )
    if holding.released or holding.path[0].kind == "local":
        evidence.append("It is let go after the loop, so the cost lasts only while the loop runs.")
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
