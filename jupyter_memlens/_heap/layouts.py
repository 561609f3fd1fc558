"""How instances of a class refer to other objects, and how large they are themselves."""

from __future__ import annotations

import builtins
import collections
import functools
import io
import mmap
import sys
import types
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from itertools import tee
from typing import Any, Literal, NamedTuple

from jupyter_memlens._libraries.registry import WHOLES
from jupyter_memlens._platform.runtime.arrays import ArrayOutline
from jupyter_memlens._platform.runtime.objects import (
    bases_of,
    basic_size,
    class_attribute,
    class_module,
    class_name,
    class_variables,
    dict_offset,
    has_gc,
    loaded_class,
    owner_of_class,
    type_flags,
)
from jupyter_memlens._platform.runtime.tensors import tensor_class
from jupyter_memlens._source.ownership import Owner

Shape = Literal[
    "atom",
    "tuple",
    "sequence",
    "dict",
    "function",
    "method",
    "class",
    "module",
    "array",
    "outline",
    "tensor",
    "plain",
    "foreign",
]

_GC_HEADER = 16
_ATOMS = (str, bytes, int, float, complex, bytearray, range, type(None), mmap.mmap, weakref.ref, types.CodeType)
_SHAPES: dict[int, Shape] = {
    **{id(cls): "atom" for cls in _ATOMS},
    **{id(cls): "sequence" for cls in (list, set, frozenset, collections.deque)},
    id(tuple): "tuple",
    id(dict): "dict",
    id(types.FunctionType): "function",
    id(types.MethodType): "method",
    id(type): "class",
    id(types.ModuleType): "module",
}
_REAL_BUILTINS = {id(value) for module in (builtins, types) for value in vars(module).values()}
_SIZED_ELSEWHERE = ("numpy", "torch", "pandas")
# Objects of these modules lead to the whole kernel, so a walk ends at them.
_KERNEL_MODULES = ("jupyter_memlens", "IPython.core.interactiveshell", "ipykernel", "zmq", "jupyter_client")
LRU_CACHE = type(functools.lru_cache(len))


class Lineage(NamedTuple):
    """Whose class it is."""

    names: tuple[str, ...] = ()  # of it and its bases, each with its package: "dask.Array"
    library: str | None = None  # its package; empty for the user's class, and None for one of Python's own

    @property
    def is_whole(self) -> bool:
        """Whether its insides mean nothing to a user."""
        return not WHOLES.isdisjoint(self.names)


NO_LINEAGE = Lineage()


@dataclass
class Layout:
    name: str
    shape: Shape
    base: Any  # the built-in class whose methods read it
    size_of: Callable[[Any], int]
    overhead: int
    has_dict: bool
    slots: dict[str, Any]
    fields: tuple[str, ...]  # of a named tuple or a dataclass, as its constructor takes them
    unsized: bool  # an extension's object, which may own any amount of memory
    lineage: Lineage = NO_LINEAGE


def layout_of(cls: type) -> Layout:
    bases = bases_of(cls)
    shape, base = _shape_of(bases)
    if cls is ArrayOutline:
        return Layout(class_name(cls), "outline", object, object.__sizeof__, 0, False, {}, (), False)
    if class_module(cls).startswith(_KERNEL_MODULES):
        return Layout(class_name(cls), "atom", object, object.__sizeof__, 0, False, {}, (), False)
    has_dict = dict_offset(cls) != 0 and shape not in ("function", "class", "module")
    return Layout(
        name=class_name(cls),
        shape=shape,
        base=base,
        size_of=_sizer(cls, bases, shape),
        overhead=_GC_HEADER if has_gc(cls) else 0,
        has_dict=has_dict,
        slots={name: slot for parent in reversed(bases) for name, slot in _slots_of(parent).items()},
        fields=_fields_of(cls, shape),
        unsized=shape == "foreign" and _is_from_extension(base),
        lineage=_lineage_of(bases),
    )


def _lineage_of(bases: tuple[type, ...]) -> Lineage:
    packages = [class_module(base).partition(".")[0] for base in bases]
    names = tuple(f"{package}.{class_name(base)}" for package, base in zip(packages, bases, strict=True))
    libraries = {Owner.USER: "", Owner.LIBRARY: packages[0]}
    return Lineage(names, libraries.get(owner_of_class(bases[0])))


def _shape_of(bases: tuple[type, ...]) -> tuple[Shape, type]:
    array = loaded_class("numpy", "ndarray")
    tensor = tensor_class()
    for at, base in enumerate(bases):
        if _SHAPES.get(id(base)) == "atom" and (extension := next(filter(_adds_c_fields, bases[:at]), None)):
            return "foreign", extension  # such as a string that refers to its document
        if id(base) in _SHAPES:
            return _SHAPES[id(base)], base
        if base is array or base is tensor:
            return "array" if base is array else "tensor", base
    written_in_c = next((base for base in bases[:-1] if not _is_written_in_python(base)), None)
    return ("plain", object) if written_in_c is None else ("foreign", written_in_c)


def _is_written_in_python(cls: type) -> bool:
    variables = class_variables(cls)
    from_c = (types.WrapperDescriptorType, types.MethodDescriptorType, types.BuiltinFunctionType)
    is_heap_type = type_flags(cls) & (1 << 9)
    return bool(is_heap_type) and not any(
        type(value) in from_c and getattr(value, "__objclass__", getattr(value, "__self__", None)) is cls
        for value in list(variables.values())
    )


def _adds_c_fields(cls: type) -> bool:
    is_compiled = _is_from_extension(cls) and not _is_written_in_python(cls)
    return is_compiled and basic_size(cls) > basic_size(bases_of(cls)[1])


def _sizer(cls: type, bases: tuple[type, ...], shape: Shape) -> Callable[[Any], int]:
    """The nearest `__sizeof__` that Python itself provides: anyone else's may do anything."""
    if any(base is io.StringIO for base in bases):
        return _size_of_text_buffer
    for base in bases if shape not in ("array", "tensor", "class") else ():
        method = class_variables(base).get("__sizeof__")
        if type(method) is types.MethodDescriptorType and class_module(base) in sys.stdlib_module_names:
            return method
    size = basic_size(cls)
    return lambda _: size


def _size_of_text_buffer(buffer: io.StringIO) -> int:
    """At least a byte a character. Only a seek tells the length: one C call goes there and back, unseen."""
    if io.StringIO.closed.__get__(buffer):
        return 0
    before, after = tee(map(io.StringIO.tell, [buffer]))
    to_end = map(io.StringIO.seek, [buffer], [0], [io.SEEK_END])
    back = map(io.StringIO.seek, [buffer], after)
    return next(zip(before, to_end, back, strict=True))[1]


def _slots_of(cls: type) -> dict[str, Any]:
    variables = class_variables(cls)
    if "__slots__" not in variables:
        return {}
    return {name: slot for name, slot in variables.items() if type(slot) is types.MemberDescriptorType}


def _fields_of(cls: type, shape: Shape) -> tuple[str, ...]:
    fields = class_attribute(cls, "_fields" if shape == "tuple" else "__dataclass_fields__")
    return tuple(fields) if type(fields) in (tuple, dict) and all(type(name) is str for name in fields) else ()


def _is_from_extension(cls: type) -> bool:
    package = class_module(cls).partition(".")[0]
    if package == "builtins":  # also what a C class says when it names no module
        return id(cls) not in _REAL_BUILTINS and not has_gc(cls)
    return package not in sys.stdlib_module_names and package not in _SIZED_ELSEWHERE
