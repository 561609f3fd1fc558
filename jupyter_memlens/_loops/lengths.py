"""How many iterations a loop is going to have, where that can be known without running the user's code."""

from __future__ import annotations

import ast
import gc
import math
import operator
from collections.abc import Mapping
from types import FunctionType
from typing import Any

from jupyter_memlens._platform.runtime.expressions import follow
from jupyter_memlens._platform.runtime.objects import (
    class_attribute,
    class_module,
    class_name,
    instance_variables,
    is_a,
    loaded_class,
)
from jupyter_memlens._platform.runtime.tensors import plain_tensors
from jupyter_memlens._source.ownership import package_of
from jupyter_memlens._source.syntax import called_name

_SIZED = set(map(id, (list, tuple, range, dict, set, str, *map(type, ({}.items(), {}.values(), {}.keys())))))
_WRAPPERS = ("enumerate", "zip", "map", "reversed")
_ARITHMETIC = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.FloorDiv: operator.floordiv}
_DEEPEST = 7  # enumerate, a loader's iterator, two samplers, a subset and its list


def length_of(iterable: Any, depth: int = _DEEPEST) -> int | None:
    try:
        return _length_of(iterable, depth) if depth else None
    except OverflowError:  # an endless range
        return None


def _length_of(iterable: Any, depth: int) -> int | None:
    cls = type(iterable)
    package = class_module(cls).partition(".")[0]
    name = class_name(cls)
    if id(cls) in _SIZED or cls is loaded_class("pandas", "DataFrame"):
        return len(iterable)
    if cls is loaded_class("numpy", "ndarray") or cls is loaded_class("torch", "Tensor"):
        with plain_tensors():
            return len(iterable) if iterable.ndim else None
    if package == "tqdm":
        return _whole_number(instance_variables(iterable).get("total"))
    if package == "builtins" and name in _WRAPPERS:
        return _shortest_inside(iterable, depth)
    if package == "builtins" and name.endswith("_iterator"):
        return operator.length_hint(iterable) or None
    return _length_by_method(class_attribute(cls, "__len__"), instance_variables(iterable), depth - 1)


def _length_by_method(method: Any, variables: Mapping[str, Any], depth: int) -> int | None:
    """What a `__len__` would return, worked out without calling it."""
    if type(method) is not FunctionType:
        return None
    code = method.__code__
    if code.co_code == _length_of_attribute.__code__.co_code and code.co_names[0] == "len":
        return length_of(variables.get(code.co_names[1]), depth)
    if code.co_code == _attribute.__code__.co_code:
        return _whole_number(variables.get(code.co_names[0]))
    if package_of(code.co_filename) == "torch":
        return _length_in_torch(method.__qualname__.partition(".")[0], variables, depth)
    return None


def _length_of_attribute(self: Any) -> int:
    return len(self.items)


def _attribute(self: Any) -> Any:
    return self.size


def _length_in_torch(class_: str, variables: Mapping[str, Any], depth: int) -> int | None:
    match class_:
        case "DataLoader" if not is_a(variables.get("dataset"), loaded_class("torch.utils.data", "IterableDataset")):
            batches = variables.get("batch_sampler")
            return length_of(variables.get("sampler") if batches is None else batches, depth)
        case "_BaseDataLoaderIter":
            return length_of(variables.get("_index_sampler"), depth)
        case "BatchSampler":
            samples = length_of(variables.get("sampler"), depth)
            size = _whole_number(variables.get("batch_size"))
            if not (samples and size):
                return None
            return samples // size if variables.get("drop_last") is True else math.ceil(samples / size)
        case "RandomSampler":
            return _whole_number(variables.get("_num_samples")) or length_of(variables.get("data_source"), depth)
        case "TensorDataset" if type(variables.get("tensors")) is tuple and variables["tensors"]:
            return length_of(variables["tensors"][0], depth)
    return None


def _whole_number(value: Any) -> int | None:
    return value if type(value) is int else None


def _shortest_inside(wrapper: Any, depth: int) -> int | None:
    held = [part for each in gc.get_referents(wrapper) for part in (each if type(each) is tuple else (each,))]
    lengths = [length for part in held if (length := length_of(part, depth - 1))]
    return min(lengths, default=None)


def length_from_source(iterable: ast.expr | None, variables: Mapping[str, Any]) -> int | None:
    """For a loop whose iterator is out of reach: `batches`, `range(self.epochs)`, `enumerate(loader)`."""
    if not isinstance(iterable, ast.Call):
        return length_of(_value_of(iterable, variables))
    if called_name(iterable) in ("range", "trange"):
        try:
            return length_of(range(*(_bound(argument, variables) for argument in iterable.args)))
        except (ValueError, TypeError, ZeroDivisionError):
            return None
    is_wrapper = called_name(iterable) in ("enumerate", "tqdm") and iterable.args
    return length_from_source(iterable.args[0], variables) if is_wrapper else None


def _bound(node: ast.expr, variables: Mapping[str, Any]) -> int:
    """The value of an argument of `range`, such as `len(data) // size`. Raises ValueError where it is not known."""
    match node:
        case ast.BinOp(left, operation, right) if type(operation) in _ARITHMETIC:
            value = _ARITHMETIC[type(operation)](_bound(left, variables), _bound(right, variables))
        case ast.UnaryOp(ast.USub(), operand):
            value = -_bound(operand, variables)
        case ast.Call(ast.Name("len"), [sized], []) if "len" not in variables:
            value = length_of(_value_of(sized, variables))
        case ast.Call(ast.Name("min" | "max" as name), [_, _, *_] as arguments, []) if name not in variables:
            bounds = [_bound(argument, variables) for argument in arguments]
            value = min(bounds) if name == "min" else max(bounds)
        case _:
            value = _value_of(node, variables)
    if type(value) is not int:
        raise ValueError
    return value


def _value_of(node: ast.expr | None, variables: Mapping[str, Any]) -> Any:
    if node is None:
        return None
    value, stopped_at = follow(node, variables)
    return None if stopped_at else value
