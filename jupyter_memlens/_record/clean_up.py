"""Telling whether the user's code is cleaning up or saving its work, which a stop would leave half done."""

from __future__ import annotations

import ast
import io
import sys
from collections.abc import Iterator
from types import FrameType

from jupyter_memlens._platform.runtime.frames import frame_variables, frames_from
from jupyter_memlens._platform.runtime.objects import is_a, loaded_class
from jupyter_memlens._source.files import Sources
from jupyter_memlens._source.ownership import Owner, is_users, owner_of
from jupyter_memlens._source.syntax import last_line


class CleanUpDetector:
    """Its methods are for the run's thread."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._finally_lines: dict[str, frozenset[int]] = {}

    def is_cleaning_up(self, frame: FrameType) -> bool:
        """Whether it is in a `finally` block, or is handling a stop, an interrupt or an exit."""
        if any(not isinstance(error, Exception) for error in _errors_in_hand()):
            return True
        users = (caller for caller in frames_from(frame) if is_users(caller.f_code.co_filename))
        return any(caller.f_lineno in self._in_finally(caller.f_code.co_filename) for caller in users)

    def _in_finally(self, filename: str) -> frozenset[int]:
        if filename not in self._finally_lines:
            lines: set[int] = set()
            for node in ast.walk(self._sources[filename].tree):
                if block := getattr(node, "finalbody", None):
                    lines.update(range(block[0].lineno, last_line(block[-1]) + 1))
            self._finally_lines[filename] = frozenset(lines)
        return self._finally_lines[filename]


def _errors_in_hand() -> Iterator[BaseException]:
    """The exception that is being handled, and those in whose handling it was raised."""
    error = sys.exc_info()[1]
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__context__


def is_writing_file(frame: FrameType) -> bool:
    """Whether a call on the stack, such as `torch.save` or a `with open(...)` block, has a file open for writing."""
    for caller in frames_from(frame):
        owner = owner_of(caller.f_code.co_filename)
        values = [] if owner is Owner.MACHINERY else list(frame_variables(caller).values())
        if owner is Owner.USER:
            values += map(caller.f_globals.get, caller.f_code.co_names)
        if any(map(_is_open_for_saving, values)):
            return True
    return False


def _is_open_for_saving(value: object) -> bool:
    """Text files do not count: they are mostly logs, which stay open throughout."""
    if type(value) is io.BufferedWriter or type(value) is io.BufferedRandom:
        return not value.closed
    return is_a(value, loaded_class("torch._C", "PyTorchFileWriter"))
