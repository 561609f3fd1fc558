"""Reading objects and frames without running the user's code or changing what is alive."""

from __future__ import annotations

import ctypes
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import accumulate, chain, repeat, starmap, takewhile
from operator import attrgetter, methodcaller
from types import CodeType, FrameType
from typing import Any

from jupyter_memlens._evidence import CodeLine
from jupyter_memlens._source.files import is_users

_generic_dict = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_void_p)(
    ("PyObject_GenericGetDict", ctypes.pythonapi)
)


def _type_field(name: str) -> Callable[[type], Any]:
    """A metaclass can override any attribute of a class, so these go to `type`'s own descriptors."""
    return type.__dict__[name].__get__  # type: ignore[no-any-return]


class_name: Callable[[type], str] = _type_field("__name__")
class_variables: Callable[[type], Mapping[str, Any]] = _type_field("__dict__")
bases_of: Callable[[type], tuple[type, ...]] = _type_field("__mro__")
basic_size: Callable[[type], int] = _type_field("__basicsize__")
dict_offset: Callable[[type], int] = _type_field("__dictoffset__")
type_flags: Callable[[type], int] = _type_field("__flags__")
_module_field = _type_field("__module__")


def class_module(cls: type) -> str:
    try:
        module = _module_field(cls)
    except AttributeError:
        return ""
    return module if type(module) is str else ""


def class_attribute(cls: type, name: str) -> Any:
    return next((class_variables(base)[name] for base in bases_of(cls) if name in class_variables(base)), None)


def instance_variables(instance: object) -> dict[Any, Any]:
    """The instance's real `__dict__`, even behind a proxy that forwards the attribute."""
    if not dict_offset(type(instance)):
        return {}
    try:
        variables = _generic_dict(id(instance), None)
    except (AttributeError, ValueError):
        return {}
    return variables if type(variables) is dict else dict(dict.items(variables))


def loaded_class(module: str, name: str) -> type | None:
    """A library's class, if the user has imported that library."""
    found = instance_variables(sys.modules.get(module)).get(name)
    return found if issubclass(type(found), type) else None


def is_a(value: object, cls: type | None) -> bool:
    """`isinstance` would ask a lazy proxy for its `__class__`, and an abstract base for its opinion."""
    return cls is not None and type.__subclasscheck__(cls, type(value))


def frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def places_of(thread: int) -> list[tuple[CodeType, int | None]]:
    """Another thread's stack, innermost first.

    It is one C call, so that the thread cannot run meanwhile: a frame that ended while held here would keep its locals.
    """
    innermost = map(methodcaller("get", thread), starmap(sys._current_frames, [()]))
    frames: Iterator[Any] = accumulate(chain(innermost, repeat("f_back")), getattr)
    return list(map(attrgetter("f_code", "f_lineno"), takewhile(bool, frames)))


def function_of(code: CodeType) -> str:
    return getattr(code, "co_qualname", code.co_name).replace(".<locals>", "")


def users_lines(places: Iterable[tuple[CodeType, int | None]]) -> list[CodeLine]:
    lines = (CodeLine(code.co_filename, line or 0, function_of(code)) for code, line in places)
    return [line for line in lines if is_users(line.filename)]


def frame_variables(frame: FrameType) -> dict[str, Any]:
    """A copy of a function's locals; nothing for a module or a cell."""
    if not frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        return {} if frame.f_locals is frame.f_globals else dict(frame.f_locals)
    snapshot = frame.f_locals
    variables = dict(snapshot)
    # Before 3.13 the frame keeps that snapshot, which would outlive the function's `del x`. It is emptied unless the
    # function holds it as `locals()`, or a trace function's return is about to copy it back into the frame.
    if sys.version_info < (3, 13) and sys.getrefcount(snapshot) <= 3:
        if sys.version_info >= (3, 11):
            ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), 0)  # cancels the copying back
        elif frame.f_trace is not None:
            return variables
        code = frame.f_code
        for name in code.co_varnames + code.co_cellvars + code.co_freevars:
            snapshot.pop(name, None)
    return variables
