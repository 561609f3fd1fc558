"""What the functions need to know about where they run. A notebook's extension puts its own in place."""

from __future__ import annotations

import contextlib
import sys
import time
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Protocol

from jupyter_memlens._frontends.api.report import Report
from jupyter_memlens._heap.roots import Root, interpreter_roots
from jupyter_memlens._recording.holdings import Holding
from jupyter_memlens._report.model import ReportData
from jupyter_memlens._source.files import Sources
from jupyter_memlens._views.text import progress_line, render_text
from jupyter_memlens._views.wording import printable

_SILENT_SECONDS = 1
_CLEAR_LINE = "\r\x1b[K"


class Display(Protocol):
    def open(self, data: ReportData) -> None: ...
    def update(self, data: ReportData) -> None: ...
    def close(self, data: ReportData) -> None: ...


class NoDisplay:
    def open(self, data: ReportData) -> None:
        pass

    update = close = open


class TerminalDisplay(NoDisplay):
    """On stderr, which leaves a script's own output alone. The progress line is for a real terminal only."""

    def update(self, data: ReportData) -> None:
        _redraw_line(progress_line(data))

    def close(self, data: ReportData) -> None:
        _redraw_line("")
        write_to_stderr(f"{render_text(data)}\n")


def write_to_stderr(text: str) -> None:
    """Writes nothing in a process that has no stderr, where `print` would use stdout."""
    with contextlib.suppress(OSError, ValueError):
        if sys.stderr:
            sys.stderr.write(text)
            sys.stderr.flush()


def _redraw_line(text: str) -> None:
    """Only on the process's own terminal. What the user has put in its place is their code, and may log."""
    stream = sys.stderr
    if stream is sys.__stderr__ and stream and not stream.closed and stream.isatty():
        write_to_stderr(_CLEAR_LINE + text)


class Host:
    """A plain script."""

    is_notebook = False

    def sources(self) -> Sources:
        return Sources()

    def roots(self, namespace: Mapping[str, Any]) -> list[Root]:
        """The variables, and what the interpreter keeps beside them."""
        return interpreter_roots(namespace)

    def display(self) -> Display:
        return TerminalDisplay()

    def show_progress(self, text: str) -> None:
        """An empty text ends it."""
        _redraw_line(text)

    def warn(self, text: str) -> None:
        """Says what the user must hear even of a quiet run."""
        write_to_stderr(f"memlens: {printable(text)}\n")


class ScanProgress:
    """Silent unless the scan is long."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._next = time.perf_counter() + _SILENT_SECONDS
        self._is_shown = False

    def __call__(self, objects: int) -> None:
        if time.perf_counter() > self._next:
            self._next, self._is_shown = time.perf_counter() + 0.5, True
            self._host.show_progress(f"memlens has scanned {objects:,} objects. Interrupt to see what it has so far.")

    def close(self) -> None:
        if self._is_shown:
            self._host.show_progress("")


class Process:
    """All that lasts from one run to the next."""

    host = Host()
    runs: deque[Report] = deque(maxlen=2)  # noqa: RUF012
    shown_since_run: Report | None = None  # a scan, or a report that was loaded
    holdings: Sequence[Holding] = ()  # of the latest run
    earlier_cells: Collection[str] = ()  # the file names of those up to that run
    cells: Callable[[], ReportData] | None = None  # set while a notebook can watch its cells
    is_recording = False
