"""Which data files the process has mapped, and how much of each is resident."""

from __future__ import annotations

import os
import re

from jupyter_memlens._platform.probes.procfs import KIB, linux_readers, read_once

_MAPPING = re.compile(
    rb"\n[0-9a-f]+-[0-9a-f]+ (\S{4}) \S+ \S+ \d+ +(/[^\n]*).*?\nRss: +(\d+).*?\nAnonymous: +(\d+)", re.DOTALL
)
_NOT_DATA = re.compile(rb"^/(dev/|memfd:|SYSV)|\.so(\.\d+)*$| \(deleted\)$")


def mapped_files() -> dict[str, int]:
    """Resident bytes by path. The kernel walks every page table for this, so it is not for every sample."""
    return parse_smaps(read_once("/proc/self/smaps")) if linux_readers() else {}


def parse_smaps(text: bytes) -> dict[str, int]:
    resident: dict[bytes, int] = {}
    programs = set()
    for permissions, path, rss, copied in _MAPPING.findall(b"\n" + text):
        # Pages that a private mapping has written are no longer the file's.
        resident[path] = resident.get(path, 0) + (int(rss) - int(copied)) * KIB
        if b"x" in permissions:
            programs.add(path)
    return {
        os.fsdecode(path.replace(rb"\012", b"\n")): size
        for path, size in resident.items()
        if path not in programs and not _NOT_DATA.search(path)
    }
