"""Reading containers without holding the numpy arrays in them, for as long as another thread may resize one.

`ndarray.resize` refuses an array that anything else refers to, even weakly, and other threads run during a walk. So
where the user's source resizes in place and they have another thread, each array that is read is exchanged for an
outline within the same C call. An outline has the size and the address, and no identity.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, compress, count, islice, repeat, starmap
from operator import attrgetter, is_
from typing import Any

from jupyter_memlens._platform.runtime.objects import loaded_class
from jupyter_memlens._platform.runtime.stacks import places_of
from jupyter_memlens._platform.runtime.trace_function import RESIZE_STATEMENT
from jupyter_memlens._source.ownership import Owner, owner_of
from jupyter_memlens._source.users_text import users_text

_CHUNK = 10_000
_RESIZABLE = (True, False)  # it owns its data, and has no objects in it, which have to be walked
_outlined: list[type] = []  # numpy's class, once for each block that wants outlines


class ArrayOutline(tuple[int, dict[str, Any]]):
    __slots__ = ()

    @property
    def size(self) -> int:
        return self[0]

    @property
    def address(self) -> int:
        return int(self[1]["data"][0])


ArrayOutline.__name__ = "ndarray"  # as reports call it


def are_same_array(one: object, other: object) -> bool:
    return type(one) is ArrayOutline and type(other) is ArrayOutline and one.address == other.address


@contextlib.contextmanager
def sparing_arrays() -> Iterator[None]:
    """In this block the functions below give outlines, if that is needed."""
    array = loaded_class("numpy", "ndarray")
    if array is None or not (_has_another_thread() and may_resize_in_place()):
        yield
        return
    _outlined.append(array)
    try:
        yield
    finally:
        _outlined.pop()


def _has_another_thread() -> bool:
    """Whether one runs that is not the kernel's."""
    for thread in threading.enumerate():
        if thread.ident is not None and thread.ident != threading.get_ident():
            owners = {owner_of(code.co_filename) for code, _ in places_of(thread.ident)}
            if Owner.USER in owners or Owner.MACHINERY not in owners:
                return True
    return False


def may_resize_in_place() -> bool:
    """Whether the user's source has a call that looks like `ndarray.resize`."""
    return _resizes_in_place(users_text())


@functools.lru_cache(maxsize=1)
def _resizes_in_place(source: str) -> bool:
    return any(RESIZE_STATEMENT.search(line) for line in source.split("\n") if ".resize" in line)


def listed(items: Iterable[Any]) -> list[Any]:
    """`list(items)`. They must come straight from the user's container, with no list of ours in between."""
    if not _outlined:
        return list(items)
    found: list[Any] = []
    arrays: list[int] = []
    resizable: list[int] = []
    at_arrays = compress(count(), map(is_, map(type, found), repeat(_outlined[0])))
    traits = map(attrgetter("flags.owndata", "dtype.hasobject"), map(found.__getitem__, arrays))
    at_resizable = compress(arrays, map(_RESIZABLE.__eq__, traits))
    outlines = map(ArrayOutline, map(attrgetter("nbytes", "__array_interface__"), map(found.__getitem__, resizable)))
    filling = map(list.extend, (found, arrays, resizable), (items, at_arrays, at_resizable))
    deque(chain(filling, map(found.__setitem__, resizable, outlines)), maxlen=0)
    return found


def in_chunks(items: Iterator[Any]) -> Iterator[Any]:
    """The same for a container that may be too large to copy."""
    while chunk := listed(islice(items, _CHUNK)):
        yield from chunk


def items_of(table: Mapping[Any, Any], base: Any = None) -> list[tuple[Any, Any]]:
    """`list(table.items())`, through the method of a built-in `base` where that is given."""
    items = base.items(table) if base else table.items()
    if not _outlined:
        return list(items)
    flat = listed(chain.from_iterable(items))
    return list(zip(flat[::2], flat[1::2], strict=True))


def referents_of(*objects: Any) -> list[Any]:
    """`gc.get_referents`."""
    if not _outlined:
        return gc.get_referents(*objects)
    return listed(chain.from_iterable(starmap(gc.get_referents, [objects])))
