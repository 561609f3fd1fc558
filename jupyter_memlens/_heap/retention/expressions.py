"""Finding the object that an expression names, without running a property, `__getitem__` or `__getattr__`."""

from __future__ import annotations

import ast
import collections
import difflib
import types
from collections.abc import Mapping
from typing import Any

from jupyter_memlens._platform.runtime.objects import (
    class_attribute,
    class_name,
    instance_variables,
    is_a,
    loaded_class,
)
from jupyter_memlens._platform.runtime.tensors import MODULE_TABLES

_FORM = "Give a variable, followed by any attributes and constant indexes, as in results['best'].model"
_C_FIELDS = (types.MemberDescriptorType, types.GetSetDescriptorType)
_ABSENT = object()


def _variable(name: str, namespace: Mapping[str, Any]) -> Any:
    if name in namespace:
        return namespace[name]
    alike = difflib.get_close_matches(name, [each for each in namespace if type(each) is str], n=1)
    remedy = f"Did you mean {alike[0]!r}?" if alike else "%memlens top lists those that hold memory."
    raise ValueError(f"there is no variable named {name!r}. {remedy}")


def evaluate(text: str, namespace: Mapping[str, Any]) -> Any:
    try:
        tree = ast.parse(text.strip(), mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ValueError(f"{text!r} is not an expression. {_FORM}.") from None
    return _value_of(tree.body, namespace)


def spelled(text: str) -> str:
    """An expression that `evaluate` has taken, written as paths are."""
    return ast.unparse(ast.parse(text.strip(), mode="eval"))


def _value_of(node: ast.expr, namespace: Mapping[str, Any]) -> Any:
    match node:
        case ast.Name():
            return _variable(node.id, namespace)
        case ast.Attribute():
            found = _attribute(_value_of(node.value, namespace), node.attr)
        case ast.Subscript():
            found = _item(_value_of(node.value, namespace), _constant(node.slice))
        case _:
            raise ValueError(f"{ast.unparse(node)} would have to be run, and might make a new object. {_FORM}.")
    if found is _ABSENT:
        raise ValueError(
            f"{ast.unparse(node)} is not stored in {ast.unparse(node.value)}: it is missing, or code computes it. "
            f"`%memlens top {ast.unparse(node.value)}` shows what is there."
        )
    return found


def _constant(node: ast.expr) -> Any:
    try:
        constant = ast.literal_eval(node)
        hash(constant)
    except (ValueError, TypeError):
        raise ValueError(f"the index {ast.unparse(node)} is not a constant. {_FORM}.") from None
    return constant


def _attribute(value: object, name: str) -> Any:
    if is_a(value, type):
        found = class_attribute(value, name)  # type: ignore[arg-type]
        return _ABSENT if found is None else found
    variables = instance_variables(value)
    tables: list[Any] = [variables, *map(variables.get, MODULE_TABLES)]
    for table in tables:
        if is_a(table, dict) and dict.__contains__(table, name):
            return dict.__getitem__(table, name)
    of_class = class_attribute(type(value), name)
    if type(of_class) in _C_FIELDS or class_name(type(of_class)) == "_tuplegetter":
        try:
            return of_class.__get__(value)
        except AttributeError:
            return _ABSENT
    is_computed = of_class is None or class_attribute(type(of_class), "__get__") is not None
    return _ABSENT if is_computed else of_class


def _item(value: Any, key: Any) -> Any:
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
