"""The highest readings over a stretch of the run: an iteration, or a line."""

from __future__ import annotations

from jupyter_memlens._evidence import HOST, CodeLine

RESIDENT = "resident"
HEAP = "heap"


class Window:
    """Readings are by gauge: RESIDENT, HEAP, and each device's name."""

    __slots__ = "exact", "high", "stack", "start"

    def __init__(self, start: dict[str, int]) -> None:
        self.start = start
        self.high = dict(start)
        self.exact: set[str] = set()
        self.stack: tuple[CodeLine, ...] = ()

    def note(self, gauges: dict[str, int], *, exact: bool = False) -> None:
        """`exact` is for a high-water mark that has just moved, which misses nothing between samples."""
        for name, level in gauges.items():
            if level >= self.high.get(name, 0):
                self.high[name] = level
                if exact:
                    self.exact.add(name)

    def rise_of(self, gauge: str) -> int:
        return self.high[gauge] - self.start[gauge] if gauge in self.start else 0

    def rise(self) -> tuple[int, bool, str]:
        """The largest rise, whether it is exact, and its device.

        The heap counts too, since memory that malloc had kept is taken again without any rise in resident pages.
        """
        gauge = max(self.start, key=self.rise_of)
        on_host = gauge in (RESIDENT, HEAP)
        return self.rise_of(gauge), (RESIDENT if on_host else gauge) in self.exact, HOST if on_host else gauge
