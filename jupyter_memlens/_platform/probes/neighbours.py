"""The other processes that share this one's memory limit. Linux only."""

from __future__ import annotations

import os
from typing import NamedTuple

from jupyter_memlens._platform.probes.procfs import KIB, matching, number, read_once, read_status
from jupyter_memlens._platform.probes.workers import descendants, name_in

_MOST_NAMED = 3


class OtherProcess(NamedTuple):
    pid: int
    name: str  # without its arguments, which may have secrets in them
    size: int


def largest_other_processes(*, same_cgroup: bool) -> list[OtherProcess]:
    """The largest first, by the memory that the system cannot take back. This one's workers are not among them."""
    own = {os.getpid(), *descendants()}
    own_groups = read_once("/proc/self/cgroup")
    others = []
    for folder in matching("/proc/[0-9]*"):
        pid = int(os.path.basename(folder))
        if pid in own or (same_cgroup and read_once(f"{folder}/cgroup") != own_groups):
            continue
        status = read_status(f"{folder}/status")
        size = sum(number(status, key) for key in (b"RssAnon:", b"RssShmem:", b"VmSwap:")) * KIB
        others.append(OtherProcess(pid, name_in(status), size))
    return sorted(others, key=lambda other: -other.size)[:_MOST_NAMED]
