"""The levels of memory, from probes that are each kept to a budget, less what the profiler itself has taken."""

from __future__ import annotations

import contextlib
import gc
from collections import Counter
from collections.abc import Iterator
from time import perf_counter

from jupyter_memlens._metering.budget import Pacer
from jupyter_memlens._metering.heap_gauge import HeapGauge
from jupyter_memlens._metering.mapped_files import MappedFiles
from jupyter_memlens._metering.small_objects import SmallObjects
from jupyter_memlens._metering.windows import HEAP, RESIDENT, Window
from jupyter_memlens._metering.workers import Children
from jupyter_memlens._probes.devices import DeviceMemory, read_devices
from jupyter_memlens._probes.process import Memory, open_process_probe
from jupyter_memlens._units import MB

Levels = dict[str, int]

_STILL = MB // 2
_RECENT = 0.0005
_OWN = ("private", "live", "resident", "claimed", "heap")


def pressure(levels: Levels) -> int:
    """One figure for everything alive in this process and on its devices."""
    return levels["live"] + sum(size for name, size in levels.items() if name.endswith(" allocated"))


class Meter:
    """Read from the run's thread and the sampler's. It takes no lock, which an interrupt could leave held."""

    def __init__(self) -> None:
        self._process = open_process_probe()
        self.blind_spots = self._process.blind_spots
        self.children = Children()
        self.windows: list[Window] = []
        self.devices: dict[str, DeviceMemory] = {}
        self.is_busy = False  # with work of its own, which the readings would show
        self._devices_pacer = Pacer(0.05, 0.005)
        self._own: Counter[str] = Counter()
        self.memory = self._last_read = self._process.read()
        self.mapped = MappedFiles(self.memory)
        self._high_water = self.memory.high_water
        self._heap = HeapGauge(self.memory.private)
        self._small_objects = SmallObjects()
        self.gauges: dict[str, int] = {}
        self._latest: tuple[float, Levels] = 0.0, {}
        self.sees_heap = self._heap.at(self.memory.private) is not None
        self.read(fresh=True)

    def close(self) -> None:
        self._process.close()

    @property
    def used(self) -> int:
        """What counts against a limit, the profiler's share included."""
        return self.memory.private + self.memory.shared + self.children.total

    @property
    def misses_reuse(self) -> bool:
        """Memory that malloc had kept can be taken again with no reading moving."""
        return not (self.sees_heap and self._heap.is_cheap)

    def open_window(self) -> Window:
        window = Window(self.gauges)
        self.windows.append(window)
        return window

    def close_window(self, window: Window | None) -> None:
        if window in self.windows:
            self.windows.remove(window)

    def sense(self, fresh: bool = False) -> dict[str, int]:
        """The quick readings, which the open windows are told of."""
        self.memory = memory = self._process.read()
        gauges = {RESIDENT: memory.private + memory.shared}
        is_read = self._heap.refresh_if_due(memory.private, fresh)
        if is_read and self._heap.is_cheap and (heap := self._heap.at(memory.private)):
            gauges[HEAP] = heap.in_use + memory.shared
        records = self._sense_devices(gauges, fresh)
        if memory.high_water > self._high_water:
            self._high_water = memory.high_water
            records[RESIDENT] = memory.high_water - memory.file_backed
        self.gauges = gauges
        if not self.is_busy:
            for window in tuple(self.windows):
                window.note(gauges)
                window.note(records, exact=True)
        return gauges

    def _sense_devices(self, gauges: dict[str, int], fresh: bool) -> dict[str, int]:
        """Returns the high-water marks that have moved."""
        earlier = self.devices
        if fresh or self._devices_pacer.is_due():
            with self._devices_pacer.timing():
                self.devices = read_devices()
        gauges.update((name, device.allocated) for name, device in self.devices.items())
        return {
            name: now.peak for name, now in self.devices.items() if name in earlier and now.peak > earlier[name].peak
        }

    def read(self, fresh: bool = False) -> Levels:
        """`fresh` overrides the budgets of the probes that are cheap at present."""
        self.sense(fresh)
        self.children.refresh_if_due(fresh)
        memory = self._last_read = self.memory
        self.mapped.follow(memory)
        levels = {
            "private": memory.private,
            "shared": memory.shared,
            "file-backed": memory.file_backed,
            "workers": self.children.total,
            "collected": sum(generation["collected"] for generation in gc.get_stats()),
            **self._live_levels(memory, fresh),
        }
        for name in _OWN:
            levels[name] -= self._own[name]
        levels["private"] = max(0, levels["private"])  # of the others only the changes count, also below zero
        for name, device in self.devices.items():
            levels[f"{name} allocated"], levels[f"{name} reserved"] = device.allocated, device.reserved
        self._latest = perf_counter(), levels
        return levels

    def may_have_moved(self) -> bool:
        """Since the last full reading, by the quickest one."""
        if self.devices or self.children.total:
            return True
        return any(abs(now - then) > _STILL for now, then in zip(self._process.read(), self._last_read, strict=True))

    def recent(self) -> Levels:
        taken, levels = self._latest
        return levels if perf_counter() - taken < _RECENT else self.read()

    def settle(self) -> Levels:
        """A reading that verdicts rest on, so the costly probes are read too."""
        self.children.refresh()
        self._heap.settle(self._process.read().private)
        return self.read(fresh=True)

    def _live_levels(self, memory: Memory, fresh: bool) -> Levels:
        heap = self._heap.at(memory.private)
        if heap is None:
            return dict.fromkeys(("live", "resident", "claimed", "heap"), memory.private + memory.shared)
        outside_malloc = memory.private - heap.in_use - heap.free
        return {
            "heap": heap.in_use + memory.shared,
            "live": heap.in_use + memory.shared + self._small_objects.size(outside_malloc, fresh),
            "resident": memory.private + memory.shared - heap.free,
            "claimed": memory.address_space + memory.shared - heap.free,
        }

    @contextlib.contextmanager
    def own_work(self) -> Iterator[None]:
        """Whatever memory comes or goes in here is the profiler's."""
        if self.is_busy:
            yield
            return
        before = self.read(fresh=True)
        try:
            self.is_busy = True
            yield
        finally:
            try:
                after = self.read(fresh=True)
                self._own.update({name: after[name] - before[name] for name in _OWN})
                self._latest = 0.0, before
            finally:
                self.is_busy = False
