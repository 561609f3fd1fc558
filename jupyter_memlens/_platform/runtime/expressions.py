"""Following a name, its attributes and its constant indexes to a value, without running any of the user's code."""

from __future__ import annotations

import ast
import collections
import types
from collections.abc import Mapping
from typing import Any, NamedTuple

from jupyter_memlens._platform.runtime.objects import (
    class_attribute,
    class_name,
    instance_variables,
    is_a,
    loaded_class,
)
from jupyter_memlens._platform.runtime.tensors import MODULE_TABLES

_ABSENT = object()


class Followed(NamedTuple):
    value: Any  # the last one that is known on the way
    stopped_at: ast.expr | None  # the part that could not be followed; None where `value` is the whole expression's


def follow(node: ast.expr, variables: Mapping[str, Any], *, into_records: bool = False) -> Followed:
    """With `into_records` it also takes items out of sequences and named tuples, and reads fields that C computes."""
    if isinstance(node, ast.Constant):
        return Followed(node.value, None)
    if isinstance(node, ast.Name) and node.id in variables:
        return Followed(variables[node.id], None)
    if not isinstance(node, ast.Attribute | ast.Subscript):
        return Followed(None, node)
    owner = follow(node.value, variables, into_records=into_records)
    if owner.stopped_at:
        return owner
    if isinstance(node, ast.Attribute):
        found = _attribute(owner.value, node.attr, into_records)
    else:
        found = _item(owner.value, _constant(node.slice), into_records)
    if found is _ABSENT:
        return Followed(owner.value, node)
    return Followed(found, None)


def is_constant(node: ast.expr) -> bool:
    """Whether it is an index that can be followed."""
    return _constant(node) is not _ABSENT


def _constant(node: ast.expr) -> Any:
    try:
        constant = ast.literal_eval(node)
        hash(constant)
    except (ValueError, TypeError):
        return _ABSENT
    return constant


def _attribute(value: Any, name: str, into_records: bool) -> Any:
    if is_a(value, type):
        found = class_attribute(value, name)
        return _ABSENT if found is None else found
    variables = instance_variables(value)
    tables: list[Any] = [variables, *map(variables.get, MODULE_TABLES)]
    for table in tables:
        if is_a(table, dict) and dict.__contains__(table, name):
            return dict.__getitem__(table, name)
    of_class = class_attribute(type(value), name)
    if _is_field(of_class, into_records):
        try:
            return of_class.__get__(value)
        except AttributeError:
            return _ABSENT
    if of_class is None or class_attribute(type(of_class), "__get__") is not None:  # code computes it
        return _ABSENT
    return of_class


def _is_field(descriptor: object, into_records: bool) -> bool:
    if type(descriptor) is types.MemberDescriptorType:
        return True
    is_computed = type(descriptor) is types.GetSetDescriptorType or class_name(type(descriptor)) == "_tuplegetter"
    return into_records and is_computed


def _item(value: Any, key: Any, into_records: bool) -> Any:
    if key is _ABSENT or not (into_records or type(key) is str):
        return _ABSENT
    if is_a(value, dict):
        return dict.get(value, key, _ABSENT)
    items = value
    if is_a(value, loaded_class("torch.nn", "Module")):
        modules = instance_variables(value)["_modules"]
        if type(key) is str:
            return modules.get(key, _ABSENT)
        items = list(modules.values())
    base: Any = next((cls for cls in (list, tuple, collections.deque) if is_a(items, cls)), None)
    if base is None or type(key) is not int or not -base.__len__(items) <= key < base.__len__(items):
        return _ABSENT
    return base.__getitem__(items, key)
