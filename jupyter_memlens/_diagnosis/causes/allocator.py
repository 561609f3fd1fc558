"""`allocator`: freed memory that malloc or a device's cache keeps."""

from __future__ import annotations

from jupyter_memlens._diagnosis.pool import ALARM, Pool
from jupyter_memlens._model import Finding
from jupyter_memlens._units import format_bytes


def _idle(pool: Pool, levels: dict[str, int]) -> int:
    if pool.is_host:
        return levels["private"] + levels["shared"] - levels["live"]
    return levels.get(f"{pool.device} reserved", 0) - levels.get(f"{pool.device} allocated", 0)


def kept_by_allocator(pool: Pool) -> float:
    """How much more is taken than is alive, compared with the end of warm-up."""
    early = pool.rows[: max(1, min(3, len(pool.rows) // 8))]
    return _idle(pool, pool.rows[-1].levels) - max(_idle(pool, row.levels) for row in early)


def find_allocator(pool: Pool) -> Finding | None:
    size, cleanup = kept_by_allocator(pool), pool.evidence.cleanup
    if pool.is_host and pool.series == "resident":  # then most of that is alive, outside malloc
        freed = pool.change("private", "shared") - pool.change("resident")
        size = min(size, cleanup.trimmed or 0, freed + pool.retouched) if cleanup else 0
    # Room for an iteration's temporaries is in use again at the next one.
    working_room = max((peak.size for peak in pool.evidence.peaks if peak.device == pool.device), default=0)
    if size < ALARM or (pool.is_host and size < 1.5 * working_room):
        return None
    return _on_host(pool, size) if pool.is_host else _on_device(pool, size)


def _on_host(pool: Pool, size: float) -> Finding:
    summary = f"RSS rose {format_bytes(size)} beyond what is alive: malloc keeps memory that has been freed."
    finding = pool.finding("allocator", False, summary, size, size / max(1, pool.span))
    cleanup = pool.evidence.cleanup
    if cleanup and cleanup.trimmed is not None:
        finding.evidence.append(f"A heap trim after the loop gave {format_bytes(cleanup.trimmed)} back to the OS.")
    finding.advice = (
        "Small long-lived allocations between large temporary ones fragment the heap, and it can still exhaust memory. "
        "Write results into a preallocated array or keep them as Python numbers, call "
        "ctypes.CDLL(None).malloc_trim(0) now and then, or start Python with MALLOC_MMAP_THRESHOLD_=65536."
    )
    return finding


def _on_device(pool: Pool, size: float) -> Finding:
    summary = (
        f"Reserved memory on {pool.device} rose {format_bytes(size)} beyond what is allocated: torch's cache keeps it."
    )
    finding = pool.finding("allocator", False, summary, size)
    idle, split = _idle(pool, pool.rows[-1].levels), pool.evidence.inactive.get(pool.device, 0)
    empty_cache = f"torch.{pool.device.partition(':')[0]}.empty_cache()"
    finding.evidence.append(
        f"{format_bytes(idle)} is cached, of which {format_bytes(split)} lies in blocks that are partly in use."
    )
    finding.advice = (
        f"{empty_cache} would not help: the cache is fragmented. Pad inputs to a few sizes, or set "
        "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
        if split > idle / 2
        else f"{empty_cache} would hand about {format_bytes(idle - split)} back to other processes. "
        "This one reuses the cache anyway, and empties it before it runs out."
    )
    return finding
