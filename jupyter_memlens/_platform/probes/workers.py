"""The memory of child processes, without what they share with this one."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import psutil

from jupyter_memlens._platform.probes import darwin
from jupyter_memlens._platform.probes.process import split_memory, unique_bytes
from jupyter_memlens._platform.probes.procfs import KIB, linux_readers, matching, number, read_once

_WORKER_COMMANDS = ("multiprocessing.spawn", "multiprocessing.forkserver", "popen_loky")


class Worker(NamedTuple):
    pid: int
    name: str
    private: int  # what ending the process would free
    anonymous: int  # with the pages inherited from the parent, so it stays flat under copy-on-write


def read_workers() -> list[Worker]:
    """All living descendants, by pid."""
    if _childless():
        return []
    if not linux_readers():
        return [worker for pid in _descendants_by_psutil() if (worker := _read_portably(pid))]
    own_status = read_once("/proc/self/status")
    return [worker for pid in descendants() if (worker := _read_on_linux(pid, own_status))]


def descendants() -> list[int]:
    """The pids of this process's children, and of theirs, on Linux."""
    return _descendants_by_procfs() if _kernel_lists_children() else _descendants_by_psutil()


def name_in(status: bytes) -> str:
    """A process's name, from its status file."""
    return status.partition(b"\n")[0].removeprefix(b"Name:").strip().decode(errors="replace")


def read_anonymous(pid: int) -> int:
    """At a hundredth of the cost of its private memory. 0 off Linux, and for a process that has ended."""
    return number(read_once(f"/proc/{pid}/status"), b"RssAnon:") * KIB if linux_readers() else 0


def is_python_worker(pid: int) -> bool:
    """Whether it is a fork of this process, or was started by `multiprocessing` or joblib, and is no other program."""
    try:
        command = psutil.Process(pid).cmdline()
        return command == psutil.Process().cmdline() or any(word in " ".join(command) for word in _WORKER_COMMANDS)
    except psutil.Error:
        return False


def own_private() -> int:
    """For a worker on Linux: the figure that its parent reads. 0 elsewhere."""
    return _private_kib(read_once("/proc/self/status"), read_once("/proc/self/smaps_rollup")) * KIB


def _childless() -> bool:
    if sys.platform == "linux":
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)  # neither waits nor reaps
        except OSError as error:
            return isinstance(error, ChildProcessError)
    return False


@cache
def _kernel_lists_children() -> bool:
    return os.path.exists("/proc/thread-self/children")


def _descendants_by_procfs() -> list[int]:
    found: set[int] = set()
    parents = [os.getpid()]
    while parents:
        children = _children(parents.pop()) - found
        found |= children
        parents += children
    return sorted(found)


def _children(pid: int) -> set[int]:
    return {int(child) for path in matching(f"/proc/{pid}/task/*/children") for child in read_once(path).split()}


def _descendants_by_psutil() -> list[int]:
    try:
        return sorted(child.pid for child in psutil.Process().children(recursive=True))
    except (psutil.Error, OSError):
        return []


def _read_on_linux(pid: int, own_status: bytes) -> Worker | None:
    if b"\nRssAnon:" not in own_status:
        return _read_portably(pid)
    status = read_once(f"/proc/{pid}/status")
    if b"\nRssAnon:" not in status or _runs_in_our_memory(status, own_status):
        return None
    rollup = read_once(f"/proc/{pid}/smaps_rollup")
    if not rollup:
        return _read_portably(pid)
    return Worker(pid, name_in(status), _private_kib(status, rollup) * KIB, number(status, b"RssAnon:") * KIB)


def _private_kib(status: bytes, rollup: bytes) -> int:
    """Private_Dirty also has shared memory and file pages that no other process has mapped yet."""
    # Pss counts such a page in full and any other by at most half.
    unshared_shmem = max(0, 2 * number(rollup, b"Pss_Shmem:") - number(status, b"RssShmem:"))
    dirty = max(0, number(rollup, b"Private_Dirty:") - unshared_shmem)
    return min(dirty, number(rollup, b"Pss_Anon:", number(rollup, b"Anonymous:"))) + number(rollup, b"SwapPss:")


def _runs_in_our_memory(status: bytes, own_status: bytes) -> bool:
    """Between vfork and exec, a subprocess shows all of its parent's memory as its own. A fork maps fewer files."""
    return all(number(status, key) == number(own_status, key) for key in (b"RssFile:", b"VmLib:", b"VmPTE:"))


def _read_portably(pid: int) -> Worker | None:
    with suppress(psutil.Error, OSError):
        process = psutil.Process(pid)
        private = anonymous = split_memory(process.memory_info(), darwin.footprint(pid)).private
        if sys.platform == "linux":  # elsewhere the figure has no inherited pages to begin with
            private = min(anonymous, unique_bytes(process))
        if anonymous:
            return Worker(pid, process.name(), private, anonymous)
    return None
