"""Reading objects without running the user's code."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from jupyter_memlens._platform.runtime.interpreter import IS_KNOWN
from jupyter_memlens._source.ownership import Owner, owner_of

_HAS_GC = 1 << 14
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


def has_gc(cls: type) -> bool:
    return bool(type_flags(cls) & _HAS_GC)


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
    loaded = sys.modules.get(module)
    variables = vars(loaded) if type(loaded) is ModuleType else instance_variables(loaded)  # the first is quicker
    found = variables.get(name)
    return found if issubclass(type(found), type) else None


def is_a(value: object, cls: type | None) -> bool:
    """`isinstance` would ask a lazy proxy for its `__class__`, and an abstract base for its opinion."""
    return cls is not None and type.__subclasscheck__(cls, type(value))


def owner_of_class(cls: type) -> Owner:
    module = class_module(cls)
    filename = instance_variables(sys.modules.get(module)).get("__file__")
    if type(filename) is str and module != "__main__":
        return owner_of(filename)
    return Owner.PYTHON if module in sys.stdlib_module_names else Owner.USER


def reference_counts(values: list[Any]) -> list[int]:
    """Taken in C, so that they do not depend on what the interpreter's stack borrows."""
    return list(map(sys.getrefcount, values))


def _count_with_one_owner() -> int:
    owner = [object()]
    return reference_counts(owner.copy())[0]


# What `reference_counts` gives for an object that one other place refers to.
ONE_OWNER = _count_with_one_owner() if IS_KNOWN else 0
