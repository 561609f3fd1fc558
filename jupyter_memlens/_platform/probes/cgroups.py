"""The memory limits of this process's control group and its ancestors, in v1 and v2."""

from __future__ import annotations

import os
import re
from pathlib import Path, PurePosixPath
from typing import Protocol

from jupyter_memlens._platform.probes.procfs import number, read_once, read_status

_UNLIMITED = 2**60  # v1 writes about 2**63 for no limit, and v2 writes "max"


class Cgroup(Protocol):
    total: int

    def headroom(self, free_swap: int) -> int | None:
        """None once the group is gone."""


def open_cgroups(proc: Path, root: Path) -> list[Cgroup]:
    """The groups that limit this process. Mount points are taken as below `root`."""
    if folders := _folders(proc, root, version=1):
        limits = [_v1_limit(folder, top=folder == folders[-1]) for folder in folders]
        return [_V1(folder, limit) for folder, limit in zip(folders, limits, strict=True) if limit < _UNLIMITED]
    folders = _folders(proc, root, version=2)
    return [_V2(folder, folders) for folder in folders if _setting(folder / "memory.max") < _UNLIMITED]


def open_throttles(proc: Path, root: Path) -> list[Cgroup]:
    """The groups that slow this process to a crawl above their `memory.high`, and never kill it there."""
    folders = _folders(proc, root, version=2)
    return [_V2(folder, folders, "memory.high") for folder in folders if _setting(folder / "memory.high") < _UNLIMITED]


def _folders(proc: Path, root: Path, version: int) -> list[Path]:
    """The group's folder, then its ancestors' up to the mount point."""
    group = _own_group(proc, version)
    mounts = _mounts(proc, version)
    if group is None or not mounts:
        return []
    # A container mounts only its own subtree, while /proc may still name the group by the host's path.
    subtree, mount_point = next((mount for mount in mounts if group.is_relative_to(mount[0])), mounts[0])
    parts = group.relative_to(subtree).parts if group.is_relative_to(subtree) else ()
    top = root / mount_point.lstrip("/")
    return [] if ".." in parts else [top.joinpath(*parts[:depth]) for depth in range(len(parts), -1, -1)]


def _own_group(proc: Path, version: int) -> PurePosixPath | None:
    for line in os.fsdecode(read_once(proc / "self/cgroup")).splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if ("memory" if version == 1 else "") in controllers.split(","):
            return PurePosixPath(path)
    return None


def _mounts(proc: Path, version: int) -> list[tuple[str, str]]:
    """The mounted subtree and the mount point, for each mount of the memory hierarchy."""
    kind = r"cgroup \S+ (?:\S+,)?memory(?:,|$)" if version == 1 else "cgroup2 "
    table = os.fsdecode(read_once(proc / "self/mountinfo"))
    mounts = re.findall(rf"^\S+ \S+ \S+ (\S+) (\S+) .* - {kind}", table, re.MULTILINE)
    return [(_unescape(subtree), _unescape(mount_point)) for subtree, mount_point in mounts]


def _unescape(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)


def _setting(path: Path) -> int:
    return number(read_once(path), b"", _UNLIMITED)


def _v1_limit(folder: Path, *, top: bool) -> int:
    """The topmost visible group stands in for the ancestors that a container hides."""
    hidden = number(read_once(folder / "memory.stat"), b"hierarchical_memory_limit ", _UNLIMITED) if top else _UNLIMITED
    return min(hidden, _setting(folder / "memory.limit_in_bytes"))


class _V1:
    def __init__(self, folder: Path, total: int) -> None:
        self.total = total
        self._stat = folder / "memory.stat"
        self._swaps = _setting(folder / "memory.swappiness") > 0
        self._with_swap = number(read_status(self._stat), b"hierarchical_memsw_limit ", _UNLIMITED)

    def headroom(self, free_swap: int) -> int | None:
        stat = read_status(self._stat)
        if not stat:
            return None
        # usage_in_bytes would include the kernel's directory caches, which v1 does not list as reclaimable.
        used = sum(number(stat, key) for key in (b"total_active_anon ", b"total_inactive_anon ", b"total_unevictable "))
        headroom = self.total - used + (free_swap if self._swaps else 0)
        return min(headroom, self._with_swap - used - number(stat, b"total_swap "))


class _V2:
    def __init__(self, folder: Path, hierarchy: list[Path], setting: str = "memory.max") -> None:
        self.total = _setting(folder / setting)
        self._current = folder / "memory.current"
        self._stat = folder / "memory.stat"
        # Swap may be limited at another level than memory.
        self._swap_limits = [
            (limit, level / "memory.swap.current")
            for level in hierarchy
            if (limit := _setting(level / "memory.swap.max")) < _UNLIMITED
        ]

    def headroom(self, free_swap: int) -> int | None:
        current = read_status(self._current)
        stat = read_status(self._stat)
        if not current or not stat:
            return None
        # "file" would include shared memory, which cannot be dropped.
        reclaimable = sum(number(stat, key) for key in (b"active_file ", b"inactive_file ", b"slab_reclaimable "))
        for limit, swapped in self._swap_limits:
            free_swap = free_swap and min(free_swap, max(0, limit - number(read_status(swapped), b"")))
        return self.total - max(0, number(current, b"") - reclaimable) + free_swap
