"""The figures of Python's own allocator, which serves objects of up to 512 bytes and which malloc does not see."""

from __future__ import annotations

import ctypes
import re

from jupyter_memlens._platform.probes.allocators import printed_by
from jupyter_memlens._platform.runtime.interpreter import IS_KNOWN
from jupyter_memlens._recording.readings import Pool

_FIGURES = re.compile(rb"bytes/arena += +([\d,]+)\s+# bytes in allocated blocks += +([\d,]+)")


def read_small_objects() -> Pool | None:
    """What `sys._debugmallocstats` would print. None where Python takes everything from malloc, or does not say."""
    write_statistics = getattr(ctypes.pythonapi, "_PyObject_DebugMallocStats", None)
    if write_statistics is None or not IS_KNOWN:
        return None
    match = _FIGURES.search(printed_by(write_statistics))
    if match is None:
        return None
    arenas, in_use = (int(figure.replace(b",", b"")) for figure in match.groups())
    return Pool(in_use, arenas - in_use)
