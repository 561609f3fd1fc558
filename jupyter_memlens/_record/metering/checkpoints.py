"""Taking a checkpoint: every figure that can be read, at one moment, on the run's thread."""

from __future__ import annotations

import contextlib
import gc
import mmap
import sys
from collections.abc import Callable, Iterator, Mapping

from jupyter_memlens._libraries.registry import has_queued_work, read_pools
from jupyter_memlens._platform.probes.allocators import Heap
from jupyter_memlens._platform.probes.arenas import Arenas
from jupyter_memlens._platform.probes.devices import DeviceMemory, read_devices, read_pinned
from jupyter_memlens._platform.probes.heap import read_heap, untouched_bytes
from jupyter_memlens._platform.probes.process import Memory, open_process_probe, without_devices
from jupyter_memlens._platform.probes.shared_memory import count_open_files
from jupyter_memlens._platform.probes.small_objects import read_small_objects
from jupyter_memlens._platform.runtime.collector import collector_paused
from jupyter_memlens._record.metering.gauge import Gauge
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.readings import MALLOC, PINNED, PYTHON, DeviceReading, Pool, Reading

# The cost of a checkpoint is counted in free chunks of the heap, which malloc walks to give its figures.
_LEAST_COST = 2000
_PAGES_A_CHUNK = 10  # so many pages of a heap or a worker take as long to count
_NO_POOL = Pool(0, 0)


class CheckpointReader:
    """Its readings leave out what the profiler itself has taken. It passes each on to the gauge."""

    def __init__(self, gauge: Gauge, count_compilations: Callable[[], int] = lambda: 0) -> None:
        self._gauge = gauge
        self._count_compilations = count_compilations
        self._process = open_process_probe()
        self._arenas = Arenas()
        self._own = Reading()
        self._ours_to_free = 0  # what our work has allocated, and the garbage that it is collecting
        self._is_working = False
        self._cost_of_workers = 0
        self.cost_of_heap = _LEAST_COST
        self.latest = Reading()  # with the profiler's share
        self.latest_rss = 0  # as `read_rss` would have given it then

    @property
    def cost(self) -> int:
        """Of another checkpoint like the latest."""
        return self.cost_of_heap + self._cost_of_workers

    @property
    def own_private(self) -> int:
        return self._own.private

    def read_rss(self) -> int:
        """All that is resident, mapped files included, and what the devices hold. It takes microseconds."""
        return _rss_of(self._process.read(), read_devices())

    def read(self) -> Reading:
        """This process alone."""
        return _difference(self._measure(), self._own)

    def read_with_workers(self) -> Reading:
        workers = self._gauge.workers.read()
        self._cost_of_workers = sum(worker.anonymous for worker in workers) // (mmap.PAGESIZE * _PAGES_A_CHUNK)
        reading = self.read()._replace(workers=sum(worker.private for worker in workers))
        return reading._replace(open_files=count_open_files()) if workers else reading

    @contextlib.contextmanager
    def own_work(self, *, follows_checkpoint: bool = False) -> Iterator[None]:
        """Books the memory that comes or goes in here as ours. A checkpoint that was just taken saves a reading."""
        if self._is_working:
            yield
            return
        # Our own allocations since the checkpoint may have set off the collector, which frees the user's memory.
        is_unchanged = follows_checkpoint and self.latest.collected == _collected_so_far()
        before = self.latest if is_unchanged else self._measure()
        try:
            self._is_working = self._gauge.is_paused = True
            yield
        finally:
            try:
                self._book_as_own(before, self._measure())
            finally:
                self._is_working = self._gauge.is_paused = False

    def collect(self) -> tuple[Reading, Reading]:
        """Runs the collector, and returns the readings from before and after."""
        before = self.read()
        gc.collect()
        after = self.read()
        if self._is_working:
            self._ours_to_free += before.allocated - after.allocated
        return before, after

    def _book_as_own(self, before: Reading, after: Reading) -> None:
        """Adds a change to the profiler's share, unless another thread made it. Its frees would look like growth."""
        freed = before.allocated - after.allocated
        if before.has_queued_work and freed > 0:  # that work has ended meanwhile
            return
        if freed > self._ours_to_free + thresholds.NOISE:
            return
        self._ours_to_free = max(0, self._ours_to_free - freed)
        self._own = _difference(after, _difference(before, self._own))

    @collector_paused()  # or some figures would be from before a collection, and others from after it
    def _measure(self) -> Reading:
        is_queued = has_queued_work()  # first, so that work which ends meanwhile counts as queued
        devices = read_devices()
        process = self._process.read()
        self.latest_rss = _rss_of(process, devices)
        memory = without_devices(process, devices)
        heap = read_heap()
        self.latest = Reading(
            private=memory.private,
            shared=memory.shared,
            file_backed=memory.file_backed,
            pools=self._read_pools(heap, memory) if heap else {},
            collected=_collected_so_far(),
            modules=len(sys.modules),
            devices={name: DeviceReading(device.allocated, device.reserved) for name, device in devices.items()},
            compiled=self._count_compilations(),
            has_queued_work=is_queued,
        )
        if heap and devices and (pinned := read_pinned()):
            self.latest = _with_pinned(self.latest, pinned)
        self._gauge.device_room.follow(devices)
        self._gauge.note(memory, devices, heap)
        return self.latest

    def _read_pools(self, heap: Heap, memory: Memory) -> dict[str, Pool]:
        self.cost_of_heap = _LEAST_COST + heap.free_chunks + heap.in_arenas // (mmap.PAGESIZE * _PAGES_A_CHUNK**2)
        untouched = sum(untouched_bytes(region.start, len(region)) for region in self._arenas.regions(heap))
        not_resident = max(0, untouched - memory.swapped)
        pools = {MALLOC: Pool(heap.in_use, max(0, heap.free - not_resident))}
        if small_objects := read_small_objects():
            pools[PYTHON] = small_objects
        return pools | read_pools()


def _rss_of(memory: Memory, devices: Mapping[str, DeviceMemory]) -> int:
    on_devices = sum(device.allocated for device in devices.values())
    return memory.private + memory.shared + memory.file_backed + on_devices


def _collected_so_far() -> int:
    return sum(generation["collected"] for generation in gc.get_stats())


def _with_pinned(reading: Reading, pinned: Pool) -> Reading:
    """The driver maps it as shared memory, where it would count as in use a second time."""
    mapped = min(reading.shared, pinned.in_use + pinned.free)
    pools = {**reading.pools, PINNED: pinned}
    return reading._replace(private=reading.private + mapped, shared=reading.shared - mapped, pools=pools)


def _difference(reading: Reading, share: Reading) -> Reading:
    """The reading without a share of its private memory, its pools and its devices."""
    pools = {}
    for name, pool in reading.pools.items():
        other = share.pools.get(name, _NO_POOL)
        pools[name] = Pool(pool.in_use - other.in_use, pool.free - other.free)
    devices = {
        name: device._replace(allocated=device.allocated - share.on(name).allocated)
        for name, device in reading.devices.items()
    }
    return reading._replace(private=reading.private - share.private, pools=pools, devices=devices)
