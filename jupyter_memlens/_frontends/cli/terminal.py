"""What the command shows, in a terminal or in a log."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import textwrap
from typing import TextIO

from jupyter_memlens._frontends.api.host import Display, Host
from jupyter_memlens._platform.runtime.descriptors import OwnDescriptor
from jupyter_memlens._report.model import ReportData
from jupyter_memlens._views import wording
from jupyter_memlens._views.text import progress_line, render_text

_FIRST_PROGRESS_SECONDS = 2
_LONGEST_SILENCE_IN_A_TERMINAL = 60
_LONGEST_SILENCE_IN_A_LOG = 600
_NARROWEST = 60  # columns; below this, wrapping does more harm than good
_COLOURS = {"leak": "1;31", "fine": "1;32", "unknown": "1;33", "info": "1"}
_PROSE_LABELS = ("next leak", "why", "caution", "advice", "also", "note", "run", "peak", "batch", "to save")
_LABEL = re.compile(r"(\S+(?: \S+)*) {2,}")


class Terminal:
    """It has its own descriptor, since the script may replace, close or redirect the stream.

    `stream` is None where the command was started without it, and nothing is shown then.
    """

    def __init__(self, stream: TextIO | None) -> None:
        self._descriptors: list[OwnDescriptor] = []
        self._encoding = stream.encoding if stream else None
        self.is_interactive = stream is not None and stream.isatty()
        if stream:
            # The stream's own serves where the script has closed ours, as long as it leads to the same file.
            self._descriptors = [OwnDescriptor.copy_of(stream.fileno()), OwnDescriptor(stream.fileno())]

    def close(self) -> None:
        if self._descriptors:
            self._descriptors[0].close()
        self._descriptors = []

    def _fileno(self) -> int:
        """Raises OSError where there is nowhere to write."""
        for descriptor in self._descriptors:
            if descriptor.is_open():
                return descriptor.fileno()
        raise OSError("the stream is closed")

    def write(self, text: str) -> None:
        """In one piece, so that the reports of several ranks do not mix. A reader that has gone is no error."""
        with (
            contextlib.suppress(OSError),
            open(self._fileno(), "w", encoding=self._encoding, errors="backslashreplace", closefd=False) as file,
        ):
            file.write(f"{text}\n")

    def write_report(self, data: ReportData, heading: str = "") -> None:
        text = render_text(data)
        if self.is_interactive:
            text = _coloured(_wrapped(text, self._width()), data)
        self.write(heading + text)

    def _width(self) -> int:
        try:
            return os.get_terminal_size(self._fileno()).columns
        except OSError:
            return 0


def _wrapped(text: str, width: int) -> str:
    """Sentences are wrapped under their own start. Code and tables are left for the terminal to wrap."""
    if width < _NARROWEST:
        return text
    lines: list[str] = []
    margin = 0  # of the sentences under the current label, and 0 where it has none
    for number, line in enumerate(text.split("\n")):
        if not line.startswith(" "):
            label = _LABEL.match(line)
            margin = label.end() if label and (number == 0 or label[1] in _PROSE_LABELS) else 0
        is_sentence = margin or ("  " not in line and line.endswith("."))  # a row of a table has gaps
        if is_sentence and len(line) > width:
            lines += textwrap.wrap(line, width, subsequent_indent=" " * margin, break_on_hyphens=False)
        else:
            lines.append(line)
    return "\n".join(lines)


def _coloured(text: str, data: ReportData) -> str:
    if os.environ.get("NO_COLOR") or os.environ.get("TERM", "dumb") == "dumb":
        return text
    label = wording.label(data)
    return text.replace(label, f"\x1b[{_COLOURS[wording.tone(data)]}m{label}\x1b[0m", 1)


class CommandDisplay:
    """Progress is whole lines, ever further apart. One redrawn in place would erase the script's prompts and bars."""

    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal
        self._due: float = _FIRST_PROGRESS_SECONDS
        self._has_told_of_leak = False

    def open(self, data: ReportData) -> None:
        pass

    def update(self, data: ReportData) -> None:
        is_news = bool(data.leak) and not self._has_told_of_leak
        if data.seconds < self._due and not is_news:
            return
        longest = _LONGEST_SILENCE_IN_A_TERMINAL if self._terminal.is_interactive else _LONGEST_SILENCE_IN_A_LOG
        self._due = data.seconds + min(max(data.seconds, _FIRST_PROGRESS_SECONDS), longest)
        self._has_told_of_leak |= is_news
        self._terminal.write(_progress(data))

    def close(self, data: ReportData) -> None:
        if data.status != "interrupted":  # SIGTERM may have come while the script was writing to one of them
            _flush_scripts_output()
        self._terminal.write_report(data, f"\nmemlens: {wording.printable(data.title)}\n\n")


def _progress(data: ReportData) -> str:
    line = progress_line(data)
    if data.rank is not None:
        line = line.replace("memlens:", f"memlens, rank {data.rank}:", 1)
    if data.leak and data.findings[0].holder:
        line += f", held by {wording.printable(data.findings[0].holder)}"
    return line


def _flush_scripts_output() -> None:
    """So that the report follows it in a log that has both."""
    for stream in (sys.__stdout__, sys.__stderr__):
        with contextlib.suppress(OSError, ValueError):
            if stream:
                stream.flush()


class CommandHost(Host):
    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal

    def display(self) -> Display:
        return CommandDisplay(self._terminal)

    def warn(self, text: str) -> None:
        self._terminal.write(f"memlens: {wording.printable(text)}")
