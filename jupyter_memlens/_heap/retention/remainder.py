"""The memory that no variable holds, so that the rows of `top` add up to the process."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from jupyter_memlens._heap.retention.regions import Regions
from jupyter_memlens._libraries.registry import free_in_pools
from jupyter_memlens._platform.probes.allocators import Heap
from jupyter_memlens._platform.probes.devices import read_devices
from jupyter_memlens._platform.probes.heap import read_heap
from jupyter_memlens._platform.probes.process import open_process_probe, without_devices
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.readings import HOST
from jupyter_memlens._report.model import Part
from jupyter_memlens._units import format_bytes

_TYPICAL_OBJECT = 64  # bytes


@dataclass(frozen=True)
class ProcessTotals:
    resident: int  # private and shared: mapped files are the OS's to take back
    heap: Heap | None
    small_objects: int
    devices: Mapping[str, tuple[int, int]]  # allocated and reserved
    free_in_pools: Mapping[str, int]  # by the library whose allocator keeps it


def read_totals() -> ProcessTotals:
    memory = open_process_probe().read()
    found = read_devices()
    memory = without_devices(memory, found)
    devices = {name: (each.allocated, each.reserved) for name, each in found.items()}
    return ProcessTotals(
        memory.private + memory.shared, read_heap(), sys.getallocatedblocks(), devices, free_in_pools()
    )


def unlisted(held: Mapping[str, int], listed: Mapping[str, int], name: str) -> list[Part]:
    """`held` is all that was found on each device, and `listed` what has a row."""
    rest = {device: size - listed.get(device, 0) for device, size in held.items()}
    return [Part(name, size, device=device) for device, size in rest.items() if size > 0]


def remainder(totals: ProcessTotals, held: Mapping[str, int], regions: Regions, *, in_notebook: bool) -> list[Part]:
    parts = list(_on_host(totals, max(0, totals.resident - held.get(HOST, 0)), regions, in_notebook))
    for device, (allocated, reserved) in totals.devices.items():
        parts += [
            Part("libraries", allocated - held.get(device, 0), "tensors that no variable holds", device),
            Part("free but not returned", reserved - allocated, "`torch.cuda.empty_cache()` gives it back", device),
        ]
    return [part for part in parts if part.kept_bytes > 0]


def _on_host(totals: ProcessTotals, rest: int, regions: Regions, in_notebook: bool) -> Iterator[Part]:
    """malloc's figures are of addresses, which need not be resident, so each is held to what is left."""
    if totals.heap is None:
        yield Part("libraries, C heap and free memory", rest, "they cannot be told apart on this system")
        return
    in_pools = min(rest, sum(totals.free_in_pools.values()))
    rest -= in_pools
    objects = min(rest, _TYPICAL_OBJECT * max(0, totals.small_objects - regions.small_objects))
    in_c = min(rest - objects, max(0, totals.heap.in_use - regions.in_malloc))
    free = min(rest - objects - in_c, totals.heap.free)
    yield Part("libraries", rest - in_c - free, "Python itself and the modules that are imported")
    yield Part("C heap", in_c, "in use by the libraries' C code")
    keepers = [f"{name}'s memory pool" for name, size in totals.free_in_pools.items() if size >= thresholds.NOTABLE]
    reuse = f"{' and '.join(keepers)} keeps {format_bytes(in_pools)} of it" if keepers else "it will be used again"
    if in_notebook:
        reuse += "; `%memlens release` returns what it can to the system"
    yield Part("free but not returned", free + in_pools, reuse)
