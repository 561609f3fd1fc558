"""What the file of a library can say about it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from jupyter_memlens._recording.compilations import Compilation


class Buffer(NamedTuple):
    """Memory that lies outside Python's objects. Libraries share it without a reference, so it goes by address."""

    device: str
    address: int
    size: int
    is_contiguous: bool = True  # otherwise it only begins at `address`
    in_malloc: bool = True  # Arrow and polars have allocators of their own

    @property
    def end(self) -> int:
        return self.address + (self.size if self.is_contiguous else 1)


class Insides(NamedTuple):
    """What the collector does not see of an object."""

    size: int = 0
    buffers: Iterable[Buffer] = ()
    references: Iterable[Any] = ()  # that count in Python
    in_c: Iterable[Any] = ()  # references between torch's C++ objects
    has_history: bool = False


InsidesReader = Callable[[Any], Insides]


class Column(NamedTuple):
    """A part of a table that the user knows by name."""

    step: str  # "['text']"
    value: Any
    removal: str = ""  # the statement that drops it, with "{}" for the table


class Remedy(NamedTuple):
    """Advice for a growing holder, and what has to have been observed of the holder for it to apply.

    A sign is a class, as in "dask.Array" (its package and its name, for subclasses too), or a step, as in ".figs".
    """

    advice: str
    through: tuple[str, ...] = ()  # one of these lies on the way from the variable to the holder
    keeps: tuple[str, ...] = ()  # one of these lies anywhere between the variable and the bytes


class CompilerWatch(Protocol):
    """Tells of each compilation, from its start to its close."""

    def poll(self) -> None:
        """Tells of any that it has only heard begin."""

    def close(self) -> None: ...


OnCompilation = Callable[[Compilation], None]


@dataclass(frozen=True)
class Library:
    """Every function here does nothing, or gives None, until the user has imported the library."""

    name: str
    reader_for: Callable[[type], InsidesReader | None] = lambda _: None  # given an object's compiled base class
    columns_of: Callable[[Any], Iterable[Column] | None] = lambda _: None
    wholes: tuple[str, ...] = ()  # classes whose insides mean nothing to a user, so that a holder's name ends there
    remedies: tuple[Remedy, ...] = ()  # the first that applies is given
    bytes_in_pool: Callable[[], int | None] = lambda: None  # in use in an allocator of its own
    resident_in_pool: Callable[[], int | None] = lambda: None  # in use or free; only `top` pays for this
    release_pool: Callable[[], None] = lambda: None  # hands that allocator's free pages back to the OS
    release_statement: str = ""  # with which the user does the same
    has_queued_work: Callable[[], bool] = lambda: False  # computations that have been started, and not finished
    watch_compiler: Callable[[OnCompilation], CompilerWatch | None] = lambda _: None
