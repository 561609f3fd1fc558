"""The references out of an object, named as the user would type them."""

from __future__ import annotations

import types
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from jupyter_memlens._heap.layouts import Layout
from jupyter_memlens._heap.paths import step_text
from jupyter_memlens._heap.references import references_of
from jupyter_memlens._heap.samples import item_count
from jupyter_memlens._libraries.registry import columns_of
from jupyter_memlens._platform.runtime.arrays import (
    are_same_array,
    in_chunks,
    items_of,
    listed,
)
from jupyter_memlens._platform.runtime.frames import frame_variables, frames_of, function_of, is_top_level
from jupyter_memlens._platform.runtime.objects import class_name, instance_variables, is_a
from jupyter_memlens._platform.runtime.tensors import MODULE_TABLES
from jupyter_memlens._source.privacy import is_short_constant, literal

Members = Iterator[tuple[str, list[Any]]]

LONG = 1000  # items; a longer container is never copied
_MOST_NUMBERED = 12
_MOST_KEYED = 200


def members_of(group: list[Any], layout: Layout) -> Members:
    """Of objects of one class. The items of a single small container each have their own name."""
    only: Any = group[0] if len(group) == 1 else None
    if (columns := columns_of(only)) is not None:
        yield from ((column.step, [column.value]) for column in columns)
    elif layout.base is list and only is not None and list.__len__(only) <= _MOST_NUMBERED:
        yield from ((f"[{at}]", [item]) for at, item in enumerate(listed(list.__iter__(only))))
    elif layout.base is dict and not layout.slots and _has_few_literal_keys(only):
        yield from ((key_step(key), [value]) for key, value in items_of(only, dict))
        yield from ((f".{name}", [value]) for name, value in items_of(instance_variables(only)))
    elif type(group[0]) is types.FrameType:
        yield from _locals_of(group)
    elif type(group[0]) is types.TracebackType:
        yield from _locals_of([frame for trace in group for frame in frames_of(trace)])
    else:
        for step, values in references_of(group, layout):
            is_table = step.kind == "attribute" and step.name in MODULE_TABLES
            yield from _module_entries(values) if is_table else [(step_text(step), values)]


def key_step(key: object) -> str:
    """The step to a dict's entry. A key that cannot be written goes by its type."""
    return f"[{literal(key) or f'<{class_name(type(key))}>'}]"


def step_between(parent: Any, child: object, layout: Layout) -> str:
    if layout.base in (list, tuple) and not layout.fields:
        at = next((at for at, item in enumerate(in_chunks(layout.base.__iter__(parent))) if _is(item, child)), None)
        if at is not None:
            return f"[{at}]"
    if layout.base is dict:
        for key, value in items_of(parent, dict):
            if _is(value, child):
                return key_step(key)
            if key is child:
                return ".keys()"
    if item_count(parent, layout) > LONG:
        return "[*]"
    named = (name for name, values in members_of([parent], layout) if any(_is(value, child) for value in values))
    return next(named, ".__class__" if child is type(parent) else f".<{class_name(type(child))}>")


def _is(one: object, other: object) -> bool:
    return one is other or are_same_array(one, other)


def _has_few_literal_keys(table: Any) -> bool:
    return table is not None and dict.__len__(table) <= _MOST_KEYED and all(map(_is_plain_key, list(dict.keys(table))))


def _is_plain_key(key: object) -> bool:
    return is_short_constant(key) or literal(key) is not None


def _locals_of(frames: list[types.FrameType]) -> Members:
    for frame in frames:
        variables = {} if is_top_level(frame.f_code) else frame_variables(frame)
        yield from ((f".<{name} in {function_of(frame.f_code)}()>", [value]) for name, value in variables.items())


def _module_entries(tables: list[Any]) -> list[tuple[str, list[Any]]]:
    columns: dict[str, list[Any]] = defaultdict(list)
    for table in tables:
        for name, value in list(dict.items(table)) if is_a(table, dict) else ():
            if type(name) is str:
                columns[f"[{name}]" if name.isdigit() else f".{name}"].append(value)
    return list(columns.items())
