"""What one object takes and refers to, read without running the user's code."""

from __future__ import annotations

import types
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

from jupyter_memlens._heap.layouts import Layout, layout_of
from jupyter_memlens._heap.modules import Modules
from jupyter_memlens._libraries.library import Buffer, Insides
from jupyter_memlens._libraries.registry import reader_for
from jupyter_memlens._platform.runtime.arrays import referents_of
from jupyter_memlens._platform.runtime.interpreter import HAS_SPLIT_FRAMES
from jupyter_memlens._platform.runtime.objects import is_a, loaded_class
from jupyter_memlens._platform.runtime.tensors import TensorReader
from jupyter_memlens._recording.readings import HOST
from jupyter_memlens._units import MB

MAY_BE_UNTOUCHED = MB  # a smaller buffer is taken to be resident
_TENSOR_BYTES = 400  # its C++ parts, whatever its data
_VALUES_BYTES = 48 if HAS_SPLIT_FRAMES else 0  # an instance's attributes, until it is given a dict
_OF_ITEMS = {id(cls) for cls in (list, tuple, set, frozenset)}
_CONSTANTS = {id(cls) for cls in (type(None), bool, types.CodeType)}


_NOTHING_HIDDEN = Insides()


@dataclass(slots=True)
class Kind:
    """How to read the instances of one class."""

    layout: Layout
    size_of: Callable[[Any], int]
    overhead: int
    references: Callable[[Any], Iterable[Any]] | None
    insides: Callable[[Any], Insides] | None

    def size(self, value: object) -> int:
        return (self.size_of(value) + self.overhead + 15) & ~15

    def size_of_all(self, values: list[Any]) -> int:
        """The sum of `size`, worked out in C."""
        padded = map((self.overhead + 15).__add__, map(self.size_of, values))
        return sum(map((~15).__and__, padded))

    def inside(self, value: object) -> Insides:
        return self.insides(value) if self.insides else _NOTHING_HIDDEN


class ObjectReader(dict[int, Kind]):
    """By the id of each class, since a metaclass may have any `__hash__`."""

    def __init__(self, modules: Modules) -> None:
        self._modules = modules
        self.tensors = TensorReader()
        # Less data than this is counted with its object, which is cheaper than finding who shares it.
        self.smallest_array = 0
        self.smallest_storage = 0

    def of(self, value: object) -> Kind:
        kind = self.get(id(type(value)))
        if kind is None:
            layout = layout_of(type(value))
            overhead = layout.overhead + _VALUES_BYTES * layout.has_dict
            kind = Kind(layout, layout.size_of, overhead, _references_of(value, layout), self._insides_of(layout))
            self[id(type(value))] = kind
        return kind

    def is_everyones(self, value: object) -> bool:
        """Modules and libraries' classes lead everywhere, and never go."""
        shape = self.of(value).layout.shape
        if shape == "class":
            return not self._modules.is_users_class(value)  # type: ignore[arg-type]
        return shape == "module" or id(type(value)) in _CONSTANTS

    def _insides_of(self, layout: Layout) -> Callable[[Any], Insides] | None:
        if layout.shape == "tensor":
            return self._inside_tensor
        if layout.shape == "array":
            return self._inside_array
        if layout.shape == "outline":
            return lambda array: Insides(buffers=[Buffer(HOST, array.address, array.size)])
        return reader_for(layout.base) if layout.shape == "foreign" else None

    def _inside_tensor(self, tensor: Any) -> Insides:
        reader = self.tensors
        has_history = reader.has_history(tensor)
        base = reader.field(tensor, "_base")
        has_grad = not has_history or reader.field(tensor, "retains_grad")  # reading it otherwise warns
        in_c = [each for each in (base, reader.field(tensor, "grad") if has_grad else None) if each is not None]
        buffers = [Buffer(each.device, each.address, each.size) for each in reader.storages(tensor)]
        if len(buffers) == 1 and buffers[0].device == HOST and buffers[0].size < self.smallest_storage:
            return Insides(_TENSOR_BYTES + buffers[0].size * (base is None), (), (), in_c, has_history)
        return Insides(_TENSOR_BYTES, buffers, (), in_c, has_history)

    def _inside_array(self, array: Any) -> Insides:
        cls: Any = loaded_class("numpy", "ndarray")
        base = cls.base.__get__(array)
        size = cls.nbytes.__get__(array)
        references: Iterable[Any] = () if base is None else _drained([base])
        if base is None and cls.dtype.__get__(array).kind == "O":
            references = cls.flat.__get__(array)
        if base is not None and not self._hides_its_data(base):
            return Insides(references=references)
        if size < self.smallest_array:
            return Insides(size, references=references)
        if not cls.flags.__get__(array).forc and base is not None:  # strides of 0 can make its size anything
            return Insides(references=references)
        return Insides(buffers=[Buffer(HOST, address_of(array), size, in_malloc=base is None)], references=references)

    def _hides_its_data(self, base: object) -> bool:
        return self.of(base).layout.shape == "foreign" and not is_a(base, memoryview)


def address_of(array: Any) -> int:
    cls: Any = loaded_class("numpy", "ndarray")
    return int(cls.__array_interface__.__get__(array)["data"][0])


def _references_of(example: object, layout: Layout) -> Callable[[Any], Iterable[Any]] | None:
    """Huge built-in containers are read in place: a copy of one could take all the memory that is left."""
    # Elsewhere a walk ends at these. Here every reference has to be found, such as one to a callback or an error.
    refers_onward = layout.base is weakref.ref or layout.name == "ExecutionResult"
    if layout.shape in ("atom", "outline") and not (layout.has_dict or refers_onward):
        return None
    if id(type(example)) in _OF_ITEMS:
        return iter
    if type(example) is dict:
        return lambda table: chain(table, table.values())
    return _of_dict_subclass if layout.shape == "dict" else _referents


def _drained(values: list[Any]) -> Iterable[Any]:
    """A list of ours that kept its items would count as one more reference to each."""
    return map(list.pop, repeat(values, len(values)))


def _referents(value: object) -> Iterable[Any]:
    return _drained(referents_of(value))


def _of_dict_subclass(table: Any) -> Iterable[Any]:
    """The collector leaves out keys where they are all strings."""
    keys = list(dict.keys(table))
    are_strings = set(map(id, map(type, keys))) == {id(str)}
    return chain(_referents(table), _drained(keys) if are_strings else ())
