"""What macOS knows about a process and psutil does not pass on."""

from __future__ import annotations

import ctypes
import sys
from functools import cache, lru_cache

_RUSAGE_INFO_V0 = 0
_TASK_VM_INFO = 22


class _RusageInfoV0(ctypes.Structure):
    _fields_ = (
        ("uuid", ctypes.c_uint8 * 16),
        ("times_and_wakeups", ctypes.c_uint64 * 4),
        ("pageins", ctypes.c_uint64),
        ("wired_size", ctypes.c_uint64),
        ("resident_size", ctypes.c_uint64),
        ("phys_footprint", ctypes.c_uint64),
        ("start_and_exit_times", ctypes.c_uint64 * 2),
    )


class _TaskVmInfo(ctypes.Structure):
    """Its first revision, from <mach/task_info.h>."""

    _fields_ = (
        ("virtual_size", ctypes.c_uint64),
        ("region_count_and_page_size", ctypes.c_int32 * 2),
        ("resident_device_and_internal", ctypes.c_uint64 * 6),  # each with its peak
        ("external", ctypes.c_uint64),
        ("external_peak", ctypes.c_uint64),
        ("reusable_purgeable_and_compressed", ctypes.c_uint64 * 8),
    )


def file_backed() -> int | None:
    """This process's resident pages of files. The resident set also has freed pages. None on other systems."""
    system = _system()
    if system is None:
        return None
    info = _TaskVmInfo()
    words = ctypes.c_uint32(ctypes.sizeof(info) // 4)
    failed = system.task_info(system.mach_task_self(), _TASK_VM_INFO, ctypes.byref(info), ctypes.byref(words))
    return None if failed else int(info.external)


def footprint(pid: int) -> int | None:
    """Dirty and compressed memory, which Activity Monitor calls Memory. None on other systems."""
    system = _system()
    if system is None:
        return None
    info = _RusageInfoV0()
    failed = system.proc_pid_rusage(pid, _RUSAGE_INFO_V0, ctypes.byref(info))
    return None if failed else int(info.phys_footprint)


def gpu_driver_loaded() -> bool:
    """Metal loads its driver when the process first opens a device."""
    system = _system()
    return system is not None and _has_driver(system, system._dyld_image_count())


@lru_cache(maxsize=1)
def _has_driver(system: ctypes.CDLL, image_count: int) -> bool:
    names = (system._dyld_get_image_name(index) or b"" for index in range(image_count))
    return any(b"AGXMetal" in name or b"MTLDriver" in name for name in names)


@cache
def _system() -> ctypes.CDLL | None:
    if sys.platform != "darwin":
        return None
    system = ctypes.PyDLL("/usr/lib/libSystem.B.dylib")
    system._dyld_get_image_name.restype = ctypes.c_char_p
    return system
