"""Levels of memory, in bytes."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

HOST = "cpu"
MALLOC = "malloc"  # names of pools
PYTHON = "Python"
PINNED = "torch's pinned memory"
THROTTLE = "the cgroup's memory.high"  # the name of a limit


class DeviceReading(NamedTuple):
    allocated: int = 0
    reserved: int = 0
    peak: int = 0  # the most that was allocated since the row before


class Pool(NamedTuple):
    """The figures of one allocator."""

    in_use: int
    free: int = 0  # resident, and kept for reuse


class Reading(NamedTuple):
    """The process at one moment. A checkpoint's leaves out what the profiler has taken, so only its changes count."""

    private: int = 0
    shared: int = 0
    file_backed: int = 0
    workers: int = 0
    pools: Mapping[str, Pool] = MappingProxyType({})  # by allocator; empty where malloc's figures were not read
    collected: int = 0  # objects that the collector has freed so far
    modules: int = 0  # imported so far
    peak: int = 0  # the highest private memory since the row before; a lower bound, where it comes from samples
    devices: Mapping[str, DeviceReading] = MappingProxyType({})
    open_files: int = 0  # read only while there are workers
    compiled: int = 0  # compilations so far
    has_queued_work: bool = False  # whose inputs and results are alive until it is done

    @property
    def resident(self) -> int:
        """What the OS cannot take back."""
        return self.private + self.shared

    @property
    def free(self) -> int:
        """What the allocators are known to keep for reuse."""
        return sum(pool.free for pool in self.pools.values())

    @property
    def occupied(self) -> int:
        """Resident memory that is not known to be free."""
        return self.resident - self.free

    @property
    def allocated(self) -> int:
        """What the allocators have handed out, and shared memory. Without their figures, all that is resident."""
        if not self.pools:
            return self.resident
        return self.shared + sum(pool.in_use for pool in self.pools.values())

    @property
    def on_devices(self) -> int:
        return sum(device.allocated for device in self.devices.values())

    def on(self, device: str) -> DeviceReading:
        return self.devices.get(device, DeviceReading())


def has_library_pool(reading: Reading) -> bool:
    """Whether a library has an allocator of its own. Its free pages are known only once it is asked for them."""
    return bool(reading.pools.keys() - {MALLOC, PYTHON, PINNED})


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
