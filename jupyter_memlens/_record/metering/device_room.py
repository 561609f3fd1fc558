"""How much more each device can take."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from time import perf_counter

from jupyter_memlens._platform.probes.devices import DeviceMemory, read_capacity
from jupyter_memlens._recording.readings import Headroom

_REREAD_SECONDS = 1.0  # other processes come and go


class DeviceRoom:
    def __init__(self) -> None:
        self._thread = threading.get_ident()
        self._capacities: dict[str, int] = {}
        self._read_at = 0.0

    def follow(self, devices: Mapping[str, DeviceMemory], *, now: bool = False) -> None:
        is_due = now or devices.keys() != self._capacities.keys() or perf_counter() - self._read_at > _REREAD_SECONDS
        if not (devices and is_due) or threading.get_ident() != self._thread:
            return
        self._read_at = perf_counter()
        self._capacities = {
            name: read_capacity(name, memory) or self.capacity(name, memory) for name, memory in devices.items()
        }

    def capacity(self, name: str, memory: DeviceMemory) -> int:
        """The most that torch can reserve; 0 where that is unknown."""
        return self._capacities.get(name, memory.total)

    def headrooms(self, devices: Mapping[str, DeviceMemory]) -> list[Headroom]:
        return [
            Headroom(name, name, self.capacity(name, memory) - _unusable(name, memory) - memory.allocated)
            for name, memory in devices.items()
            if memory.total
        ]


def _unusable(name: str, memory: DeviceMemory) -> int:
    """What was reserved and yet held no tensor even at the peak, and cannot be handed back."""
    beyond_peak = max(0, memory.reserved - max(memory.peak, memory.allocated))
    if name == "mps":  # its limit is on the driver's bytes, Metal's own among them
        return beyond_peak if memory.peak else 0
    return min(memory.inactive_split, beyond_peak)
