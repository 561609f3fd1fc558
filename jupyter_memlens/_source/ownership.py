"""Whose code a file is. Every other module asks here."""

from __future__ import annotations

import csv
import enum
import functools
import os
import site
import sys
import sysconfig
from collections.abc import Mapping
from typing import Any

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep

# What runs the user's code and shows its output.
_MACHINERY = frozenset(
    "jupyter_memlens IPython ipykernel jupyter_client traitlets tornado zmq comm ipywidgets anywidget "  # noqa: SIM905
    "matplotlib_inline _pytest pluggy".split()
)
_CELL_NAMES = ("<ipython-input", "<timed", "<magic-timeit")
_MODULE_FILES = (".py", ".so", ".pyd")
_COMPILED_BY_TORCH = "torchinductor"  # the folder in which torch.compile writes code
_launchers: set[str] = set()


class Owner(enum.Enum):
    USER = enum.auto()  # cells, scripts, the user's modules and editable installs
    LIBRARY = enum.auto()
    PYTHON = enum.auto()  # the standard library, and generated code
    MACHINERY = enum.auto()


@functools.lru_cache(maxsize=8192)
def owner_of(filename: str) -> Owner:
    if is_launcher(filename):
        return Owner.MACHINERY
    if package := package_of(filename):
        return Owner.MACHINERY if package in _MACHINERY else Owner.LIBRARY
    if filename.startswith("<"):
        return Owner.USER if filename.startswith(_CELL_NAMES) else Owner.PYTHON
    if _COMPILED_BY_TORCH in filename or _normal(filename).startswith(_standard_library()):
        return Owner.PYTHON
    return Owner.USER


def is_users(filename: str) -> bool:
    return owner_of(filename) is Owner.USER


def is_ours(filename: str) -> bool:
    return filename.startswith(PACKAGE)


def mark_as_launcher(filename: str) -> None:
    """The `memlens` script that an installer has written, which is at the bottom of every stack."""
    _launchers.add(filename)
    owner_of.cache_clear()


def is_launcher(filename: str) -> bool:
    return filename in _launchers


def is_users_module(variables: Mapping[str, Any]) -> bool:
    filename = variables.get("__file__")
    return type(filename) is str and os.path.isabs(filename) and is_users(filename)


def is_machinery_module(name: str) -> bool:
    return name.partition(".")[0] in _MACHINERY


@functools.lru_cache(maxsize=8192)
def package_of(filename: str) -> str | None:
    """The top-level name of the installed package that a file is part of."""
    if is_ours(filename):
        return "jupyter_memlens"
    if filename.startswith("<"):
        return None
    for folder in _site_folders():  # nearly every file, and thousands are asked about at once
        if filename.startswith(folder):
            return _top_name(filename[len(folder) :])
    path = _normal(filename)
    folders = _import_folders(tuple(entry for entry in sys.path if isinstance(entry, str)))
    for folder in filter(path.startswith, folders):
        if folder in _site_folders() or path[len(folder) :] in _recorded_files(folder):
            return _top_name(os.path.abspath(filename)[len(folder) :])
    return None


def _top_name(relative_path: str) -> str:
    return relative_path.partition(os.sep)[0].partition(".")[0]


def _normal(path: str) -> str:
    return os.path.normcase(os.path.abspath(path))


def _as_folder(path: str) -> str:
    return os.path.join(_normal(path), "")


@functools.cache
def _standard_library() -> str:
    return _as_folder(sysconfig.get_path("stdlib"))


@functools.cache
def _site_folders() -> frozenset[str]:
    """Where this interpreter installs. Debian and conda put files there that no RECORD lists."""
    folders = {*site.getsitepackages(), site.getusersitepackages()}
    return frozenset(map(_as_folder, folders - {sys.prefix, sys.base_prefix}))  # Windows lists the prefixes too


@functools.lru_cache(maxsize=4)
def _import_folders(search_path: tuple[str, ...]) -> list[str]:
    """The innermost first, since one may lie inside another."""
    return sorted(_site_folders() | set(map(_as_folder, search_path)), key=len, reverse=True)


@functools.cache
def _recorded_files(folder: str) -> frozenset[str]:
    """The modules that an installer has put in a folder. An editable install records none."""
    from importlib.metadata import distributions  # slow to import, and often never needed

    records = (distribution.read_text("RECORD") or "" for distribution in distributions(path=[folder]))
    paths = (row[0] for record in records for row in csv.reader(record.splitlines()) if row)
    return frozenset(os.path.normcase(os.path.normpath(path)) for path in paths if path.endswith(_MODULE_FILES))
