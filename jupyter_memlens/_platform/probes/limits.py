"""How much more memory the process can have, and who says so."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import psutil

from jupyter_memlens._platform.probes.cgroups import open_cgroups, open_throttles
from jupyter_memlens._platform.probes.procfs import KIB, linux_readers, number, read_once, read_status

_STRICT_OVERCOMMIT = 2


class Limit(NamedTuple):
    name: str  # "the cgroup" or "the machine"
    total: int  # without swap
    headroom: int  # with reclaimable file pages and usable swap
    kills: bool  # otherwise running out means an error or ever more swapping


class LimitProbe:
    """`root` is where /proc and the cgroup mounts are looked for."""

    def __init__(self, root: str | Path = "/") -> None:
        proc = Path(root, "proc")
        self._meminfo = proc / "meminfo" if linux_readers() else None
        self._cgroups = open_cgroups(proc, Path(root)) if linux_readers() else []
        self._overcommits = number(read_once(proc / "sys/vm/overcommit_memory"), b"") != _STRICT_OVERCOMMIT
        self.machine_bytes = self._read_machine()[0].total

    def read(self) -> Limit:
        """The limit with the least headroom now."""
        nearest, free_swap = self._read_machine()
        for cgroup in self._cgroups:
            headroom = cgroup.headroom(free_swap)
            if headroom is not None and headroom < nearest.headroom:
                nearest = Limit("the cgroup", cgroup.total, max(0, headroom), kills=True)
        return nearest

    def _read_machine(self) -> tuple[Limit, int]:
        """The machine's limit, and its free swap."""
        text = read_status(self._meminfo) if self._meminfo else b""
        if b"MemAvailable:" not in text:
            return _read_machine_portably(), 0
        free_swap = number(text, b"SwapFree:") * KIB
        headroom = number(text, b"MemAvailable:") * KIB + free_swap
        return Limit("the machine", number(text, b"MemTotal:") * KIB, headroom, self._overcommits), free_swap


class ThrottleProbe:
    """A limit that is forecast and not guarded, since a run lives on beyond it."""

    def __init__(self, root: str | Path = "/") -> None:
        self._cgroups = open_throttles(Path(root, "proc"), Path(root)) if linux_readers() else []

    def headroom(self) -> int | None:
        """Swap does not count: the crawl begins where the swapping does."""
        sizes = (cgroup.headroom(free_swap=0) for cgroup in self._cgroups)
        return min((max(0, size) for size in sizes if size is not None), default=None)


def _read_machine_portably() -> Limit:
    """macOS and Windows grow their swap on demand, so the end of RAM is the one limit that can be known."""
    try:
        memory = psutil.virtual_memory()
    except (psutil.Error, OSError):
        return Limit("the machine", 0, 0, kills=False)
    return Limit("the machine", memory.total, memory.available, kills=False)
