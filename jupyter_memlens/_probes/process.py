"""This process's memory, split by whether the OS can take it back."""

from __future__ import annotations

import re
import sys
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

import psutil

from jupyter_memlens._probes import darwin
from jupyter_memlens._probes.procfs import KIB, OpenFile, linux_readers

_STATUS = re.compile(
    rb"\nVmHWM:\s*(\d+).*?\nRssAnon:\s*(\d+) kB\nRssFile:\s*(\d+) kB\nRssShmem:\s*(\d+)"
    rb".*?\nVmData:\s*(\d+).*?\nVmSwap:\s*(\d+)",
    re.DOTALL,
)


class Memory(NamedTuple):
    private: int
    shared: int
    file_backed: int
    high_water: int  # of the resident set, so with shared and file-backed pages; 0 where unknown
    address_space: int = 0  # private and writable, touched or not; 0 where unknown


class ProcessProbe(Protocol):
    blind_spots: str | None

    def read(self) -> Memory:
        """The memory now, or the last good reading where there is none."""

    def close(self) -> None: ...


def open_process_probe() -> ProcessProbe:
    if linux_readers():
        probe = _LinuxProbe()
        if probe.read().private:
            return probe
        probe.close()  # sandboxes such as gVisor do not split the resident set
    return _PortableProbe()


def split_memory(info: Any, footprint: int | None) -> Memory:
    """Make the most of the fields that psutil's `memory_info` has on this system."""
    if hasattr(info, "shared"):
        private = info.rss - info.shared
    elif hasattr(info, "peak_wset"):
        private = info.vms  # on Windows, the private commit
    else:
        private = footprint or info.rss
    return Memory(private, 0, max(0, info.rss - private), getattr(info, "peak_wset", 0))


class _LinuxProbe:
    blind_spots: str | None = None

    def __init__(self) -> None:
        self._status = OpenFile("/proc/self/status")
        self._last = Memory(0, 0, 0, 0)

    def read(self) -> Memory:
        match = _STATUS.search(self._status.read())
        if match is None:
            return self._last
        high_water, anonymous, file_backed, shared, data, swapped = (int(size) * KIB for size in match.groups())
        self._last = memory = Memory(anonymous + swapped, shared, file_backed, high_water, data)
        return memory

    def close(self) -> None:
        self._status.close()


class _PortableProbe:
    def __init__(self) -> None:
        system = {"darwin": "On macOS", "win32": "On Windows"}.get(sys.platform, "With the portable probes")
        self.blind_spots: str | None = (
            f"{system}, a native leak cannot be told apart from freed memory that the allocator keeps, "
            "nor shared memory from mapped files, and a mapped file cannot be named."
        )
        self._process = psutil.Process()
        self._last = Memory(0, 0, 0, 0)

    def read(self) -> Memory:
        with suppress(psutil.Error, OSError):
            self._last = split_memory(self._process.memory_info(), darwin.footprint(self._process.pid))
        return self._last

    def close(self) -> None:
        """psutil keeps nothing open."""
