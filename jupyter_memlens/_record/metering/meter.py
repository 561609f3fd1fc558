"""The levels of memory, from probes that are each kept to a budget, less what the profiler itself has taken."""

from __future__ import annotations

import contextlib
import gc
import operator
from collections.abc import Iterator
from time import perf_counter
from typing import NamedTuple

from jupyter_memlens._budget import Budget
from jupyter_memlens._platform.probes.devices import DeviceMemory, read_devices
from jupyter_memlens._platform.probes.heap import Heap
from jupyter_memlens._platform.probes.limits import ThrottleProbe
from jupyter_memlens._platform.probes.process import Memory, open_process_probe, without_devices
from jupyter_memlens._record.metering.device_room import DeviceRoom
from jupyter_memlens._record.metering.heap_gauge import WORTH_A_SLOW_TALLY, HeapGauge
from jupyter_memlens._record.metering.mapped_files import MappedFiles
from jupyter_memlens._record.metering.small_objects import SmallObjects
from jupyter_memlens._record.metering.windows import Gauges, Window
from jupyter_memlens._record.metering.workers import WorkerGauge
from jupyter_memlens._recording.readings import HOST, THROTTLE, DeviceReading, Headroom, Reading
from jupyter_memlens._units import MB

_STILL = MB // 2
_RECENT_SECONDS = 0.0005


class _HostLevels(NamedTuple):
    """The readings that the profiler's own work moves."""

    private: int = 0
    heap: int = 0
    live: int = 0
    occupied: int = 0
    claimed: int = 0

    def minus(self, other: _HostLevels) -> _HostLevels:
        return _HostLevels(*map(operator.sub, self, other))


class Meter:
    """Read from the run's thread and the sampler's. It takes no lock, which an interrupt could leave held."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._process = open_process_probe()
        self.blind_spots = self._process.blind_spots
        self.workers = WorkerGauge(budget)
        self._windows: list[Window] = []
        self.devices: dict[str, DeviceMemory] = read_devices()
        self.device_room = DeviceRoom()
        self._throttle = ThrottleProbe()
        self.is_busy = False  # with work of its own, which the readings would show
        self.own_seconds = 0.0  # spent on such work
        self._own = self._levels = _HostLevels()
        self.memory = self._last_read = self.read_host()
        self.mapped = MappedFiles(self.memory, budget.mapped_files)
        self._high_water, self._private_when_settled = self.memory.high_water, self.memory.private
        self._heap = HeapGauge(self.memory.private, budget.heap_tally)
        self._small_objects = SmallObjects(budget.small_objects)
        self.gauges = Gauges()
        self._latest = 0.0, Reading()
        self.sees_heap = self._heap.at(self.memory.private) is not None
        self.read(fresh=True)

    def read_host(self) -> Memory:
        memory = self._process.read()
        # Where the system charges the process for a device's memory, the two have to be of the same moment.
        is_charged = without_devices(memory, self.devices) is not memory
        return without_devices(memory, read_devices()) if is_charged else memory

    def headrooms(self) -> list[Headroom]:
        """To the limits that no guard watches."""
        throttle = self._throttle.headroom()
        on_host = [] if throttle is None else [Headroom(THROTTLE, HOST, throttle)]
        return on_host + self.device_room.headrooms(self.devices)

    @property
    def used(self) -> int:
        """What counts against a limit, the profiler's share included."""
        return self.memory.private + self.memory.shared + self.workers.total

    @property
    def reusable(self) -> int:
        """Of `used`, what malloc has free. Its own figure includes pages that it has handed back."""
        heap = self._heap.at(self.memory.private)
        if heap is None:
            return 0
        return max(0, min(heap.free, self.memory.private + self.memory.shared - self._levels.live - self._own.live))

    @property
    def misses_reuse(self) -> bool:
        """Memory that malloc had kept can be taken again with no reading moving."""
        return not (self.sees_heap and self._heap.is_cheap)

    def open_window(self) -> Window:
        window = Window(self.gauges)
        self._windows.append(window)
        return window

    def close_window(self, window: Window | None) -> None:
        if window in self._windows:
            self._windows.remove(window)

    def with_peaks(self, reading: Reading, window: Window) -> Reading:
        devices = {
            name: device._replace(peak=max(device.allocated, window.devices.get(name, 0)))
            for name, device in reading.devices.items()
        }
        return reading._replace(peak=reading.private + max(0, window.resident - self.gauges.resident), devices=devices)

    def sense(self, fresh: bool = False, *, with_tally: bool = False) -> Gauges:
        """The quick readings, which the open windows are told of."""
        device_records = self._sense_devices(fresh)
        self.memory = memory = self.read_host()
        was_tallied = self._heap.refresh_if_due(memory.private, fresh or with_tally) and self._heap.is_cheap
        heap = self._heap.at(memory.private) if was_tallied else None
        allocated = {name: device.allocated for name, device in self.devices.items()}
        gauges = Gauges(memory.private + memory.shared, heap.in_use + memory.shared if heap else 0, allocated)
        self.gauges = gauges  # which the other thread may replace at once
        host_record = 0
        if memory.high_water > self._high_water:
            self._high_water, host_record = memory.high_water, memory.high_water - memory.file_backed
        for window in () if self.is_busy else tuple(self._windows):
            window.note(gauges)
            if host_record or device_records:
                window.note_records(Gauges(host_record, 0, device_records))
        return gauges

    def _sense_devices(self, fresh: bool) -> dict[str, int]:
        """Returns the high-water marks that have moved."""
        earlier = self.devices
        if fresh or self._budget.devices.has_credit():
            with self._budget.devices.timing():
                self.devices = read_devices()
        return {
            name: now.peak for name, now in self.devices.items() if name in earlier and now.peak > earlier[name].peak
        }

    def read(self, fresh: bool = False) -> Reading:
        """`fresh` overrides the budgets of the probes that are cheap at present."""
        self.sense(fresh, with_tally=self._heap.has_much_free)
        self.workers.refresh_if_due(fresh)
        self.device_room.follow(self.devices)
        memory = self._last_read = self.memory
        self.mapped.follow(memory)
        self._levels = levels = self._host_levels(memory, fresh).minus(self._own)
        reading = Reading(
            private=max(0, levels.private),
            shared=memory.shared,
            file_backed=memory.file_backed,
            workers=self.workers.total,
            workers_read_at=self.workers.read_at,
            heap=levels.heap,
            live=levels.live,
            occupied=levels.occupied,
            claimed=levels.claimed,
            collected=sum(generation["collected"] for generation in gc.get_stats()),
            devices={name: DeviceReading(each.allocated, each.reserved) for name, each in self.devices.items()},
        )
        self._latest = perf_counter(), reading
        return reading

    def may_have_moved(self) -> bool:
        """Since the last full reading, by the quickest one."""
        if self.devices or self.workers.total:
            return True
        return any(abs(now - then) > _STILL for now, then in zip(self._process.read(), self._last_read, strict=True))

    def recent(self) -> Reading:
        taken, reading = self._latest
        return reading if perf_counter() - taken < _RECENT_SECONDS else self.read()

    def read_exactly(self, *, for_frees: bool = False) -> Reading:
        """Even a slow heap is tallied, if memory has moved: its estimate takes fragmentation for growth."""
        self._heap.settle(self.read_host().private, for_frees=for_frees)
        return self.read(fresh=True)

    def settle(self, *, for_frees: bool = False) -> Reading:
        """A reading that verdicts rest on, so the costly probes are read too. What has grown may have been freed."""
        self.workers.refresh()
        has_grown = self.read_host().private > self._private_when_settled + WORTH_A_SLOW_TALLY
        reading = self.read_exactly(for_frees=for_frees or has_grown)
        self._private_when_settled = self.memory.private
        self.device_room.follow(self.devices, now=True)
        return reading

    def _host_levels(self, memory: Memory, fresh: bool) -> _HostLevels:
        heap, resident = self._heap.at(memory.private), memory.private + memory.shared
        if heap is None:
            return _HostLevels(memory.private, resident, resident, resident, resident)
        small_objects = self._small_objects.size(memory.private - heap.in_use - heap.free, fresh)
        return _HostLevels(
            private=memory.private,
            heap=heap.in_use + memory.shared,
            live=heap.in_use + memory.shared + small_objects,
            occupied=resident - heap.free,
            claimed=memory.address_space + memory.shared - heap.free,
        )

    @contextlib.contextmanager
    def own_work(self) -> Iterator[None]:
        """Whatever memory comes or goes in here is the profiler's."""
        if self.is_busy:
            yield
            return
        tallies = self._heap.tallies
        reading, before, began = self.read_exactly(), self._levels, perf_counter()
        private = self.memory.private
        estimate = self._heap.at(private) if self._heap.tallies == tallies else None
        try:
            self.is_busy = True
            yield
        finally:
            try:
                self.read_exactly()
                self._own = self._own.minus(before.minus(self._levels)).minus(self._late_news(estimate, private))
                self._latest = 0.0, reading
            finally:
                self.own_seconds += perf_counter() - began
                self.is_busy = False

    def _late_news(self, estimate: Heap | None, private: int) -> _HostLevels:
        """What a tally has shown since an estimate, beyond what private memory has moved by: it happened before."""
        heap, moved = self._heap.at(self.memory.private), self.memory.private - private
        if estimate is None or heap is None:
            return _HostLevels()
        least, most = sorted((0, moved))
        in_use, free = (change - min(most, max(least, change)) for change in map(operator.sub, heap, estimate))
        return _HostLevels(heap=in_use, live=in_use, occupied=-free, claimed=-free)
