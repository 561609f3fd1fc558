"""The levels of memory around a step, and how far each of its phases rises."""

from __future__ import annotations

import threading
from collections import Counter
from dataclasses import dataclass, field
from time import thread_time

from jupyter_memlens._platform.probes.devices import read_devices
from jupyter_memlens._platform.probes.heap import read_heap
from jupyter_memlens._platform.probes.process import open_process_probe, without_devices
from jupyter_memlens._platform.runtime.threads import UnlistedThread
from jupyter_memlens._record.metering.checkpoints import CheckpointReader
from jupyter_memlens._record.metering.gauge import Gauge
from jupyter_memlens._recording.readings import HOST, MALLOC, Pool

_POLL_SECONDS = 0.001
_POLL_SHARE = 0.1  # of a core, where a reading is slow


@dataclass(frozen=True)
class PhaseRise:
    """Above the level at which a phase began."""

    highest: Counter[str] = field(default_factory=Counter)  # by device
    kept_on_host: int = 0  # at its end
    exact_on: frozenset[str] = frozenset()  # the devices on which it set a record; elsewhere it is a lower bound


class StepGauge:
    """A high-water mark is never reset, and shows only a new record. So a thread polls while a phase runs."""

    def __init__(self, reader: CheckpointReader, gauge: Gauge) -> None:
        self._reader = reader
        self._gauge = gauge
        self._host_offset: int | None = None
        self._phase: _Phase | None = None

    def levels(self) -> Counter[str]:
        """The host's follows what is alive, so that memory which malloc keeps from one step is free for the next."""
        reading = self._reader.read()
        if self._host_offset is None:
            reusable = self._reader.latest.pools.get(MALLOC, Pool(0)).free
            self._host_offset = self._gauge.used - reusable - reading.allocated
        on_devices = {name: device.allocated for name, device in reading.devices.items()}
        return Counter({HOST: reading.allocated + self._host_offset, **on_devices})

    def begin(self) -> None:
        self.end()
        self._phase = _Phase(self._gauge.reads_malloc)

    def end(self) -> PhaseRise:
        phase, self._phase = self._phase, None
        return phase.end() if phase else PhaseRise()


class _Phase:
    """Polls the levels from its making to its `end`."""

    def __init__(self, reads_heap: bool) -> None:
        self._reads_heap = reads_heap
        self._process = open_process_probe()
        self._records = {name: device.peak for name, device in read_devices().items()}
        self._highest: Counter[str] = Counter()
        self._exact_on: set[str] = set()
        self._start = self._read()
        self._is_over = threading.Event()
        self._thread = UnlistedThread(self._poll)

    def end(self) -> PhaseRise:
        self._is_over.set()
        self._thread.join(timeout=5)
        now = self._read()
        rises = Counter({name: self._highest[name] - level for name, level in self._start.items()})
        return PhaseRise(rises, now[HOST] - self._start[HOST], frozenset(self._exact_on))

    def _poll(self) -> None:
        wait = _POLL_SECONDS
        while not self._is_over.wait(wait):
            began = thread_time()
            self._read()
            wait = max(_POLL_SECONDS, (thread_time() - began) / _POLL_SHARE)

    def _read(self) -> Counter[str]:
        heap = read_heap() if self._reads_heap else None
        devices = read_devices()
        levels = Counter({HOST: heap.in_use if heap else without_devices(self._process.read(), devices).private})
        for name, device in devices.items():
            levels[name] = device.allocated
            if device.peak > self._records.get(name, 0):
                self._highest[name] = device.peak
                self._exact_on.add(name)
        self._highest |= levels
        return levels
