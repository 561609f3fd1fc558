"""The libraries that are known, and the questions that are put to all of them."""

from __future__ import annotations

import functools
from collections.abc import Set

from jupyter_memlens._libraries import (
    accelerate,
    arrow,
    asyncio,
    dask,
    datasets,
    jax,
    lightning,
    matplotlib,
    pandas,
    peft,
    pillow,
    polars,
    sklearn,
    sqlalchemy,
    standard,
    tokenizers,
    torch,
    torchmetrics,
    transformers,
    xarray,
)
from jupyter_memlens._libraries.library import Column, Insides, InsidesReader, Library
from jupyter_memlens._recording.readings import Pool

# Those that are built on others come first, since the first remedy that applies is given.
_FILES = (
    *(peft, accelerate, torchmetrics, lightning, transformers, tokenizers, datasets, xarray, dask, sqlalchemy),
    *(matplotlib, sklearn, pillow, pandas, polars, arrow, jax, torch, asyncio, standard),
)
LIBRARIES: tuple[Library, ...] = tuple(file.LIBRARY for file in _FILES)
WHOLES = frozenset(name for library in LIBRARIES for name in library.wholes)
# Libraries' insides change from version to version. What cannot be read stays unexplained.
_UNREADABLE = (AttributeError, LookupError, TypeError, ValueError, RuntimeError)


def reader_for(cls: type) -> InsidesReader | None:
    """How to size the instances of a compiled class, where a library's file knows."""
    for library in LIBRARIES:
        if reader := library.reader_for(cls):
            return functools.partial(_read_if_possible, reader)
    return None


def _read_if_possible(reader: InsidesReader, value: object) -> Insides:
    try:
        return reader(value)
    except _UNREADABLE:
        return Insides()


def columns_of(value: object) -> list[Column] | None:
    """None for anything but a table of a library that is known."""
    for library in LIBRARIES:
        try:
            columns = library.columns_of(value)
            if columns is not None:
                return list(columns)
        except _UNREADABLE:
            return None
    return None


def remedy_for(to_holder: Set[str], to_bytes: Set[str]) -> str:
    """The advice for a holder with these signs on the way to it, and on the way to its bytes. Empty if none applies."""
    for library in LIBRARIES:
        for remedy in library.remedies:
            if _has_any(to_holder, remedy.through) and _has_any(to_bytes, remedy.keeps):
                return remedy.advice
    return ""


def _has_any(signs: Set[str], wanted: tuple[str, ...]) -> bool:
    return not wanted or not signs.isdisjoint(wanted)


def read_pools() -> dict[str, Pool]:
    """The allocators of the imported libraries, by name. None of them tells how much it has free."""
    in_use = {library.name: library.bytes_in_pool() for library in LIBRARIES}
    return {name: Pool(size) for name, size in in_use.items() if size is not None}


def free_in_pools() -> dict[str, int]:
    """What the libraries' allocators keep resident beyond what is in use, by name."""
    free = {}
    for library in LIBRARIES:
        resident = library.resident_in_pool()
        if resident is not None:
            free[library.name] = max(0, resident - (library.bytes_in_pool() or 0))
    return free


def release_pools() -> None:
    for library in LIBRARIES:
        library.release_pool()


def release_statements() -> list[str]:
    """For the libraries whose allocators have memory in use."""
    return [library.release_statement for library in LIBRARIES if library.bytes_in_pool()]


def has_queued_work() -> bool:
    return any(library.has_queued_work() for library in LIBRARIES)
