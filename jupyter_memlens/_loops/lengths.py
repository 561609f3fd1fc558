"""How many iterations a loop is going to have, where that can be known without running the user's code."""

from __future__ import annotations

import ast
import gc
import operator
from collections.abc import Mapping
from typing import Any

from jupyter_memlens._runtime.objects import class_module, class_name, instance_variables, is_a, loaded_class
from jupyter_memlens._source.syntax import called_name

_SIZED = set(map(id, (list, tuple, range, dict, set, str, *map(type, ({}.items(), {}.values(), {}.keys())))))
_WRAPPERS = ("enumerate", "zip", "map", "reversed", "tqdm")


def length_of(iterable: Any, depth: int = 3) -> int | None:
    try:
        return _length_of(iterable, depth) if depth else None
    except Exception:  # an endless range, or a loader with no length
        return None


def _length_of(iterable: Any, depth: int) -> int | None:
    cls = type(iterable)
    package, name = class_module(cls).partition(".")[0], class_name(cls)
    if id(cls) in _SIZED or cls is loaded_class("numpy", "ndarray") or cls is loaded_class("torch", "Tensor"):
        return len(iterable)
    if package == "tqdm":
        total = instance_variables(iterable).get("total")
        return total if type(total) is int else None
    if package == "torch" and "DataLoader" in name:
        variables = instance_variables(iterable)
        dataset = variables.get("dataset", variables.get("_dataset"))
        return None if is_a(dataset, loaded_class("torch.utils.data", "IterableDataset")) else len(iterable)
    if package != "builtins":
        return None
    if name in _WRAPPERS:
        return _shortest_inside(iterable, depth)
    return operator.length_hint(iterable) or None if name.endswith("iterator") and name != "iterator" else None


def _shortest_inside(wrapper: Any, depth: int) -> int | None:
    held = [part for each in gc.get_referents(wrapper) for part in (each if type(each) is tuple else (each,))]
    lengths = [length for part in held if (length := length_of(part, depth - 1))]
    return min(lengths, default=None)


def length_from_source(iterable: ast.expr | None, variables: Mapping[str, Any]) -> int | None:
    """For a loop whose iterator is out of reach: `batches`, `range(self.epochs)`, `enumerate(loader)`."""
    if not isinstance(iterable, ast.Call):
        return length_of(_value_of(iterable, variables))
    if called_name(iterable) in ("range", "trange"):
        bounds = [_value_of(argument, variables) for argument in iterable.args]
        is_known = 0 < len(bounds) < 3 and all(type(bound) is int for bound in bounds)
        return length_of(range(*bounds)) if is_known else None
    is_wrapper = called_name(iterable) in ("enumerate", "tqdm") and iterable.args
    return length_from_source(iterable.args[0], variables) if is_wrapper else None


def _value_of(node: ast.expr | None, variables: Mapping[str, Any]) -> Any:
    if isinstance(node, ast.Attribute):
        return instance_variables(_value_of(node.value, variables)).get(node.attr)
    if isinstance(node, ast.Name):
        return variables.get(node.id)
    return node.value if isinstance(node, ast.Constant) else None
