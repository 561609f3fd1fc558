"""The libraries that are known, and the questions that are put to all of them."""

from __future__ import annotations

import functools

from jupyter_memlens._libraries.arrow import ARROW
from jupyter_memlens._libraries.library import Insides, InsidesReader
from jupyter_memlens._libraries.matplotlib import MATPLOTLIB
from jupyter_memlens._libraries.pillow import PILLOW
from jupyter_memlens._libraries.polars import POLARS
from jupyter_memlens._libraries.sklearn import SKLEARN
from jupyter_memlens._recording.readings import Pool

LIBRARIES = (ARROW, MATPLOTLIB, PILLOW, POLARS, SKLEARN)


def reader_for(cls: type) -> InsidesReader | None:
    """How to size the instances of a compiled class, where a library's file knows."""
    for library in LIBRARIES:
        if reader := library.reader_for(cls):
            return functools.partial(_read_if_possible, reader)
    return None


def _read_if_possible(reader: InsidesReader, value: object) -> Insides:
    """Libraries' insides change from version to version. What cannot be read stays unexplained."""
    try:
        return reader(value)
    except (AttributeError, TypeError, ValueError, RuntimeError):
        return Insides()


def read_pools() -> dict[str, Pool]:
    """The allocators of the imported libraries, by name. None of them tells how much it has free."""
    in_use = {library.name: library.bytes_in_pool() for library in LIBRARIES}
    return {name: Pool(size) for name, size in in_use.items() if size is not None}


def release_pools() -> None:
    for library in LIBRARIES:
        library.release_pool()
