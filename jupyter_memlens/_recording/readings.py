"""Levels of memory, in bytes."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

HOST = "cpu"
THROTTLE = "the cgroup's memory.high"  # the name of a limit


class DeviceReading(NamedTuple):
    allocated: int = 0
    reserved: int = 0
    peak: int = 0  # the most that was allocated since the row before


class Reading(NamedTuple):
    """The process at one moment, less what the profiler has taken. Of the heap's figures only the changes count."""

    private: int = 0
    shared: int = 0
    file_backed: int = 0
    workers: int = 0
    workers_read_at: float = 0  # they are read less often than the process
    heap: int = 0  # what malloc has in use, and shared memory
    live: int = 0  # that, and Python's small objects
    occupied: int = 0  # resident memory, less what malloc has free
    claimed: int = 0  # the same for address space, touched or not
    collected: int = 0  # objects that the collector has freed so far
    peak: int = 0  # the highest private memory since the row before
    devices: Mapping[str, DeviceReading] = MappingProxyType({})

    @property
    def resident(self) -> int:
        """What the OS cannot take back."""
        return self.private + self.shared

    @property
    def in_use(self) -> int:
        """Everything alive, in this process and on its devices."""
        return self.live + sum(device.allocated for device in self.devices.values())

    def on(self, device: str) -> DeviceReading:
        return self.devices.get(device, DeviceReading())


class Row(NamedTuple):
    """One point of a timeline."""

    x: float
    seconds: float
    reading: Reading


class Headroom(NamedTuple):
    limit: str
    device: str
    size: int


class WorkerGrowth(NamedTuple):
    pid: int
    name: str
    private: int
    anonymous: int  # stays flat where the growth is copy-on-write
