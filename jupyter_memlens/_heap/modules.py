"""The loaded modules, told apart into the user's and the libraries'."""

from __future__ import annotations

import functools
import sys
from collections.abc import Collection
from typing import Any

from jupyter_memlens._platform.runtime.objects import class_module, instance_variables
from jupyter_memlens._source.files import loaded_modules
from jupyter_memlens._source.ownership import is_users_module


class Modules:
    """Knows modules by name and by id, and so keeps none of them alive."""

    def __init__(self) -> None:
        loaded = loaded_modules()
        self.users = {name for name, variables in loaded.items() if is_users_module(variables)}
        self.ids_of_globals = set(map(id, loaded.values()))

    def of_user(self) -> dict[str, Any]:
        names = sorted(self.users - {"__main__", "__mp_main__"})
        return {name: module for name in names if (module := sys.modules.get(name)) is not None}

    def variables(self, names: Collection[tuple[str, str]]) -> dict[tuple[str, str], Any]:
        loaded = loaded_modules() if names else {}
        return {(module, name): loaded.get(module, {}).get(name) for module, name in sorted(names)}

    def is_users_class(self, cls: type) -> bool:
        module = class_module(cls)
        return module == "__main__" or module in self.users

    def is_users_module(self, module: object) -> bool:
        name = instance_variables(module).get("__name__")
        return type(name) is str and name in self.users and name != "__main__"


def current_modules() -> Modules:
    return _modules_while(tuple(map(id, sys.modules.copy().values())))


@functools.lru_cache(maxsize=1)
def _modules_while(loaded: tuple[int, ...]) -> Modules:
    """Sorting thousands of modules costs more than a glance at the user's variables."""
    return Modules()
