"""What the file of a library can say about it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple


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


@dataclass(frozen=True)
class Library:
    name: str
    reader_for: Callable[[type], InsidesReader | None]  # given the compiled class that an object derives from
    bytes_in_pool: Callable[[], int | None] = lambda: None  # in use in an allocator of its own; None where it has none
    release_pool: Callable[[], None] = lambda: None  # hands that allocator's free pages back to the OS
