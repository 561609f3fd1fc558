"""The references that lead out of a group of objects of one class, by the step that names them."""

from __future__ import annotations

import collections
import contextlib
import types
from collections.abc import Iterator
from itertools import chain
from typing import Any

from jupyter_memlens._heap.layouts import Layout
from jupyter_memlens._platform.runtime.arrays import items_of, listed, referents_of
from jupyter_memlens._platform.runtime.objects import class_name, class_variables, instance_variables
from jupyter_memlens._platform.runtime.tensors import TensorReader
from jupyter_memlens._recording.paths import ITEM, Step

References = Iterator[tuple[Step, list[Any]]]

KEYS = Step("keys")
BASE = Step("attribute", "base")
UNNAMED = Step("attribute", "*")
_MOST_NAMED_KEYS = 24
_MOST_NUMBERED = 8
_LONGEST_KEY = 60


def references_of(group: list[Any], layout: Layout, name_attributes: bool = True) -> References:
    """Naming attributes gives each instance a dict that it may not have had, so a huge group goes without."""
    if not name_attributes and layout.shape == "plain":
        yield UNNAMED, referents_of(*group)
        return
    if layout.has_dict:
        yield from _by_name([instance_variables(instance) for instance in group], layout.fields)
    for name, values in slots_of(group, layout):
        yield _attribute(name, layout.fields), values
    if reader := _READERS.get(layout.shape):
        yield from reader(group, layout)


def slots_of(group: list[Any], layout: Layout) -> Iterator[tuple[str, list[Any]]]:
    """The names in `__slots__`, each with its values."""
    for name, slot in layout.slots.items():
        yield name, _slot_values(group, slot)


def _attribute(name: str, fields: tuple[str, ...] = ()) -> Step:
    return Step("attribute", name, fields.index(name) if name in fields else -1)


def _by_name(tables: list[Any], fields: tuple[str, ...] = ()) -> References:
    columns: dict[str, list[Any]] = collections.defaultdict(list)
    for table in tables:
        for name, value in items_of(table):
            columns[name if type(name) is str else UNNAMED.name].append(value)
    for name in list(columns):
        yield _attribute(name, fields), columns.pop(name)


def _slot_values(group: list[Any], slot: Any) -> list[Any]:
    values = []
    for instance in group:
        with contextlib.suppress(AttributeError, TypeError):
            values += listed(map(slot.__get__, [instance]))
    return values


def _of_sequences(group: list[Any], layout: Layout) -> References:
    # One C call, so no other thread can change the container under it.
    yield ITEM, listed(chain.from_iterable(map(layout.base.__iter__, group)))


def _of_tuples(group: list[Any], layout: Layout) -> References:
    lengths = set(map(tuple.__len__, group))
    width = lengths.pop()
    items = listed(chain.from_iterable(map(tuple.__iter__, group)))
    if lengths or (width > _MOST_NUMBERED and width != len(layout.fields)):
        yield ITEM, items
        return
    named = width == len(layout.fields)
    for at in range(width):
        yield Step("attribute", layout.fields[at], at) if named else Step("index", position=at), items[at::width]


def _of_dicts(group: list[Any], layout: Layout) -> References:
    keys = list(chain.from_iterable(map(dict.keys, group)))
    if _are_field_names(keys, len(group)):
        columns: dict[str, list[Any]] = collections.defaultdict(list)
        for key, value in chain.from_iterable(items_of(table, dict) for table in group):
            columns[key if type(key) is str else "?"].append(value)
        for key in list(columns):
            yield Step("key", key), columns.pop(key)
    elif keys:
        yield ITEM, listed(chain.from_iterable(map(dict.values, group)))
        yield KEYS, keys


def _are_field_names(keys: list[Any], dicts: int) -> bool:
    if not keys or len(keys) > _MOST_NAMED_KEYS * dicts or set(map(id, map(type, keys))) != {id(str)}:
        return False
    distinct = set(keys)
    return len(distinct) <= _MOST_NAMED_KEYS and max(map(len, distinct)) <= _LONGEST_KEY


def _of_functions(group: list[Any], layout: Layout) -> References:
    for name in ("__defaults__", "__kwdefaults__"):
        yield _attribute(name), [value for function in group if (value := getattr(function, name))]
    for function in group:
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=False):
            yield Step("inner", f"closure {name}"), referents_of(cell)
    yield from _by_name([function.__dict__ for function in group])


def _of_methods(group: list[Any], layout: Layout) -> References:
    for name in ("__self__", "__func__"):
        yield _attribute(name), [getattr(method, name) for method in group]


def _of_classes(group: list[Any], layout: Layout) -> References:
    yield from _by_name([class_variables(cls) for cls in group])


def _of_modules(group: list[Any], layout: Layout) -> References:
    yield from _by_name([instance_variables(module) for module in group])


def _of_arrays(group: list[Any], layout: Layout) -> References:
    """The collector sees none of an array's references."""
    array = layout.base
    bases = list(map(array.base.__get__, group))
    yield BASE, [base for base in bases if base is not None]
    owners = [each for each, base in zip(group, bases, strict=True) if base is None]
    of_objects = [owner for owner in owners if array.dtype.__get__(owner).kind == "O"]
    yield ITEM, listed(chain.from_iterable(map(array.flat.__get__, of_objects)))


def _of_tensors(group: list[Any], layout: Layout) -> References:
    reader = TensorReader()
    leaves = [tensor for tensor in group if not reader.has_history(tensor)]
    yield _attribute("grad"), [grad for leaf in leaves if (grad := reader.field(leaf, "grad")) is not None]
    # A view taken under no_grad has no history of its own, and pins that of its base.
    bases = [base for leaf in leaves if (base := reader.field(leaf, "_base")) is not None]
    yield _attribute("_base"), [base for base in bases if reader.has_history(base)]
    hooks = [hooks for tensor in group if (hooks := reader.field(tensor, "_backward_hooks")) is not None]
    yield _attribute("_backward_hooks"), hooks


def _of_foreign(group: list[Any], layout: Layout) -> References:
    """What C code holds has no names, so it goes by type. Attributes that were named already are left out."""
    by_type: dict[str, list[Any]] = collections.defaultdict(list)
    for instance in group:
        variables = instance_variables(instance) if layout.has_dict else {}
        named = {
            id(variables),
            *(id(value) for slot in layout.slots.values() for value in _slot_values([instance], slot)),
        }
        for value in referents_of(instance):
            if id(value) not in named and not issubclass(type(value), type | types.CodeType):
                by_type[class_name(type(value))].append(value)
    for name in list(by_type):
        yield Step("inner", name), by_type.pop(name)


_READERS = {
    "sequence": _of_sequences,
    "tuple": _of_tuples,
    "dict": _of_dicts,
    "function": _of_functions,
    "method": _of_methods,
    "class": _of_classes,
    "module": _of_modules,
    "array": _of_arrays,
    "tensor": _of_tensors,
    "foreign": _of_foreign,
}
