"""A keeper's path as hops, each with the reason why it holds on to the next."""

from __future__ import annotations

import functools
import types
from dataclasses import replace
from itertools import pairwise
from typing import Any

from jupyter_memlens._heap.layouts import LRU_CACHE
from jupyter_memlens._heap.reader import ObjectReader
from jupyter_memlens._heap.retention.keepers import Keeper
from jupyter_memlens._heap.retention.members import step_between
from jupyter_memlens._heap.roots import RootKind
from jupyter_memlens._platform.runtime.frames import function_of
from jupyter_memlens._platform.runtime.objects import class_name, instance_variables, is_a, loaded_class
from jupyter_memlens._platform.runtime.tensors import MODULE_TABLES
from jupyter_memlens._report.model import Hop

_MOST_HOPS = 14
_ROOTS: dict[RootKind, str] = {
    "variable": "a variable",
    "local": "a local variable",
    "module": "a variable of one of your modules",
    "library": "a variable of a library",
    "result": "IPython keeps every value that a cell has shown",
    "traceback": "Python keeps the last error, for `%debug`",
    "printed": "IPython keeps what cells have printed",
    "figure": "pyplot keeps a figure until it is closed",
}
_ENDINGS = {
    "storage": Hop(".<storage>", "", 1, 0, "it shares its memory with the object"),
    "graph": Hop(".grad_fn", "autograd graph", 1, 0, "a graph keeps the parameters and inputs that went into it"),
}
_PARENTS: tuple[tuple[type, str], ...] = (
    (types.MethodType, "a bound method keeps its object"),
    (types.FunctionType, "a function keeps the variables that it uses, and its defaults"),
    (types.GeneratorType, "an unfinished generator keeps its variables"),
    (types.TracebackType, "a traceback keeps every call that led to the error"),
    (BaseException, "an exception keeps its traceback and its arguments"),
    (functools.partial, "a partial keeps its arguments"),
    (LRU_CACHE, "a cache keeps its arguments and results"),
    (type, "an attribute of the class"),
)


def hops_of(keeper: Keeper, size: int, kinds: ObjectReader) -> list[Hop]:
    objects = _without_plumbing(keeper.trail.objects)
    hops = [Hop(keeper.root.name, class_name(type(objects[0])), 1, size, _ROOTS[keeper.root.kind])]
    for parent, child in pairwise(objects):
        step = step_between(parent, child, kinds.of(parent).layout)
        hops.append(Hop(step, class_name(type(child)), 1, size, _reason(parent, step)))
    if keeper.trail.ending in _ENDINGS:
        hops.append(replace(_ENDINGS[keeper.trail.ending], kept_bytes=size))
    elif keeper.trail.ending == "part":
        hops[-1].reason += ", and part of the object"
    if len(hops) > _MOST_HOPS:
        left_out = len(hops) - _MOST_HOPS + 1
        hops[_MOST_HOPS // 2 : _MOST_HOPS // 2 + left_out] = [Hop(" ...", "", left_out, size, f"{left_out} more hops")]
    return hops


def _without_plumbing(objects: list[Any]) -> list[Any]:
    """Less what lies between an object and its attribute, or a function and the variable that it has captured."""
    kept = objects[:1]
    for at, value in enumerate(objects[1:-1], 1):
        variables = instance_variables(kept[-1]) if not is_a(kept[-1], type) else {}
        is_table = value is variables or any(value is variables.get(name) for name in MODULE_TABLES)
        is_of_class = type(kept[-1]) is type and type(value) is dict and objects[at - 1] is kept[-1]
        is_closure = type(value) is types.CellType or (type(value) is tuple and type(objects[at + 1]) is types.CellType)
        is_next_call = type(value) is types.TracebackType and type(kept[-1]) is types.TracebackType
        if not (is_table or is_of_class or is_closure or is_next_call):
            kept.append(value)
    return kept + objects[1:][-1:]


def _reason(parent: object, step: str) -> str:
    if step in (".base", "._base"):
        return "a view keeps all that it was cut from"
    if step == ".grad":
        return "a parameter keeps its gradient until `zero_grad()`"
    if type(parent) is types.FrameType:
        return f"a variable of `{function_of(parent.f_code)}()`, which has ended"
    if is_a(parent, loaded_class("torch.optim", "Optimizer")):
        return "an optimizer keeps the parameters that it updates"
    known = next((reason for cls, reason in _PARENTS if is_a(parent, cls)), None)
    if known:
        return known
    name = class_name(type(parent))
    if step == ".keys()":
        return f"a key of the {name}"
    if step.startswith("["):
        return f"an item of the {name}"
    return f"kept inside the {name}" if step.startswith(".<") else f"an attribute of the {name}"
