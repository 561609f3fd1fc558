"""Measuring how much memory each call of a function keeps, down to a kilobyte."""

from __future__ import annotations

import gc

from jupyter_memlens._libraries.registry import read_pools
from jupyter_memlens._platform.probes.devices import read_devices
from jupyter_memlens._platform.probes.heap import read_heap
from jupyter_memlens._platform.probes.small_objects import read_small_objects


def _bytes_in_use() -> int:
    """What the allocators and the devices have handed out, as far as they can be read."""
    size = sum(device.allocated for device in read_devices().values())
    size += sum(pool.in_use for pool in read_pools().values())
    if heap := read_heap():
        size += heap.in_use
        if small_objects := read_small_objects():
            size += small_objects.in_use
    return size


class CallGrowth:
    """Reads memory right before and after each call, so that the profiler's work between calls does not count.

    The first quarter of the calls is warm-up. The rest are two stretches, and growth counts only if both have it.
    """

    def __init__(self, calls: int) -> None:
        warm_up = calls // 4
        middle = (warm_up + calls) // 2
        self._growth = {range(warm_up, middle): 0, range(middle, calls): 0}
        self._before = 0
        self.sees_malloc = read_heap() is not None

    def begin_call(self, index: int) -> None:
        if any(index == stretch[0] for stretch in self._growth):
            gc.collect()
        self._before = _bytes_in_use()

    def end_call(self, index: int) -> None:
        for stretch in self._growth:
            if index == stretch[-1]:
                gc.collect()  # garbage in cycles is no leak
            if index in stretch:
                self._growth[stretch] += _bytes_in_use() - self._before

    def bytes_per_call(self) -> float:
        return min(growth / len(stretch) for stretch, growth in self._growth.items())
