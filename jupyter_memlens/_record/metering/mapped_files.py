"""Which mapped files gain resident pages. They are read during the run, since a file may be closed by its end."""

from __future__ import annotations

from jupyter_memlens._platform.probes.mappings import mapped_files
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.readings import Reading

_READ_AGAIN_AT = 1.25  # times the growth at the reading before


class MappedFiles:
    def __init__(self, start: Reading) -> None:
        self._start = _in_files(start)
        self._grown_when_read = 0
        self._first: dict[str, int] | None = None
        self._highest: dict[str, int] = {}

    def follow(self, reading: Reading) -> None:
        grown = _in_files(reading) - self._start
        if grown < max(thresholds.UNHELD_FLOOR, _READ_AGAIN_AT * self._grown_when_read):
            return
        self._grown_when_read = grown
        files = mapped_files()
        if self._first is None:  # of what is resident now, no more than the growth so far can be new
            self._first = {path: max(0, size - grown) for path, size in files.items()}
        higher = {path: size for path, size in files.items() if size > self._highest.get(path, 0)}
        self._highest = self._highest | higher

    def growth(self) -> dict[str, int]:
        return {path: size - (self._first or {}).get(path, 0) for path, size in self._highest.items()}


def _in_files(reading: Reading) -> int:
    return reading.file_backed + reading.shared  # files on a tmpfs count as shared
