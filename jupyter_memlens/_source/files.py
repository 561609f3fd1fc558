"""Source text by the file name that its code objects carry."""

from __future__ import annotations

import ast
import functools
import linecache
import os
import sys
import textwrap
import types
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import dropwhile
from typing import Any, NamedTuple

from jupyter_memlens._report.model import Location, SourceFile
from jupyter_memlens._source.ownership import is_users_module

_LONGEST_QUOTE = 400

module_globals: Callable[[types.ModuleType], dict[str, Any]] = vars(types.ModuleType)["__dict__"].__get__


def loaded_modules() -> dict[str, dict[str, Any]]:
    """Every module's globals, read without waking the lazy ones."""
    modules = sys.modules.copy().items()
    return {name: module_globals(module) for name, module in modules if issubclass(type(module), types.ModuleType)}


def parse(text: str) -> ast.Module | None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the user has had these once already
        try:
            return ast.parse(text)
        except (SyntaxError, ValueError, RecursionError):
            return None


class TypedCell(NamedTuple):
    """A cell as the editor has it."""

    id: str | None
    text: str


@dataclass
class Source:
    label: str  # "In[3]", or a path
    lines: list[str]  # as the user typed them, without line ends
    python: str  # the same lines with IPython's syntax translated
    path: str | None = None  # absolute; None for a cell
    cell: TypedCell | None = None
    identity: SourceFile | None = None  # filled in when a report first names it

    @functools.cached_property
    def lines_above(self) -> int:
        """Those of the editor that come before line 1: blank ones, which IPython drops, and magics such as `%%time`."""
        typed = [line.strip() for line in self.cell.text.split("\n")] if self.cell else []
        first = self.lines[0].strip() if self.lines else ""
        if first and first in typed:
            return typed.index(first)
        return next((index for index, line in enumerate(typed) if line), 0)

    @functools.cached_property
    def tree(self) -> ast.Module:
        return parse(self.python) or ast.Module([], [])

    def text(self, first: int, last: int) -> str:
        return "\n".join(self.lines[first - 1 : last])

    def margin(self, first: int, last: int) -> str | None:
        """The indentation that IPython has taken off these lines. None where it has changed them in any other way."""
        typed = self.text(first, last)
        python = "\n".join(self.python.split("\n")[first - 1 : last])
        margin = typed[: max(0, len(typed.partition("\n")[0]) - len(python.partition("\n")[0]))]
        return margin if not margin.strip() and textwrap.indent(python, margin) == typed else None

    def locate(self, first: int, last: int | None = None, function: str | None = None) -> Location:
        quoted = " ".join(line.strip() for line in self.lines[first - 1 : last or first])
        named = None if function is None or function.startswith("<") else function
        return Location(self.label, first, quoted[:_LONGEST_QUOTE], named)


class Sources:
    """`cells` maps the file names of a notebook's cells to their labels, oldest first; `typed` takes such a label."""

    def __init__(
        self,
        cells: Callable[[], Mapping[str, str]] = dict,
        typed: Callable[[str], TypedCell | None] = lambda label: None,
    ) -> None:
        self.cells = cells
        self._typed = typed
        self._known: dict[str, Source] = {}

    def add(self, filename: str, source: Source) -> None:
        source.cell = source.cell or self._typed(source.label)
        self._known[filename] = source

    def __getitem__(self, filename: str) -> Source:
        if filename not in self._known:
            label = self.cells().get(filename)
            self._known[filename] = self._read_cell(filename, label) if label else self._read_file(filename)
        return self._known[filename]

    def labelled(self, label: str) -> Source | None:
        """Among those that have been read."""
        return next((source for source in list(self._known.values()) if source.label == label), None)

    def _read_cell(self, filename: str, label: str) -> Source:
        python = _lines_of(filename)
        cell = self._typed(label)
        typed = list(dropwhile(lambda line: not line.strip(), cell.text.split("\n"))) if cell else []
        is_line_for_line = len(typed) == len("\n".join(python).rstrip("\n").split("\n"))
        return Source(label, typed if is_line_for_line else python, "\n".join(python), cell=cell)

    def _read_file(self, filename: str) -> Source:
        linecache.checkcache(filename)  # it may have been edited and reloaded since an earlier run
        lines = _lines_of(filename)
        label = _shortened(filename)
        if self.labelled(label):  # another file had this name before the working folder changed
            label = filename
        path = None if filename.startswith("<") else _absolute(filename)
        return Source(label, lines, "\n".join(lines), path)

    def users_files(self) -> Iterator[str]:
        """The newest cell first, then the user's modules."""
        yield from reversed(list(self.cells()))
        for variables in loaded_modules().values():
            if is_users_module(variables) and variables["__file__"].endswith(".py"):
                yield variables["__file__"]


def _lines_of(filename: str) -> list[str]:
    return [line.rstrip("\r\n") for line in linecache.getlines(filename)]


def _absolute(filename: str) -> str:
    return filename if os.path.isabs(filename) else os.path.abspath(filename)


def _shortened(filename: str) -> str:
    try:
        relative = os.path.relpath(filename)
    except (OSError, ValueError):
        return filename
    if filename.startswith("<"):
        return filename
    return os.path.normpath(filename) if relative.startswith("..") else relative
