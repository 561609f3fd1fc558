"""Whose run a journal holds.

A kernel is told its notebook's name once, as it starts, and notebooks are renamed, deleted and replaced. So the name is
the weakest evidence, after the kernel's id, which outlasts a restart, and the profiled cell's id in a saved notebook.
"""

from __future__ import annotations

import enum
import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_VS_CODE_NAME = "__vsc_ipynb_file__"
_CELL_ID = r"[\w-]{1,64}"  # as nbformat has it; VS Code sends an address instead
_SAVED_CELL_ID = re.compile(rf'"id": ?"({_CELL_ID})"'.encode())

_remembered: dict[str, Any] = {}


@dataclass(frozen=True)
class JournalOwner:
    folder: str  # in which the process began
    notebook: str | None = None  # its path, as the kernel was told it
    kernel: str | None = None
    is_on_disk: bool = False  # a file has that path

    @property
    def name(self) -> str:
        return self.notebook or self.folder

    @property
    def is_script(self) -> bool:
        return self.notebook is None and self.kernel is None


def remember_owner(namespace: Mapping[str, Any]) -> None:
    """`%reset` deletes the variables that name the owner."""
    _remembered.setdefault("folder", _starting_folder(namespace))
    if _VS_CODE_NAME in namespace:
        _remembered["name"] = namespace[_VS_CODE_NAME]


def current_owner(namespace: Mapping[str, Any] | None = None) -> JournalOwner:
    """`namespace` defaults to that of `__main__`."""
    if namespace is None:
        namespace = getattr(sys.modules.get("__main__"), "__dict__", {})
    folder = _remembered.get("folder") or _starting_folder(namespace)
    # VS Code's comes first because it gives each of a notebook's sessions a new name.
    names = namespace.get(_VS_CODE_NAME), _remembered.get("name"), os.environ.get("JPY_SESSION_NAME")
    for name in (*names, namespace.get("__session__")):
        if isinstance(name, str) and name:
            notebook = os.path.join(folder, name)
            return JournalOwner(folder, notebook, _kernel_id(), os.path.isfile(notebook))
    return JournalOwner(folder, None, _kernel_id())


def _starting_folder(namespace: Mapping[str, Any]) -> str:
    """A restarted kernel is back where it began, which IPython's folder history remembers across `%cd`."""
    history = namespace.get("_dh")
    if isinstance(history, list) and history and isinstance(history[0], (str, Path)):
        return str(history[0])
    try:
        return os.getcwd()
    except OSError:
        return ""


def _kernel_id() -> str | None:
    module: Any = sys.modules.get("ipykernel.kernelapp")
    if module is None or not module.IPKernelApp.initialized():
        return None
    return os.path.basename(module.IPKernelApp.instance().connection_file) or None


class Claim(enum.Enum):
    """How a run stands to the notebook that asks for its last one."""

    SAME_KERNEL = enum.auto()
    OWN = enum.auto()
    SAME_NAME = enum.auto()  # but perhaps of an earlier notebook with that name
    SAME_FOLDER = enum.auto()  # and perhaps of this notebook under an earlier name
    OTHERS = enum.auto()


class Reader:
    """The owner that is looking through the journals."""

    def __init__(self, owner: JournalOwner) -> None:
        self.owner = owner
        self._cell_ids: dict[str, frozenset[str]] = {}

    def claim_on(self, writer: JournalOwner, cell_id: str | None) -> Claim:
        reader = self.owner
        if writer.folder != reader.folder and writer.name != reader.name:
            has_moved = cell_id in self._cells_of(reader.notebook) and cell_id not in self._cells_of(writer.notebook)
            return Claim.OWN if has_moved else Claim.OTHERS
        if writer.kernel and writer.kernel == reader.kernel:
            return Claim.SAME_KERNEL
        if cell_id and re.fullmatch(_CELL_ID, cell_id) and self._cells_of(reader.notebook):
            return self._claim_by_cell(writer, cell_id)
        return self._claim_by_name(writer)

    def _claim_by_cell(self, writer: JournalOwner, cell_id: str) -> Claim:
        is_same_name = writer.notebook == self.owner.notebook
        if cell_id in self._cells_of(self.owner.notebook):
            is_a_copy = not is_same_name and cell_id in self._cells_of(writer.notebook)
            return Claim.OTHERS if is_a_copy else Claim.OWN
        if self.notebook_with(cell_id):
            return Claim.OTHERS
        return Claim.SAME_NAME if is_same_name else self._claim_by_name(writer)  # the cell may never have been saved

    def _claim_by_name(self, writer: JournalOwner) -> Claim:
        reader = self.owner
        if writer.notebook == reader.notebook:
            was_name_free = reader.is_on_disk and not writer.is_on_disk
            return Claim.SAME_NAME if was_name_free else Claim.OWN
        if writer.is_script:
            return Claim.OTHERS
        if writer.notebook is None or reader.notebook is None:
            return Claim.SAME_FOLDER
        has_kept_its_name = writer.is_on_disk and os.path.isfile(writer.notebook)
        return Claim.SAME_FOLDER if reader.is_on_disk and not has_kept_its_name else Claim.OTHERS

    def notebook_with(self, cell_id: str | None) -> str | None:
        """The one in the folder that has this cell saved in it."""
        if cell_id is None:
            return None
        notebooks = map(str, sorted(Path(self.owner.folder).glob("*.ipynb")))
        return next((notebook for notebook in notebooks if cell_id in self._cells_of(notebook)), None)

    def _cells_of(self, notebook: str | None) -> frozenset[str]:
        if notebook is None or not os.path.isfile(notebook):
            return frozenset()
        if notebook not in self._cell_ids:
            self._cell_ids[notebook] = frozenset()
            with suppress(OSError), open(notebook, "rb") as file:  # by the line, since outputs can be huge
                self._cell_ids[notebook] = frozenset(
                    found.decode() for line in file for found in _SAVED_CELL_ID.findall(line)
                )
        return self._cell_ids[notebook]
