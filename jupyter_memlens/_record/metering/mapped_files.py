"""Which mapped files gain resident pages. They are read during the run, since a file may be closed by its end."""

from __future__ import annotations

from jupyter_memlens._budget import Account
from jupyter_memlens._platform.probes.mappings import mapped_files
from jupyter_memlens._platform.probes.process import Memory
from jupyter_memlens._units import MB


class MappedFiles:
    def __init__(self, memory: Memory, account: Account) -> None:
        self._start = memory.file_backed + memory.shared  # files on a tmpfs count as shared
        self._read_at = 0
        self._first: dict[str, int] | None = None
        self._highest: dict[str, int] = {}
        self._account = account

    def follow(self, memory: Memory, *, is_last: bool = False) -> None:
        grown = memory.file_backed + memory.shared - self._start
        if grown < max(8 * MB, 1.25 * self._read_at) or not (is_last or self._account.has_credit()):
            return
        self._read_at = grown
        with self._account.timing():
            files = mapped_files()
        if self._first is None:  # of what is resident now, no more than the growth so far can be new
            self._first = {path: max(0, size - grown) for path, size in files.items()}
        self._highest = self._highest | {
            path: size for path, size in files.items() if size > self._highest.get(path, 0)
        }

    def growth(self) -> dict[str, int]:
        return {path: size - (self._first or {}).get(path, 0) for path, size in self._highest.items()}
