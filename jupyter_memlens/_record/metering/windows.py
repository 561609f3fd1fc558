"""The highest readings over a stretch of the run: an iteration, or a line."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from jupyter_memlens._recording.readings import HOST
from jupyter_memlens._recording.traces import CodeLine


class Levels(NamedTuple):
    """The quick readings. A high-water mark that has just moved is given the same way, with 0 for the rest."""

    resident: int = 0
    heap: int = 0  # what malloc has in use, and shared memory; 0 where that was not read
    devices: Mapping[str, int] = MappingProxyType({})  # allocated


class Rise(NamedTuple):
    size: int
    exact: bool  # a high-water mark shows it, which misses nothing between samples
    device: str


class Window:
    __slots__ = "_exact", "devices", "heap", "model_inputs", "resident", "stack", "start"

    def __init__(self, start: Levels) -> None:
        self.start = start
        self.resident = start.resident
        self.heap = start.heap
        self.devices = dict(start.devices)
        self._exact: set[str] = set()
        self.stack: tuple[CodeLine, ...] = ()  # the user's frames at the highest reading
        self.model_inputs: dict[str, float] = {}  # where a sample has caught a model at work

    def note(self, levels: Levels) -> None:
        self.resident, self.heap = max(self.resident, levels.resident), max(self.heap, levels.heap)
        for name, level in levels.devices.items():
            self.devices[name] = max(level, self.devices.get(name, 0))

    def note_records(self, marks: Levels) -> None:
        if marks.resident >= self.resident:
            self._exact.add(HOST)
        self._exact.update(name for name, level in marks.devices.items() if level >= self.devices.get(name, 0))
        self.note(marks)

    def rise(self) -> Rise:
        """On the device where it is largest."""
        size, device = _largest_rise(self.start, Levels(self.resident, self.heap, self.devices))
        return Rise(size, device in self._exact, device)

    def rise_at(self, now: Levels) -> int:
        return _largest_rise(self.start, now)[0]


def _largest_rise(start: Levels, end: Levels) -> tuple[int, str]:
    """The heap counts too, since memory that malloc had kept is taken again without any rise in resident pages."""
    in_heap = end.heap - start.heap if start.heap and end.heap else 0
    rises = [(max(end.resident - start.resident, in_heap), HOST)]
    rises += [(end.devices.get(name, 0) - level, name) for name, level in start.devices.items()]
    return max(rises, key=lambda pair: pair[0])
