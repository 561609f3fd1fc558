"""Where reference paths start, in the order in which they get to claim objects."""

from __future__ import annotations

import collections
import gc
import re
import sys
import types
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from .._evidence import Step
from .._sources.files import is_users, is_users_module, loaded_modules
from .raw import class_module, class_name, frame_variables, function_of, instance_variables, is_a
from .tensors import tensor_class

Named = dict[Step, list[Any]]

_HISTORY = re.compile(r"_{1,3}|_\d+|_oh|Out")
_INPUT_HISTORY = re.compile(r"_i{1,3}|_i\d+|_ih|_dh|In|exit|quit|get_ipython|__\w+__")
_NOT_THE_USERS_DOING = ("jupyter_memlens", "IPython", "ipykernel", "zmq", "linecache", "sys", "builtins", "__main__")
_MUTABLE = {id(cls) for cls in (list, dict, set, collections.deque, collections.OrderedDict, collections.defaultdict)}


@dataclass
class Scope:
    """The variables that the user knows. It holds frames, so it is never kept beyond their running."""

    namespace: Mapping[str, Any]
    frames: list[FrameType] = field(default_factory=list)  # outermost first; the last one runs the loop
    temporaries: Collection[str] = ()  # of that last frame
    extra: Mapping[str, Any] = field(default_factory=dict)
    history: Callable[[], Mapping[str, Any]] = dict  # what the notebook keeps outside the namespace
    only: Collection[str] | None = None  # the globals to look at

    def is_temporary(self, root: Step) -> bool:
        if root.name not in self.temporaries or root.name in self.extra:
            return False
        runs_in_function = bool(self.frames) and self.frames[-1].f_code.co_name != "<module>"
        if runs_in_function:
            return root.kind == "local" and root.scope == function_of(self.frames[-1])
        return root.kind == "global"

    def value_of(self, root: Step) -> Any:
        if root.kind == "local":
            frames = (frame for frame in self.frames if function_of(frame) == root.scope)
            return next((frame_variables(frame).get(root.name) for frame in frames), None)
        if root.kind == "module":
            return sys.modules.get(root.name)
        return self.extra.get(root.name, self.namespace.get(root.name))

    def globals(self) -> Named:
        variables = {**self.namespace, **self.extra}
        return {
            Step("global", name): [value]
            for name, value in variables.items()
            if type(name) is str and self._is_wanted(name)
        }

    def _is_wanted(self, name: str) -> bool:
        if self.only is not None:
            return name in self.only
        return not _HISTORY.fullmatch(name) and not _INPUT_HISTORY.fullmatch(name)

    def locals(self) -> Named:
        roots: Named = {}
        for frame in self.frames:
            for name, value in frame_variables(frame).items():
                if type(name) is str and name.isidentifier():
                    roots.setdefault(Step("local", name, scope=function_of(frame)), [value])
        return roots

    def kept_by_notebook(self) -> Named:
        if self.only is not None:
            return {}
        variables = {name: self.namespace[name] for name in ("Out", "_", "__", "___") if name in self.namespace}
        return {Step("global", name): [value] for name, value in {**variables, **self.history()}.items()}


class Modules:
    """The loaded modules, told apart into the user's and the libraries'."""

    def __init__(self) -> None:
        self.globals = loaded_modules()
        self.users = {name for name, variables in self.globals.items() if is_users_module(variables)}
        self._size = len(sys.modules)

    def is_current(self) -> bool:
        return self._size == len(sys.modules)

    def of_user(self) -> Named:
        return self._as_roots(sorted(self.users - {"__main__", "__mp_main__"}))

    def of_libraries(self, only: Collection[str] | None) -> Named:
        names = self.globals.keys() - self.users if only is None else only
        public_first = sorted(names, key=lambda name: (name.count("."), name))
        return self._as_roots([name for name in public_first if name.partition(".")[0] not in _NOT_THE_USERS_DOING])

    def _as_roots(self, names: list[str]) -> Named:
        return {Step("module", name): [module] for name in names if (module := sys.modules.get(name)) is not None}

    def is_users_class(self, cls: type) -> bool:
        module = class_module(cls)
        return module == "__main__" or module in self.users

    def is_users_module(self, module: object) -> bool:
        name = instance_variables(module).get("__name__")
        return type(name) is str and name in self.users and name != "__main__"


def may_collect(function: types.FunctionType) -> bool:
    """Whether a library's function has a container to fill. Few have, and there are too many to walk them all."""
    held = [*(function.__defaults__ or ()), *gc.get_referents(*(function.__closure__ or ()))]
    return any(id(type(value)) in _MUTABLE for value in held)


def unowned(seen: set[int], modules: Modules, only: Collection[str] | None) -> Iterator[Named]:
    """Objects that no path has reached, by type: the user's classes, then tensors, then the rest."""
    by_type: dict[int, list[Any]] = collections.defaultdict(list)
    common = {id(cls) for cls in (dict, tuple, list, types.CellType, types.BuiltinFunctionType)}
    for value in gc.get_objects():
        if (kind := id(type(value))) not in common and id(value) not in seen:
            by_type[kind].append(value)
    ranks: tuple[Named, Named, Named] = ({}, {}, {})
    for group in by_type.values():
        cls = type(group[0])
        if cls is types.FunctionType:
            group = [function for function in group if function.__closure__ and is_users(function.__code__.co_filename)]
        elif class_module(cls).partition(".")[0] in sys.stdlib_module_names and not modules.is_users_class(cls):
            continue
        if group and not issubclass(cls, type) and (only is None or class_name(cls) in only):
            rank = 0 if modules.is_users_class(cls) else 1 if is_a(group[0], tensor_class()) else 2
            ranks[rank].setdefault(Step("unowned", class_name(cls)), []).extend(group)
    by_type.clear()
    for roots in ranks[:2]:
        for step in sorted(roots):
            yield {step: roots.pop(step)}
    yield ranks[2]
