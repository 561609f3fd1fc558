"""`allocator`: freed memory that malloc or a device's cache keeps."""

from __future__ import annotations

from collections.abc import Iterator

from jupyter_memlens._diagnose.attribution import Attribution
from jupyter_memlens._diagnose.loop_memory import LoopMemory
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.readings import HOST, PINNED, Reading, has_library_pool
from jupyter_memlens._report.model import Finding
from jupyter_memlens._units import format_bytes


def find_allocator(attribution: Attribution) -> Iterator[Finding]:
    memory = attribution.memory
    size = attribution.kept_by_allocator + attribution.shown_to_be_free
    if size < thresholds.ALARM:
        return
    if not memory.is_host:
        yield _on_device(memory, size, attribution.idle(memory.last))
        return
    pinned = _pinned_cache(memory.last) - _pinned_cache(memory.loop.rows[0].reading)
    if pinned > size / 2:
        yield _in_pinned_cache(memory, pinned)
        return
    # Room for an iteration's temporaries is in use again at the next one.
    working_room = max((peak.size for peak in memory.loop.peaks if peak.device == HOST), default=0)
    if size >= 1.5 * working_room:
        in_library = attribution.shown_to_be_free > size / 2 and has_library_pool(memory.last)
        yield _in_library(memory, size) if in_library else _on_host(memory, size)


def _on_host(memory: LoopMemory, size: float) -> Finding:
    summary = f"{format_bytes(size)} was freed, but not yet returned to the system. That memory is not a leak."
    finding = memory.finding("allocator", False, summary, size, size / max(1, memory.span))
    if trim := memory.recording.trim:
        returned = "all" if trim.returned >= size else format_bytes(trim.returned)
        finding.evidence.append(
            f"To check that, memlens asked for it back after the loop, and malloc returned {returned} of it."
        )
    finding.advice = (
        "Nothing has to change unless memory runs short. Small results that are kept between large temporary arrays "
        "leave gaps that malloc cannot return. To avoid them, write the results into one preallocated array, or keep "
        "them as Python numbers."
    )
    if memory.recording.has_glibc_malloc:
        finding.advice += (
            " Or call `ctypes.CDLL(None).malloc_trim(0)` now and then, or start Python with "
            "`MALLOC_MMAP_THRESHOLD_=65536` in the environment."
        )
    return finding


def _pinned_cache(reading: Reading) -> int:
    return reading.pools[PINNED].free if PINNED in reading.pools else 0


def _in_pinned_cache(memory: LoopMemory, size: float) -> Finding:
    summary = f"{format_bytes(size)} of pinned host memory was freed, and torch keeps it for reuse."
    finding = memory.finding("allocator", False, summary, size)
    finding.advice = (
        "torch keeps pinned blocks of each size for reuse, and does not return them to the system. "
        "Pad batches to a few sizes, or pass pin_memory=False to the DataLoader."
    )
    return finding


def _in_library(memory: LoopMemory, size: float) -> Finding:
    summary = f"{format_bytes(size)} was freed, but a library's memory pool had not returned it to the system."
    finding = memory.finding("allocator", False, summary, size)
    finding.evidence.append("The pool gave it back when it was asked to, after the loop.")
    return finding


def _on_device(memory: LoopMemory, size: float, idle: int) -> Finding:
    summary = f"{format_bytes(size)}{memory.where} was freed, and torch keeps it for reuse. That memory is not a leak."
    finding = memory.finding("allocator", False, summary, size)
    split = memory.recording.inactive.get(memory.device, 0)
    empty_cache = f"torch.{memory.device.partition(':')[0]}.empty_cache()"
    finding.evidence.append(
        f"Of the {format_bytes(idle)} in torch's cache, {format_bytes(split)} lies in blocks that are partly in use."
    )
    if split <= idle / 2:
        finding.advice = (
            f"{empty_cache} would hand about {format_bytes(idle - split)} back to other processes. "
            "This one reuses the cache anyway, and empties it before it runs out."
        )
        return finding
    finding.advice = f"{empty_cache} would not help: the cache is fragmented. Pad inputs to a few sizes."
    if memory.device in memory.recording.expandable:
        finding.advice += " Or restart with PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True in the environment."
    return finding
