"""The limits that tensors from worker processes meet on Linux: open files, and the size of /dev/shm."""

from __future__ import annotations

import os
import shutil

import psutil

from jupyter_memlens._platform.probes.procfs import linux_readers
from jupyter_memlens._recording.run import SharedLimits


def count_open_files() -> int:
    """0 where they cannot be listed, as when none is left to list them with."""
    try:
        return len(os.listdir("/proc/self/fd")) if linux_readers() else 0
    except OSError:
        return 0


def read_shared_limits() -> SharedLimits | None:
    if not linux_readers():
        return None
    try:
        open_files, _ = psutil.Process().rlimit(psutil.RLIMIT_NOFILE)
        return SharedLimits(open_files, shutil.disk_usage("/dev/shm").free)
    except (psutil.Error, OSError):
        return None
