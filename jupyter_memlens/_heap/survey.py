"""Where else to look, when the user's variables do not explain the growth.

Walking every library takes seconds. Noting the length of every container and the number of objects of every type takes
a tenth of one, and two such surveys tell which few variables and types are worth a walk.
"""

from __future__ import annotations

import collections
import gc
import sys
import types
from array import array
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from operator import not_
from typing import Any

from jupyter_memlens._heap.roots import Modules, Reach
from jupyter_memlens._runtime.collector import is_whole, referrers_of, tracked_objects
from jupyter_memlens._runtime.objects import class_module, class_name, class_variables
from jupyter_memlens._source.files import loaded_modules
from jupyter_memlens._source.ownership import is_machinery_module

SURVEY_BYTES = 60  # of working memory, an object
_CONTAINERS = (list, dict, set, collections.deque, collections.OrderedDict, collections.defaultdict)
_EVERYONES = ("sys", "builtins", "__main__", "__mp_main__")  # modules that lead to everything
_MOST_CONTAINERS = 60
_MOST_REFERRERS = 12
_FARTHEST = 9


@dataclass
class Survey:
    containers: array[int]  # ids
    lengths: array[int]
    population: Counter[int]  # by the type's id


def _containers(objects: Sequence[Any], kinds: list[int]) -> list[Any]:
    """A dict of arrays or strings is not among the collector's objects, so those are sought in modules and classes."""
    found = list(compress(objects, map({*map(id, _CONTAINERS)}.__contains__, kinds)))
    classes = compress(objects, map(id(type).__eq__, kinds))
    variables = gc.get_referents(*loaded_modules().values(), *gc.get_referents(*map(class_variables, classes)))
    dicts = list(compress(variables, map(id(dict).__eq__, map(id, map(type, variables)))))
    found += compress(dicts, map(not_, map(gc.is_tracked, dicts)))
    return list(filter(len, found))


def take_survey() -> Survey:
    objects = tracked_objects()
    kinds = list(map(id, map(type, objects)))
    containers = _containers(objects, kinds)
    return Survey(array("Q", map(id, containers)), array("Q", map(len, containers)), Counter(kinds))


def changes_since(survey: Survey, modules: Modules) -> tuple[list[Any], frozenset[str]]:
    """The containers that have gained items, and the names of the types that have gained instances."""
    objects = tracked_objects()
    kinds = list(map(id, map(type, objects)))
    lengths = dict(zip(survey.containers, survey.lengths, strict=True))
    grown = [each for each in _containers(objects, kinds) if len(each) > lengths.get(id(each), sys.maxsize)]
    examples = dict(zip(kinds, objects, strict=True))
    classes = [type(examples[kind]) for kind in Counter(kinds) - survey.population]
    grown.sort(key=lambda each: lengths[id(each)] - len(each))
    return list(filter(is_whole, grown[:_MOST_CONTAINERS])), frozenset(
        class_name(cls) for cls in classes if _may_pile_up(cls, modules)
    )


def _may_pile_up(cls: type, modules: Modules) -> bool:
    package = class_module(cls).partition(".")[0]
    is_foreign = package not in sys.stdlib_module_names and _may_be_blamed(package)
    return is_foreign or cls is types.FunctionType or modules.is_users_class(cls)


def reach_for(
    containers: Iterable[Any], unowned_types: Collection[str], modules: Modules, *, through_tuples: bool = False
) -> Reach:
    owners = {id(variables): name for name, variables in loaded_modules().items() if name not in modules.users}
    found = (next(_variables_leading_to(container, owners, through_tuples), None) for container in containers)
    return Reach(frozenset(filter(None, found)), frozenset(unowned_types))


def _variables_leading_to(container: Any, owners: dict[int, str], through_tuples: bool) -> Iterator[tuple[str, str]]:
    """Climbs through its referrers to the globals of a library's module."""
    frontier, passed = (container,), {id(container)}
    for _ in range(_FARTHEST):
        in_tuples = through_tuples or any(type(each) is types.CellType for each in frontier)
        referrers = [each for each in referrers_of(frontier, through_tuples=in_tuples) if id(each) not in passed]
        targets = set(map(id, frontier))
        homes = {class_module(each) for each in frontier if issubclass(type(each), type)}
        in_modules = [(owners[id(each)], each) for each in referrers if id(each) in owners]
        for module, variables in sorted(in_modules, key=lambda pair: (pair[0] not in homes, len(pair[0]))):
            if _may_be_blamed(module):
                yield from ((module, name) for name, value in list(variables.items()) if id(value) in targets)
        onward = [each for each in referrers if id(each) not in owners and _leads_outward(each)]
        frontier = tuple(sorted(onward, key=lambda each: not issubclass(type(each), type | dict))[:_MOST_REFERRERS])
        passed.update(map(id, frontier))
        del referrers, onward
        if not frontier:
            return


def _leads_outward(value: object) -> bool:
    is_running = type(value) in (types.FrameType, types.GeneratorType)
    return not is_running and not is_machinery_module(class_module(type(value)))


def _may_be_blamed(module: str) -> bool:
    return module not in _EVERYONES and not is_machinery_module(module)
