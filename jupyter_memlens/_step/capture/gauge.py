"""The levels of memory around a step, and how far each of its phases rises."""

from __future__ import annotations

import threading
from collections import Counter
from dataclasses import dataclass, field
from time import thread_time

from jupyter_memlens._platform.probes.devices import read_devices
from jupyter_memlens._platform.probes.heap import read_heap
from jupyter_memlens._platform.runtime.threads import UnlistedThread
from jupyter_memlens._record.metering.meter import Meter
from jupyter_memlens._recording.readings import HOST

_POLL_SECONDS = 0.001
_POLL_SHARE = 0.1  # of a core, where a reading is slow


@dataclass(frozen=True)
class Rise:
    """Above the level at which a phase began."""

    highest: Counter[str] = field(default_factory=Counter)  # by device
    kept_on_host: int = 0  # at its end
    exact_on: frozenset[str] = frozenset()  # the devices on which it set a record; elsewhere it is a lower bound


class StepGauge:
    """A high-water mark is never reset, and shows only a new record. So a thread polls while a phase runs."""

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._host_offset: int | None = None
        self._phase: _Phase | None = None

    def levels(self) -> Counter[str]:
        """The host's follows what is alive, so that memory which malloc keeps from one step is free for the next."""
        reading = self._meter.read(fresh=True)
        if self._host_offset is None:
            self._host_offset = self._meter.used - self._meter.reusable - reading.live
        on_devices = {name: device.allocated for name, device in reading.devices.items()}
        return Counter({HOST: reading.live + self._host_offset, **on_devices})

    def begin(self) -> None:
        self.end()
        self._phase = _Phase(self._meter)

    def end(self) -> Rise:
        phase, self._phase = self._phase, None
        return phase.end() if phase else Rise()


class _Phase:
    """It goes to the probes themselves: so many readings would use up the budget that the run's timeline needs."""

    def __init__(self, meter: Meter) -> None:
        self._meter, self._reads_heap = meter, not meter.misses_reuse
        self._records = {name: device.peak for name, device in read_devices().items()}
        self._highest: Counter[str] = Counter()
        self._exact_on: set[str] = set()
        self._start = self._read()
        self._is_over = threading.Event()
        self._thread = UnlistedThread(self._poll)

    def end(self) -> Rise:
        self._is_over.set()
        self._thread.join(timeout=5)
        now = self._read()
        rises = Counter({name: self._highest[name] - level for name, level in self._start.items()})
        return Rise(rises, now[HOST] - self._start[HOST], frozenset(self._exact_on))

    def _poll(self) -> None:
        wait = _POLL_SECONDS
        while not self._is_over.wait(wait):
            began = thread_time()
            self._read()
            wait = max(_POLL_SECONDS, (thread_time() - began) / _POLL_SHARE)

    def _read(self) -> Counter[str]:
        heap = read_heap() if self._reads_heap else None
        levels = Counter({HOST: heap.in_use if heap else self._meter.read_host().private})
        for name, device in read_devices().items():
            levels[name] = device.allocated
            if device.peak > self._records.get(name, 0):
                self._highest[name] = device.peak
                self._exact_on.add(name)
        self._highest |= levels
        return levels
