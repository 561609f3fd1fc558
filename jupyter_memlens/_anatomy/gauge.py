"""The levels of memory around a step, and how far each of its phases rises."""

from __future__ import annotations

import threading
from collections import Counter
from dataclasses import dataclass, field

from jupyter_memlens._evidence.readings import HOST
from jupyter_memlens._metering.meter import Meter
from jupyter_memlens._metering.windows import Window

_POLL_SECONDS = 0.001


@dataclass(frozen=True)
class Rise:
    """Above the level at which a phase began."""

    highest: Counter[str] = field(default_factory=Counter)  # by device
    kept_on_host: int = 0  # at its end


class StepGauge:
    """A high-water mark is never reset, and shows only a new record. So a thread polls while a phase runs."""

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._host_offset: int | None = None
        self._phase: tuple[Window, threading.Thread, threading.Event] | None = None

    def levels(self) -> Counter[str]:
        """The host's follows what is alive, so that memory which malloc keeps from one step is free for the next."""
        reading = self._meter.read(fresh=True)
        if self._host_offset is None:
            self._host_offset = self._meter.used - self._meter.reusable - reading.live
        on_devices = {name: device.allocated for name, device in reading.devices.items()}
        return Counter({HOST: reading.live + self._host_offset, **on_devices})

    def begin(self) -> None:
        self.end()
        self._meter.sense(fresh=True)
        is_over = threading.Event()
        thread = threading.Thread(target=self._poll, args=[is_over], name="memlens-step", daemon=True)
        self._phase = self._meter.open_window(), thread, is_over
        thread.start()

    def end(self) -> Rise:
        if self._phase is None:
            return Rise()
        (window, thread, is_over), self._phase = self._phase, None
        is_over.set()
        if thread.is_alive():
            thread.join()
        now = self._meter.sense(fresh=True)
        self._meter.close_window(window)
        rises = Counter({name: window.devices[name] - level for name, level in window.start.devices.items()})
        start = window.start
        if start.heap and now.heap:
            rises[HOST] = window.heap - start.heap
            return Rise(rises, now.heap - start.heap)
        rises[HOST] = window.resident - start.resident
        return Rise(rises, now.resident - start.resident)

    def _poll(self, is_over: threading.Event) -> None:
        while not is_over.wait(_POLL_SECONDS):
            self._meter.sense(fresh=True)
