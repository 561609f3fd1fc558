"""Finding the variable of a library that keeps an object."""

from __future__ import annotations

import gc
from itertools import filterfalse
from typing import Any

from jupyter_memlens._heap.modules import current_modules
from jupyter_memlens._heap.survey import reach_for
from jupyter_memlens._platform.runtime.arrays import referents_of
from jupyter_memlens._platform.runtime.objects import class_variables
from jupyter_memlens._source.files import loaded_modules

_DEEPEST = 4
_LONGEST = 100_000
_TABLES = {id(dict), id(list), id(tuple)}


def libraries_keeping(objects: list[Any]) -> frozenset[tuple[str, str]]:
    """Modules and their variables."""
    if not objects:
        return frozenset()
    starts = [*objects, *_untracked_holders(set(map(id, objects)))]
    return reach_for(starts, (), current_modules(), through_tuples=True).libraries


def _untracked_holders(wanted: set[int]) -> list[Any]:
    """The collector does not know a dict or a tuple of arrays as a referrer, so those are searched from above."""
    values = referents_of(*loaded_modules().values())
    classes = [value for value in values if type(value) is type]
    values += referents_of(*referents_of(*map(class_variables, classes)))
    tables = {id(value): value for value in values if id(type(value)) in _TABLES and len(value) < _LONGEST}
    return [table for table in tables.values() if _leads_to(table, wanted)]


def _leads_to(table: object, wanted: set[int]) -> bool:
    level = [table]
    for _ in range(_DEEPEST):
        level = list(filterfalse(gc.is_tracked, referents_of(*level)))
        if not wanted.isdisjoint(map(id, level)):
            return True
    return False
