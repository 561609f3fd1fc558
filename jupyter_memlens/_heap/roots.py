"""The roots of the heap: the names that keep memory alive. Snapshots, `top` and `why` all start from these."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from types import FrameType
from typing import Any, Literal, NamedTuple

from jupyter_memlens._heap.modules import current_modules
from jupyter_memlens._platform.runtime.arrays import items_of, listed
from jupyter_memlens._platform.runtime.frames import frame_variables, function_of, is_top_level
from jupyter_memlens._platform.runtime.objects import instance_variables, loaded_class
from jupyter_memlens._recording.paths import FIGURES, LAST_TRACEBACK, Step

RootKind = Literal["variable", "local", "module", "result", "traceback", "printed", "figure", "library", "member"]

OUTSIDE = "a library or a running thread"
_OF_TORCH_COMPILE = ("__compiled_fn_", "__resume_at_", "__builtins_dict__")  # it puts these among the globals
_LAST_ERROR = ("last_value", "last_traceback", "last_exc")


class Table(NamedTuple):
    """A container of roots, such as `Out`. A snapshot starts there, so that it sees the table gain entries."""

    name: str
    container: Any


@dataclass
class Root:
    """A name, with one entry in `values` for each reference that goes when `statement` is run.

    A "member" is inside a variable, and makes no reference of its own.
    """

    name: str
    kind: RootKind
    values: list[Any]
    statement: str = ""
    passing: int = 0  # references that only the call which is asking has
    expression: str = ""  # of a variable, as it is written where its statement is run
    function: str = ""  # of a local
    table: Table | None = None

    def start_of_paths(self) -> tuple[Step, list[Any]]:
        """The first step of its paths in a snapshot, and the objects there."""
        if self.table:
            return Step("global", self.table.name), [self.table.container]
        if self.kind == "local":
            return Step("local", self.expression, scope=self.function), self.values
        return Step("global", self.name), self.values


ListRoots = Callable[[Mapping[str, Any]], list[Root]]


def interpreter_roots(namespace: Mapping[str, Any]) -> list[Root]:
    """The variables of a plain script, and the last error."""
    return [*variables(namespace), last_error()]


def variables(namespace: Mapping[str, Any], but: Collection[str] = ()) -> list[Root]:
    named = _by_name(namespace)
    return [Root(name, "variable", [value], f"del {name}", expression=name) for name, value in named if name not in but]


def locals_of(frame: FrameType) -> list[Root]:
    if is_top_level(frame.f_code):
        return []
    function = function_of(frame.f_code)
    named = _by_name(frame_variables(frame))
    return [
        Root(f"{name} in {function}()", "local", [value], f"del {name}", expression=name, function=function)
        for name, value in named
    ]


def last_error(others: Iterable[Any] = (), statement: str = "") -> Root:
    present = [name for name in _LAST_ERROR if getattr(sys, name, None) is not None]
    values = [*(getattr(sys, name) for name in present), *(other for other in others if other is not None)]
    statement = statement or "import sys; " + " = ".join([*(f"sys.{name}" for name in present), "None"])
    return Root(LAST_TRACEBACK, "traceback", values, statement)


def users_modules(namespace: Mapping[str, Any]) -> list[Root]:
    roots = []
    for module_name, module in current_modules().of_user().items():
        if instance_variables(module) is not namespace:
            roots += [_in_module(module_name, name, "module") for name, _ in _by_name(instance_variables(module))]
    return roots


def libraries_variables(names: Iterable[tuple[str, str]]) -> list[Root]:
    """What a library keeps is not ours to delete, so these have no statement."""
    return [_in_module(module, name, "library") for module, name in sorted(names)]


def open_figures() -> list[Root]:
    registry = getattr(loaded_class("matplotlib._pylab_helpers", "Gcf"), "figs", {})
    roots = []
    for number, manager in list(registry.items()):
        if type(number) is int:
            statement = f"import matplotlib.pyplot as plt; plt.close({number})"
            roots.append(Root(f"open figure {number}", "figure", [manager], statement, table=Table(FIGURES, registry)))
    return roots


def _in_module(module: str, name: str, kind: RootKind) -> Root:
    [value] = listed(map(instance_variables(sys.modules.get(module)).get, [name]))
    statement = f"import {module}; {module}.{name} = None" if kind == "module" else ""
    return Root(f"{module}.{name}", kind, [value], statement, expression=f"{module}.{name}")


def _by_name(namespace: Mapping[str, Any]) -> list[tuple[str, Any]]:
    items = items_of(namespace)
    return [(name, value) for name, value in items if type(name) is str and not _is_special(name)]


def _is_special(name: str) -> bool:
    if name.startswith(_OF_TORCH_COMPILE):
        return True
    return not name.isidentifier() or (name.startswith("__") and name.endswith("__") and len(name) > 4)
