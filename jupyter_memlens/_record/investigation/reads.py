"""Whether a line that is about to run can get a tensor out of a holder, by whatever name it knows the holder."""

from __future__ import annotations

import ast
import gc
from collections import ChainMap
from collections.abc import Collection, Mapping
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from jupyter_memlens._platform.runtime.expressions import follow
from jupyter_memlens._platform.runtime.frames import frame_variables
from jupyter_memlens._platform.runtime.objects import (
    class_attribute,
    is_a,
    owner_of_class,
)
from jupyter_memlens._recording.traces import LineKey
from jupyter_memlens._source.accesses import Access, accesses_in
from jupyter_memlens._source.files import Sources
from jupyter_memlens._source.ownership import Owner, is_users
from jupyter_memlens._source.syntax import statements_at, targets_of, variable_of

_FARTHEST = 3  # references from a value to the holder
_MOST_VISITED = 2000


class HolderReads:
    """It follows the line's names to their values, and runs none of its code."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._accesses: dict[LineKey, list[Access]] = {}

    def may_read(self, frame: FrameType, containers: Collection[int]) -> bool:
        """`containers` are the ids of the holder, and of the records in it."""
        variables = ChainMap(frame_variables(frame), frame.f_globals)
        for access in self._accesses_on(frame.f_code.co_filename, frame.f_lineno):
            value, is_whole_way = _follow(access.expression, variables)
            if is_whole_way and _only_passes_on(access, variables):
                continue
            if _leads_to(value, containers):
                return True
        return False

    def _accesses_on(self, filename: str, line: int) -> list[Access]:
        if (filename, line) not in self._accesses:
            accesses: list[Access] = []
            assigned: set[str] = set()  # by then, these no longer have the values that they have now
            for statement in statements_at(self._sources[filename].tree, line):
                accesses += (each for each in accesses_in(statement) if variable_of(each.expression) not in assigned)
                assigned |= _new_records(statement)
            self._accesses[filename, line] = accesses
        return self._accesses[filename, line]


def _new_records(statement: ast.stmt) -> set[str]:
    """The names that it gives to a container of its own making."""
    is_display = isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Dict | ast.List | ast.Tuple)
    return {target.id for target in targets_of(statement) if isinstance(target, ast.Name)} if is_display else set()


def _follow(expression: ast.expr, variables: Mapping[str, Any]) -> tuple[Any, bool]:
    """The last value that can be known on the way, and whether it is that of the whole expression."""
    value, stopped_at = follow(expression, variables)
    if stopped_at is expression and isinstance(expression, ast.Attribute):
        method = class_attribute(type(value), expression.attr)
        if _is_users_function(method):  # its lines are seen as they run
            return method, True
    return value, stopped_at is None


def _only_passes_on(access: Access, variables: Mapping[str, Any]) -> bool:
    """To another name, or to a function of the user's. What is done with it there is seen when that line runs."""
    if access.callee is None:
        return access.is_named_anew
    callee, is_known = _follow(access.callee, variables)
    if not is_known:
        return False
    if is_a(callee, type):
        return _is_users_function(class_attribute(callee, "__init__"))
    methods = (class_attribute(type(callee), name) for name in ("__call__", "forward"))
    return any(map(_is_users_function, (callee, *methods)))


def _is_users_function(value: Any) -> bool:
    function = value.__func__ if type(value) is MethodType else value
    return type(function) is FunctionType and is_users(function.__code__.co_filename)


def _leads_to(value: Any, containers: Collection[int]) -> bool:
    frontier = [value]
    for _ in range(_FARTHEST + 1):
        if any(id(each) in containers for each in frontier):
            return True
        frontier = gc.get_referents(*filter(_is_opaque, frontier))[:_MOST_VISITED]
    return False


def _is_opaque(value: Any) -> bool:
    """Code that is not traced may take things out of it."""
    if is_a(value, type) or is_a(value, ModuleType) or type(value) is FunctionType:
        return False
    return owner_of_class(type(value)) is not Owner.USER
