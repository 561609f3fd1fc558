"""What MEMLENS_DEBUG=1 writes: the reasons for each decision of a run."""

from __future__ import annotations

import os
import sys
from collections import deque
from time import perf_counter

_MOST_LINES = 2000
_lines: deque[tuple[float, str]] = deque(maxlen=_MOST_LINES)


def is_on() -> bool:
    return os.environ.get("MEMLENS_DEBUG", "0") not in ("", "0")


def log(text: str) -> None:
    if is_on():
        _lines.append((perf_counter(), text))


def flush() -> None:
    """Only once the run is over, since writing takes time and memory that the readings would show."""
    lines = [_lines.popleft() for _ in range(len(_lines))]
    for at, text in lines:
        print(f"memlens {at - lines[0][0]:8.3f} s  {text}", file=sys.stderr)
