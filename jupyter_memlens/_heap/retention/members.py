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
from jupyter_memlens._platform.runtime.arrays import (
    are_same_array,
    in_chunks,
    items_of,
    listed,
)
from jupyter_memlens._platform.runtime.frames import frame_variables, frames_of, function_of, is_top_level
from jupyter_memlens._platform.runtime.objects import class_name, instance_variables, is_a, loaded_class
from jupyter_memlens._platform.runtime.tensors import MODULE_TABLES
from jupyter_memlens._source.privacy import may_be_shown

Members = Iterator[tuple[str, list[Any]]]

LONG = 1000  # items; a longer container is never copied
_MOST_NUMBERED = 12
_MOST_KEYED = 200
_MOST_COLUMNS_NAMED = 4
_LONGEST_KEY = 80
_LITERALS = {id(cls) for cls in (str, int, float, bool, bytes, type(None))}


def members_of(group: list[Any], layout: Layout) -> Members:
    """Of objects of one class. The items of a single small container each have their own name."""
    only: Any = group[0] if len(group) == 1 else None
    if is_a(only, loaded_class("pandas", "DataFrame")):
        yield from _columns_of(only)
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


def literal(key: object) -> str | None:
    """A key's source text, where writing it runs nobody's code and gives no secret away."""
    if type(key) is tuple:
        is_plain = all(literal(part) for part in key)
    else:
        is_plain = _is_constant(key) and may_be_shown(repr(key).removeprefix("b").strip("'\""))
    text = repr(key) if is_plain else ""
    return text if 0 < len(text) <= _LONGEST_KEY and text not in ("nan", "inf", "-inf") else None


def _is_constant(key: Any) -> bool:
    if type(key) is str or type(key) is bytes:
        return len(key) <= _LONGEST_KEY
    return id(type(key)) in _LITERALS and not (type(key) is int and key.bit_length() > 256)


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
    return _is_constant(key) or literal(key) is not None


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


def _columns_of(frame: Any) -> Members:
    """pandas keeps columns of one dtype together, and then none of them can be freed alone."""
    manager = instance_variables(frame)["_mgr"]
    labels, index = manager.axes
    for block in manager.blocks:
        positions = block.mgr_locs.as_array
        names = [literal(labels[at : at + 1].tolist()[0]) or "…" for at in positions[:_MOST_COLUMNS_NAMED]]
        names += ["…"] * (len(positions) > _MOST_COLUMNS_NAMED)
        yield f"[{names[0]}]" if len(names) == 1 else f"[[{', '.join(names)}]]", [block.values]
    yield ".index", [index]
