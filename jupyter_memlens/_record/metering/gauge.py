"""Quick readings for the guard, the chart and the peaks. No verdict rests on them, so any thread may take one."""

from __future__ import annotations

from time import perf_counter

from jupyter_memlens._platform.probes.allocators import Heap
from jupyter_memlens._platform.probes.devices import DeviceMemory, read_devices
from jupyter_memlens._platform.probes.heap import read_heap
from jupyter_memlens._platform.probes.limits import ThrottleProbe
from jupyter_memlens._platform.probes.process import Memory, open_process_probe, without_devices
from jupyter_memlens._record.metering.device_room import DeviceRoom
from jupyter_memlens._record.metering.windows import Levels, Window
from jupyter_memlens._record.metering.workers import WorkerGauge
from jupyter_memlens._recording.readings import HOST, THROTTLE, DeviceReading, Headroom, Reading

FEW_FREE_CHUNKS = 10_000  # up to here, a reading of malloc's figures is quick


class Gauge:
    """It takes no lock, which an interrupt could leave held."""

    def __init__(self) -> None:
        self._process = open_process_probe()
        self._throttle = ThrottleProbe()
        self._windows: list[Window] = []
        self.blind_spots = self._process.blind_spots
        self.workers = WorkerGauge()
        self.device_room = DeviceRoom()
        self.devices = read_devices()
        self.memory = without_devices(self._process.read(), self.devices)
        self._high_water = self.memory.high_water
        self.reads_malloc = False  # until a checkpoint has shown that to be quick
        self.is_paused = False  # the profiler is at work, which is no peak of the user's
        self.levels = Levels()
        self.read_at = 0.0
        self.note(self.memory, self.devices, None)

    @property
    def used(self) -> int:
        """What counts against a limit, the profiler's share included."""
        return self.memory.private + self.memory.shared + self.workers.total

    def headrooms(self) -> list[Headroom]:
        """To the limits that no guard watches."""
        headrooms = self.device_room.headrooms(self.devices)
        throttle = self._throttle.headroom()
        if throttle is not None:
            headrooms.insert(0, Headroom(THROTTLE, HOST, throttle))
        return headrooms

    def read(self, *, with_malloc: bool = False) -> Levels:
        """malloc's figures are read where that is quick, or is asked for."""
        devices = read_devices()
        memory = without_devices(self._process.read(), devices)
        return self.note(memory, devices, read_heap() if with_malloc or self.reads_malloc else None)

    def sample(self) -> Levels:
        """From another thread. A reading that the run's own has overtaken is dropped: it would repeat a record."""
        latest = self.levels
        devices = read_devices()
        memory = without_devices(self._process.read(), devices)
        heap = read_heap() if self.reads_malloc else None
        return self.note(memory, devices, heap) if self.levels is latest else self.levels

    def note(self, memory: Memory, devices: dict[str, DeviceMemory], heap: Heap | None) -> Levels:
        """Takes in a reading, and tells the open windows of it."""
        earlier = self.devices
        self.memory = memory
        self.devices = devices
        self.read_at = perf_counter()
        if heap:
            self.reads_malloc = heap.free_chunks <= FEW_FREE_CHUNKS
        in_heap = heap.in_use + memory.shared if heap else 0
        allocated = {name: device.allocated for name, device in devices.items()}
        levels = self.levels = Levels(memory.private + memory.shared, in_heap, allocated)
        host_record = 0
        if memory.high_water > self._high_water:
            self._high_water = memory.high_water
            host_record = memory.high_water - memory.file_backed
        records = {name: now.peak for name, now in devices.items() if now.peak > earlier.get(name, now).peak}
        if self.is_paused:
            return levels
        for window in tuple(self._windows):
            window.note(levels)
            if host_record or records:
                window.note_records(Levels(host_record, 0, records))
        return levels

    def open_window(self) -> Window:
        window = Window(self.levels)
        self._windows.append(window)
        return window

    def close_window(self, window: Window | None) -> None:
        if window in self._windows:
            self._windows.remove(window)

    def as_reading(self) -> Reading:
        """The latest levels, for a row of the chart."""
        memory = self.memory
        devices = {name: DeviceReading(device.allocated, device.reserved) for name, device in self.devices.items()}
        return Reading(memory.private, memory.shared, memory.file_backed, self.workers.total, devices=devices)

    def with_peaks(self, reading: Reading, window: Window) -> Reading:
        """The reading, which is of this moment, with the highest levels that the window has seen."""
        devices = {
            name: device._replace(peak=max(device.allocated, window.devices.get(name, 0)))
            for name, device in reading.devices.items()
        }
        return reading._replace(peak=reading.private + max(0, window.resident - self.levels.resident), devices=devices)
