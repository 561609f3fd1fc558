"""Growth that no variable holds: `native` memory, or objects and graphs that only C code refers to."""

from __future__ import annotations

import os
from collections.abc import Iterator

from jupyter_memlens._diagnose.attribution import Attribution
from jupyter_memlens._diagnose.causes.opaque import opaque_holder
from jupyter_memlens._diagnose.growth import Series
from jupyter_memlens._diagnose.loop_memory import LoopMemory
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.holdings import Holding
from jupyter_memlens._recording.native import OF_PYTHON_OBJECTS, RUNTIMES, UNKNOWN, NativeStack, is_in
from jupyter_memlens._recording.readings import has_library_pool
from jupyter_memlens._report.model import Finding
from jupyter_memlens._units import format_bytes, plural

_MOST_OTHER_STACKS = 2


def find_unheld(attribution: Attribution) -> Iterator[Finding]:
    memory = attribution.memory
    size = attribution.unexplained
    if not size or attribution.may_be_queued or opaque_holder(attribution):
        return
    is_alarming = memory.is_alarming(size, floor=thresholds.UNHELD_FLOOR)
    is_over = memory.loop.collection is not None
    if attribution.grown(attribution.unowned) >= size / 3:
        has_graphs = any(holding.is_graph and holding.grown > size / 20 for holding in attribution.unowned)
        if is_over and (is_alarming or has_graphs):  # until the collection they may be garbage
            yield _unowned(memory, attribution.unowned, size)
        return
    if is_alarming and memory.loop.has_searched and not may_be_free(memory):
        yield _with_stack(_native(memory, size), attribution)


def may_be_free(memory: LoopMemory) -> bool:
    """Whether growth that no object holds could be freed memory, which an allocator keeps without saying so."""
    if not memory.is_host:
        return False
    if not memory.sees_malloc:
        return True
    is_outside = memory.growth.series is Series.OCCUPIED
    return is_outside and has_library_pool(memory.last) and memory.recording.trim is None


def _native(memory: LoopMemory, size: float) -> Finding:
    rate = size / max(1, memory.span)
    summary = f"Memory{memory.where} keeps growing outside Python's objects: {memory.growth_text(rate, size)}."
    finding = _at_its_line(memory, memory.finding("native", True, summary, size, rate))
    finding.exact = False
    finding.evidence.append("No variable holds it, in your code or in any imported library.")
    if memory.loop.collection:
        finding.evidence.append("`gc.collect()` does not free it.")
    finding.advice = (
        "C code has allocated this memory and has not freed it. If the call allocates or opens something, free "
        "or close it when you are done. Otherwise run the call in a worker process that is restarted now and then."
    )
    return finding


def _with_stack(finding: Finding, attribution: Attribution) -> Finding:
    capture = attribution.memory.recording.native
    if not attribution.memory.is_host:
        return finding
    if capture is None:
        command = "%%memlens --native" if attribution.memory.recording.in_notebook else "memlens run --native"
        finding.advice += f" `{command}` shows which C function allocates it."
        return finding
    stacks = _suspects(attribution)
    if not stacks:
        finding.evidence += filter(None, [capture.why_none])
        return finding
    finding.native_stack = stacks[0].frames
    for stack in stacks[: 1 + _MOST_OTHER_STACKS]:
        left = f"{plural(stack.blocks, 'block')}, {format_bytes(stack.size)} in all"
        finding.evidence.append(
            f"{_allocator_of(stack)} did not free {left}, in a sample of {plural(capture.iterations, 'iteration')}."
        )
    return finding


def _suspects(attribution: Attribution) -> list[NativeStack]:
    """The stacks with a good part of the unexplained growth. Python's objects come last: a variable may hold those."""
    capture = attribution.memory.recording.native
    loop = attribution.memory.loop
    assert capture
    expected = attribution.unexplained / max(1, loop.steps) * capture.iterations
    if loop.axis == "second":  # its iterations are only estimated
        expected = (
            sum(stack.size for stack in capture.stacks) * attribution.unexplained / attribution.memory.trend.grown
        )
    large = [stack for stack in capture.stacks if stack.size >= thresholds.A_GOOD_PART * expected]
    of_c = [each for each in large if not is_in(each.frames[0].library, OF_PYTHON_OBJECTS)]
    return of_c or sorted(large, key=lambda each: abs(each.size - expected))[:1]


def _allocator_of(stack: NativeStack) -> str:
    frames = [frame for frame in stack.frames if not is_in(frame.library, RUNTIMES)] or stack.frames
    frame = next((frame for frame in frames if frame.function != UNKNOWN), frames[0])
    place = f"{os.path.basename(frame.file)}:{frame.line}" if frame.file and frame.line else None
    where = ", ".join(filter(None, [place, os.path.basename(frame.library or "")]))
    name = "A function with no symbol" if frame.function == UNKNOWN else f"`{frame.function}`"
    if frame is not frames[0]:
        name = f"Code called by {name}"
    return f"{name} ({where})" if where else name


def _unowned(memory: LoopMemory, holdings: list[Holding], size: float) -> Finding:
    rate = size / max(1, memory.span)
    types = ", ".join(dict.fromkeys(holding.path[0].name for holding in holdings if holding.grown > size / 20))
    graphs = [holding for holding in holdings if holding.is_graph and holding.grown > size / 20]
    what = "Autograd graphs" if graphs else f"{types} objects"
    summary = f"{what} that no variable holds pile up{memory.where}: {memory.growth_text(rate, size)}."
    finding = _at_its_line(memory, memory.finding("graph" if graphs else "objects", True, summary, size, rate))
    largest = max(graphs or holdings, key=lambda each: each.grown)
    finding.path, finding.saved, finding.exact = largest.hops, largest.saved, False
    finding.evidence.append(f"Most of it is kept by {largest.path[0].name} objects that only C code refers to.")
    if memory.loop.collection:
        finding.evidence.append("`gc.collect()` does not free it.")
    finding.advice = (
        "The usual cause is a reference cycle through autograd, which the garbage collector cannot see. In a custom "
        "Function, save outputs with `ctx.save_for_backward()`. In place of `backward(create_graph=True)`, use "
        "`torch.autograd.grad()`."
        if graphs
        else "A registry written in C (atexit, a callback table) or a cycle through a numpy or pandas object cell "
        "may keep them. Unregister each object when done, or make the reference back a weakref."
    )
    return finding


def _at_its_line(memory: LoopMemory, finding: Finding) -> Finding:
    if store := memory.loop.unheld_store:
        finding.location, finding.calls = store.location, store.calls
    return finding
