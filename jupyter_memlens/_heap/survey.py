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
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import compress
from operator import not_
from typing import Any

from jupyter_memlens._heap.modules import Modules
from jupyter_memlens._heap.scope import Reach
from jupyter_memlens._platform.runtime.arrays import referents_of
from jupyter_memlens._platform.runtime.collector import all_classes, is_whole, population, referrers_of, tracked_objects
from jupyter_memlens._platform.runtime.objects import class_module, class_name, class_variables, has_gc
from jupyter_memlens._source.files import loaded_modules
from jupyter_memlens._source.ownership import is_machinery_module

SURVEY_BYTES = 20  # of working memory, an object
_MOST_LISTED = 400_000  # containers; with more, nearly all are the user's data
_CHUNK = 5000
_CONTAINERS = {
    id(cls) for cls in (list, dict, set, collections.deque, collections.OrderedDict, collections.defaultdict)
}
_EVERYONES = ("sys", "builtins", "__main__", "__mp_main__")  # modules that lead to everything
_MOST_CONTAINERS = 60
_MOST_REFERRERS = 12
_FARTHEST = 9


@dataclass
class Survey:
    containers: array[int]  # ids
    lengths: array[int]
    population: Counter[int]  # by the type's id


def _containers(counts: Counter[int]) -> list[Any]:
    """A dict of arrays or strings is not among the collector's objects, so those are sought in modules and classes."""
    if sum(counts[kind] for kind in _CONTAINERS) > _MOST_LISTED:
        return list(filter(len, _containers_of_libraries()))
    found = tracked_objects(_CONTAINERS)
    variables = referents_of(*loaded_modules().values(), *referents_of(*map(class_variables, all_classes().values())))
    dicts = list(compress(variables, map(id(dict).__eq__, map(id, map(type, variables)))))
    found += compress(dicts, map(not_, map(gc.is_tracked, dicts)))
    return list(filter(len, found))


def _containers_of_libraries() -> Iterator[Any]:
    """From above, which is slower than the collector's list in a small heap, and the same in a heap of any size."""
    modules = loaded_modules()
    level: list[Any] = [variables for name, variables in modules.items() if _may_be_blamed(name)]
    seen = set(map(id, modules.values()))
    ends = {kind for kind, cls in all_classes().items() if _is_an_end(cls)}
    while level and len(seen) < _MOST_LISTED:
        owners = level
        level = []
        for at in range(0, len(owners), _CHUNK):
            for value in referents_of(*owners[at : at + _CHUNK]):
                if id(type(value)) not in ends and id(value) not in seen and len(seen) < _MOST_LISTED:
                    seen.add(id(value))
                    is_container = id(type(value)) in _CONTAINERS
                    if is_container:
                        yield value
                    if not is_container or len(value) < _CHUNK:
                        level.append(value)


def _is_an_end(cls: type) -> bool:
    """Its instances hold nothing, or lead to the user's variables."""
    is_running = cls is types.FrameType or cls is types.GeneratorType or cls is types.TracebackType
    return is_running or not has_gc(cls) or is_machinery_module(class_module(cls))


def take_survey() -> Survey:
    counts = population()
    containers = _containers(counts)
    return Survey(array("Q", map(id, containers)), array("Q", map(len, containers)), counts)


def changes_since(survey: Survey, modules: Modules) -> tuple[list[Any], frozenset[str]]:
    """The containers that have gained items, and the names of the types that have gained instances."""
    counts = population()
    containers = _containers(counts)
    lengths = dict(zip(survey.containers, survey.lengths, strict=True))
    grown = [container for container in containers if len(container) > lengths.get(id(container), sys.maxsize)]
    grown.sort(key=lambda each: lengths[id(each)] - len(each))
    gained = counts - survey.population
    classes = [cls for kind, cls in all_classes().items() if kind in gained and _may_pile_up(cls, modules)]
    return list(filter(is_whole, grown[:_MOST_CONTAINERS])), frozenset(map(class_name, classes))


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
    frontier = (container,)
    passed = {id(container)}
    for _ in range(_FARTHEST):
        in_tuples = through_tuples or any(type(each) is types.CellType for each in frontier)
        referrers = [each for each in referrers_of(frontier, through_tuples=in_tuples) if id(each) not in passed]
        targets = set(map(id, frontier))
        homes = {class_module(each) for each in frontier if issubclass(type(each), type)}
        in_modules = [(owners[id(referrer)], referrer) for referrer in referrers if id(referrer) in owners]
        for module, variables in sorted(in_modules, key=lambda pair: (pair[0] not in homes, len(pair[0]))):
            if _may_be_blamed(module):
                yield from ((module, name) for name, value in list(variables.items()) if id(value) in targets)
        onward = [referrer for referrer in referrers if id(referrer) not in owners and _leads_outward(referrer)]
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
