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
from typing import Any

from jupyter_memlens._model import Location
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


@dataclass
class Source:
    label: str  # "In[3]", or a path
    lines: list[str]  # as the user typed them, without line ends
    python: str  # the same lines with IPython's syntax translated

    @functools.cached_property
    def tree(self) -> ast.Module:
        return parse(self.python) or ast.Module([], [])

    def text(self, first: int, last: int) -> str:
        return "\n".join(self.lines[first - 1 : last])

    def margin(self, first: int, last: int) -> str | None:
        """The indentation that IPython has taken off these lines. None where it has changed them in any other way."""
        typed, python = self.text(first, last), "\n".join(self.python.split("\n")[first - 1 : last])
        margin = typed[: max(0, len(typed.partition("\n")[0]) - len(python.partition("\n")[0]))]
        return margin if not margin.strip() and textwrap.indent(python, margin) == typed else None

    def locate(self, first: int, last: int | None = None, function: str | None = None) -> Location:
        quoted = " ".join(line.strip() for line in self.lines[first - 1 : last or first])
        named = None if function is None or function.startswith("<") else function
        return Location(self.label, first, quoted[:_LONGEST_QUOTE], named)


class Sources:
    """`cells` maps the file names of a notebook's cells to their labels, oldest first."""

    def __init__(self, cells: Callable[[], Mapping[str, str]] = dict) -> None:
        self.cells = cells
        self._known: dict[str, Source] = {}

    def add(self, filename: str, source: Source) -> None:
        self._known[filename] = source

    def __getitem__(self, filename: str) -> Source:
        if filename not in self._known:
            lines = [line.rstrip("\r\n") for line in linecache.getlines(filename)]
            label = self.cells().get(filename) or _shortened(filename)
            self._known[filename] = Source(label, lines, "\n".join(lines))
        return self._known[filename]

    def users_files(self) -> Iterator[str]:
        """The newest cell first, then the user's modules."""
        yield from reversed(list(self.cells()))
        for variables in loaded_modules().values():
            if is_users_module(variables) and variables["__file__"].endswith(".py"):
                yield variables["__file__"]


def _shortened(filename: str) -> str:
    try:
        relative = os.path.relpath(filename)
    except (OSError, ValueError):
        return filename
    return filename if relative.startswith("..") or filename.startswith("<") else relative
