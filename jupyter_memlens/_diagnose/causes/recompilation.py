"""`recompilation`: a compiler's cache gains an entry as the loop goes on."""

from __future__ import annotations

from collections.abc import Iterator

from jupyter_memlens._diagnose.attribution import Attribution
from jupyter_memlens._diagnose.growth import trend_of
from jupyter_memlens._diagnose.loop_memory import LoopMemory, place_at
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.compilations import CompiledFunction
from jupyter_memlens._report.model import Finding
from jupyter_memlens._units import format_bytes, plural

_COMPILERS = {"jax": "JAX", "torch": "torch.compile"}


def find_recompilation(attribution: Attribution) -> Iterator[Finding]:
    memory = attribution.memory
    functions = sorted(memory.compiled_functions, key=lambda function: (-function.times, function.first))
    size = attribution.compiled
    if not functions or not size:
        return
    function = functions[0]
    goes_on = trend_of(memory.rows, lambda reading: reading.compiled).is_growing and memory.trend.is_growing
    if goes_on and function.times > 2 and memory.is_alarming(size):
        finding = _goes_on(memory, function, size)
    elif size > thresholds.NOTABLE:
        finding = _has_stopped(memory, function, size)
    else:
        return
    place_at(finding, function.stack)
    finding.exact = False
    finding.evidence += _describe(function, functions[1:])
    yield finding


def _goes_on(memory: LoopMemory, function: CompiledFunction, size: float) -> Finding:
    rate = size / max(1, memory.span)
    summary = (
        f"{_COMPILERS[function.compiler]} compiles `{function.function}` again and again, and keeps every version: "
        f"{memory.growth_text(rate, size)}."
    )
    finding = memory.finding("recompilation", True, summary, size, rate)
    finding.advice = function.difference.advice if function.difference else ""
    return finding


def _has_stopped(memory: LoopMemory, function: CompiledFunction, size: float) -> Finding:
    last = next(row for row in memory.rows if row.reading.compiled == memory.last.compiled)
    summary = f"Compiled code took {format_bytes(size)}, and memory levelled off."
    if last.x < memory.span:
        summary += f" Nothing was compiled after the first {memory.moment_text(last.x)}."
    return memory.finding("bounded", False, summary, size)


def _describe(function: CompiledFunction, others: list[CompiledFunction]) -> Iterator[str]:
    yield f"`{function.function}` was compiled {plural(function.times, 'time')}."
    if function.difference:
        yield f"The last time, {function.difference.text}."
    if others:
        times = sum(other.times for other in others)
        yield f"{plural(len(others), 'other function')} had {plural(times, 'compilation')} in all."
