"""Asking the collector for objects, while other threads may be building some.

C code resizes a tuple that it is filling, and fails if anyone else refers to it. So no tuple that the collector lists
is held once another thread can run: each list is taken and filtered within one C call.
"""

from __future__ import annotations

import contextlib
import gc
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain, compress, repeat, starmap
from types import FrameType
from typing import Any

# A frame of ours that held the result would make a cycle with it, and keep everything in it alive.
_is_safe = defaultdict(repeat(True).__next__, {id(tuple): False, id(FrameType): False}).__getitem__
_pauses: set[object] = set()  # those that have switched the collector off, and will switch it on again


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Our own allocations would set off collections, and with them the user's finalisers."""
    if not gc.isenabled():
        yield
        return
    pause = object()
    try:
        _pauses.add(pause)
        gc.disable()
        yield
    finally:
        gc.enable()
        _pauses.discard(pause)


def is_collector_enabled() -> bool:
    """Whether the user has the collector on, whatever our own pauses have done to it."""
    return bool(_pauses) or gc.isenabled()


def tracked_objects(classes: Collection[int]) -> list[Any]:
    """Those of the classes with these ids, but never tuples, frames or the result itself."""
    wanted = frozenset(filter(_is_safe, classes)).__contains__
    found: list[Any] = []
    with collector_paused():
        found += _of_types(starmap(gc.get_objects, [()]), wanted, but=id(found))
    return found


def population() -> Counter[int]:
    """Of all that the collector knows, by the id of their class."""
    with collector_paused():
        return Counter(map(id, map(type, chain.from_iterable(starmap(gc.get_objects, [()])))))


def all_classes() -> dict[int, type]:
    classes: dict[int, type] = {id(object): object}
    pending: list[type] = [object]
    while pending:
        subclasses: list[type] = type.__subclasses__(pending.pop())
        new = {id(cls): cls for cls in subclasses if id(cls) not in classes}
        classes |= new
        pending += new.values()
    return classes


def referrers_of(targets: tuple[Any, ...], *, through_tuples: bool) -> list[Any]:
    """With `through_tuples`, what refers to a tuple that has one of the targets counts too."""
    with collector_paused():
        found = list(_of_types(starmap(gc.get_referrers, [targets]), _is_safe))
        if through_tuples:
            tuples = _of_types(starmap(gc.get_referrers, [targets]), id(tuple).__eq__)
            found += _of_types(starmap(gc.get_referrers, [tuples]), _is_safe)
        return found


def _of_types(lists: Iterable[list[Any]], is_wanted: Callable[[int], object], but: int = 0) -> Iterator[Any]:
    """Lazy, and all in C. Types go by id, since a metaclass may have any `__hash__`."""
    held: list[list[Any]] = []  # not copied: in a full kernel, a list of every object is large
    objects, for_types, for_ids = (chain.from_iterable(held) for _ in range(3))
    has_type = map(is_wanted, map(id, map(type, for_types)))
    wanted = compress(objects, map(operator.and_, has_type, map(but.__ne__, map(id, for_ids))))
    filling, emptying = map(held.append, lists), starmap(held.clear, [()])
    letting_go = map(list.clear, held)  # the iterators that were not used up would keep them
    return chain(filter(None, filling), wanted, filter(None, letting_go), filter(None, emptying))


def is_whole(container: Any) -> bool:
    """A list that C code has sized and not yet filled has empty slots, and reading one is a crash."""
    return type(container) is not list or len(gc.get_referents(container)) == len(container)
