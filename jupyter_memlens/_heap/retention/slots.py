"""The places in which a value can be kept, and the statement that empties or replaces each."""

from __future__ import annotations

import collections
import types
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from jupyter_memlens._heap.layouts import Layout
from jupyter_memlens._heap.references import slots_of
from jupyter_memlens._heap.retention.remedies import Remedy
from jupyter_memlens._platform.runtime.arrays import in_chunks, items_of
from jupyter_memlens._platform.runtime.objects import (
    class_attribute,
    class_variables,
    instance_variables,
    owner_of_class,
)
from jupyter_memlens._source.ownership import Owner
from jupyter_memlens._source.privacy import literal

_TABLES = {id(cls) for cls in (dict, collections.OrderedDict, collections.defaultdict)}
_SEQUENCES = {id(cls) for cls in (list, collections.deque)}


@dataclass(frozen=True)
class Slot:
    """A variable, an entry or an attribute. Its `expression` gives the value, and is empty where none does."""

    expression: str
    assignment: tuple[str, str] | None = None  # the text before and after a new value; None where it cannot be set
    may_be_deleted: bool = False

    @classmethod
    def assignable(cls, expression: str, *, may_be_deleted: bool = False) -> Slot:
        return cls(expression, (f"{expression} = ", ""), may_be_deleted)

    def statement_for(self, remedy: Remedy) -> str:
        """Empty where the value stays."""
        if remedy is Remedy.LEAVE or self.assignment is None:
            return ""
        if remedy is Remedy.DROP and self.may_be_deleted:
            return f"del {self.expression}"
        before, after = self.assignment
        return before + ("None" if remedy is Remedy.DROP else self.expression + remedy.value) + after


def is_table(value: object) -> bool:
    return id(type(value)) in _TABLES


def is_collection(value: object) -> bool:
    """Whether it is a dict, a list or a deque, whose entries may be changed by key or index."""
    return is_table(value) or id(type(value)) in _SEQUENCES


def is_tuple(value: object, layout: Layout) -> bool:
    return type(value) is tuple or (layout.shape == "tuple" and bool(layout.fields))


def is_editable(value: object, layout: Layout) -> bool:
    """Whether the user can let go of one thing in it. The insides of a library's object are not theirs to change."""
    cls = type(value)
    if is_collection(value) or is_tuple(value, layout) or cls is types.SimpleNamespace:
        return True
    if cls is type:
        return owner_of_class(value) is Owner.USER  # type: ignore[arg-type]
    has_plain_attributes = layout.shape == "plain" and class_attribute(cls, "__setattr__") is object.__setattr__
    return has_plain_attributes and owner_of_class(cls) is Owner.USER


def entries_of(container: Any, layout: Layout) -> Iterator[tuple[Any, Any]]:
    """The keys, indexes or attribute names of an editable container, each with its value."""
    if is_table(container):
        yield from items_of(container, type(container))
    elif is_collection(container) or is_tuple(container, layout):
        yield from enumerate(in_chunks(layout.base.__iter__(container)))
    elif type(container) is type:
        yield from items_of(class_variables(container))
    else:
        yield from items_of(instance_variables(container))
        for name, values in slots_of([container], layout):
            yield from ((name, value) for value in values)
        yield "__class__", type(container)


def has_writable_keys(table: Any) -> bool:
    """Otherwise some go by their position, and deleting any key would move them."""
    return all(map(literal, list(dict.keys(table))))


def key_expression(table: str, key: object, position: int) -> str:
    return literal(key) or f"list({table})[{position}]"


def slot_in(holder: Slot, container: Any, layout: Layout, key: Any, position: int) -> Slot:
    """The slot of one entry in the container that `holder` has."""
    outer = holder.expression
    if not outer:
        return Slot("")
    if is_table(container):
        return Slot.assignable(f"{outer}[{key_expression(outer, key, position)}]")
    if is_collection(container):  # its item is replaced, since deleting it would move the others
        return Slot.assignable(f"{outer}[{key}]")
    if is_tuple(container, layout):
        return _slot_in_tuple(holder, layout.fields, key)
    is_plain_name = type(key) is str and key.isidentifier() and not key.startswith("__")
    return Slot.assignable(f"{outer}.{key}") if is_plain_name else Slot("")


def _slot_in_tuple(holder: Slot, fields: tuple[str, ...], index: int) -> Slot:
    """A tuple cannot be changed, so a new one takes its place."""
    outer = holder.expression
    if holder.assignment is None:
        return Slot(f"{outer}[{index}]")
    before, after = holder.assignment
    if fields:
        return Slot(f"{outer}.{fields[index]}", (f"{before}{outer}._replace({fields[index]}=", f"){after}"))
    earlier_items = f"*{outer}[:{index}], " if index else ""
    return Slot(f"{outer}[{index}]", (f"{before}({earlier_items}", f", *{outer}[{index + 1}:]){after}"))
