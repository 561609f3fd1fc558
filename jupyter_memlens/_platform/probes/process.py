"""This process's memory, split by whether the OS can take it back."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from time import perf_counter
from typing import Any, NamedTuple, Protocol

import psutil

from jupyter_memlens._platform.probes import darwin
from jupyter_memlens._platform.probes.devices import DeviceMemory
from jupyter_memlens._platform.probes.procfs import KIB, linux_readers, number, read_once, read_status

_STATUS = re.compile(
    rb"\nVmHWM:\s*(\d+).*?\nRssAnon:\s*(\d+) kB\nRssFile:\s*(\d+) kB\nRssShmem:\s*(\d+)"
    rb".*?\nVmSwap:\s*(\d+)",
    re.DOTALL,
)
_ANONYMOUS = re.compile(rb"\nAnonymous: +(\d+)")
_SMAPS_STEP = 2**20  # a smaller change of the resident set is not worth a reading of smaps
_SMAPS_SHARE = 0.02  # of the time
_SMAPS_LEAP = 16 * 2**20  # a change this large is looked into at any cost, since it could trip a limit


class Memory(NamedTuple):
    private: int
    shared: int
    file_backed: int
    high_water: int  # of the resident set, so with shared and file-backed pages; 0 where unknown
    swapped: int = 0  # of `private`; 0 where unknown
    not_resident: int = 0  # on Windows, the part of `private` that is only committed


class ProcessProbe(Protocol):
    blind_spots: str | None

    def read(self) -> Memory:
        """The memory now, or the last good reading where there is none."""


def open_process_probe(folder: str = "/proc/self") -> ProcessProbe:
    if linux_readers():
        for kind in (_LinuxProbe, _SandboxProbe):
            probe = kind(folder)
            if probe.read().private:
                return probe
    return _PortableProbe()


def split_memory(info: Any, footprint: int | None, file_backed: int | None = None) -> Memory:
    """Make the most of the fields that psutil's `memory_info` has on this system."""
    fields = info._asdict()  # from psutil 8 on, asking for an old name gives a warning
    high_water = fields.get("peak_rss", fields.get("peak_wset", 0))
    if "shared" in fields:
        return Memory(info.rss - info.shared, 0, info.shared, high_water)
    if "peak_vms" in fields or "peak_wset" in fields:  # Windows, where `vms` is the private commit
        return Memory(info.vms, 0, max(0, info.rss - info.vms), high_water, not_resident=max(0, info.vms - info.rss))
    return Memory(footprint or info.rss, 0, file_backed or 0, high_water)


def unique_bytes(process: Any) -> int:
    """The pages of a `psutil.Process` that no other has."""
    read = process.memory_footprint if psutil.version_info >= (8,) else process.memory_full_info
    return int(read().uss)


def without_devices(memory: Memory, devices: Mapping[str, DeviceMemory]) -> Memory:
    """Less what the system charges to the process for tensors on a device, so that no byte is counted twice."""
    charged = charged_for_devices(memory, devices)
    if not charged:
        return memory
    return memory._replace(
        private=max(0, memory.private - charged),
        high_water=0,  # it has the device's peaks in it
    )


def charged_for_devices(memory: Memory, devices: Mapping[str, DeviceMemory]) -> int:
    """MPS memory is in the footprint. Windows may commit backing for a card's memory, which is then not resident."""
    reserved = sum(device.reserved for device in devices.values())
    return reserved if "mps" in devices else min(reserved, memory.not_resident)


class _LinuxProbe:
    blind_spots: str | None = None

    def __init__(self, folder: str) -> None:
        self._status = f"{folder}/status"
        self._last = Memory(0, 0, 0, 0)

    def read(self) -> Memory:
        match = _STATUS.search(read_status(self._status))
        if match is None:
            return self._last
        high_water, anonymous, file_backed, shared, swapped = (int(size) * KIB for size in match.groups())
        self._last = memory = Memory(anonymous + swapped, shared, file_backed, high_water, swapped)
        return memory


class _SandboxProbe:
    """gVisor splits the resident set only in smaps, which is slow. Between its readings, the last trend goes on."""

    blind_spots: str | None = (
        "In this sandbox, shared memory cannot be told from mapped files, and the pages that a forked worker "
        "inherits count as its own, also against --limit."
    )

    def __init__(self, folder: str) -> None:
        self._status = f"{folder}/status"
        self._smaps = f"{folder}/smaps"
        self._split = 0, 0, False  # resident and anonymous bytes, and whether files had most of the last change
        self._due_at = 0.0

    def read(self) -> Memory:
        resident = number(read_status(self._status), b"VmRSS:") * KIB or self._split[0]
        moved = abs(resident - self._split[0])
        if moved > _SMAPS_LEAP or (moved > _SMAPS_STEP and perf_counter() > self._due_at):
            self._read_smaps(resident)
        resident_then, private, files_are_moving = self._split
        if private and not files_are_moving:
            private += resident - resident_then
        return Memory(private, 0, max(0, resident - private), 0)

    def _read_smaps(self, resident: int) -> None:
        began = perf_counter()
        anonymous = sum(map(int, _ANONYMOUS.findall(read_once(self._smaps)))) * KIB
        resident_then, anonymous_then, _ = self._split
        files_are_moving = resident_then > 0 and 2 * abs(anonymous - anonymous_then) < abs(resident - resident_then)
        self._split = resident, anonymous, files_are_moving
        self._due_at = began + (perf_counter() - began) / _SMAPS_SHARE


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
            info = self._process.memory_info()
            self._last = split_memory(info, darwin.footprint(self._process.pid), darwin.file_backed())
            self._last = self._last._replace(high_water=self._last.high_water or _peak_resident())
        return self._last


def _peak_resident() -> int:
    """Before its version 8, psutil has this only on Windows."""
    if sys.platform == "darwin":
        import resource  # Windows has none

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # Linux's `ru_maxrss` begins at the parent's, so this stands in for that of macOS.
    return number(read_once("/proc/self/status"), b"VmHWM:") * KIB
