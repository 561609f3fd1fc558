"""The addresses at which files are mapped. The OS can take those pages back, so no variable is charged with them."""

from __future__ import annotations

import re
from bisect import bisect_right

from jupyter_memlens._platform.probes.procfs import linux_readers, read_once

_FILE = re.compile(rb"^([0-9a-f]+)-([0-9a-f]+) \S+ \S+ \S+ \d+ +/(?!dev/|memfd:|SYSV)", re.MULTILINE)


class FileRanges:
    def __init__(self) -> None:
        ranges = _FILE.findall(read_once("/proc/self/maps")) if linux_readers() else []
        self._starts = [int(start, 16) for start, _ in ranges]
        self._ends = [int(end, 16) for _, end in ranges]

    def __contains__(self, address: int) -> bool:
        at = bisect_right(self._starts, address) - 1
        return at >= 0 and address < self._ends[at]
