"""Arrow: the buffers of its tables and arrays, and its memory pool. pandas 3 keeps its strings there."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

from jupyter_memlens._libraries.library import Buffer, Insides, InsidesReader, Library
from jupyter_memlens._platform.probes.heap import resident_between
from jupyter_memlens._platform.runtime.objects import instance_variables, is_a, loaded_class
from jupyter_memlens._recording.readings import HOST

_CLASSES = ("Table", "RecordBatch", "ChunkedArray", "Array", "Buffer")
_MIMALLOC_ADDRESSES = range(2 << 40, 32 << 40)


def _reader_for(cls: type) -> InsidesReader | None:
    if any(issubclass(cls, loaded_class("pyarrow.lib", name) or ()) for name in _CLASSES):
        return lambda value: Insides(buffers=list(_buffers_of(value)))
    return None


def _buffers_of(value: Any) -> Iterator[Buffer]:
    classes: dict[str, Any] = {name: loaded_class("pyarrow.lib", name) for name in _CLASSES}
    name = next((name for name, cls in classes.items() if is_a(value, cls)), None)
    if name == "Buffer":
        while value.parent is not None:  # a slice keeps the whole
            value = value.parent
        if value.is_cpu:
            yield Buffer(HOST, value.address, value.size, in_malloc=False)
        return
    parts: list[Any] = []
    if name == "Array":
        parts = classes[name].buffers(value)
        if is_a(value, loaded_class("pyarrow.lib", "DictionaryArray")):
            parts.append(value.dictionary)
    elif name == "ChunkedArray":
        parts = value.chunks
    elif name is not None:
        parts = value.columns
    for part in parts:
        yield from _buffers_of(part)


def _own_pool() -> Any:
    """The default pool, or None where pyarrow is not imported or takes its memory from malloc."""
    default_pool = instance_variables(sys.modules.get("pyarrow")).get("default_memory_pool")
    if default_pool is None:
        return None
    pool = default_pool()
    return None if pool.backend_name == "system" else pool


def _bytes_in_pool() -> int | None:
    pool = _own_pool()
    return None if pool is None else int(pool.bytes_allocated())


def _resident_in_pool() -> int | None:
    """The pool has no figure for this, but mimalloc maps its memory in a range of addresses that nothing else uses."""
    pool = _own_pool()
    if pool is None or not pool.max_memory():
        return None
    if sys.modules["pyarrow"].allocate_buffer(1).address not in _MIMALLOC_ADDRESSES:
        return None
    return resident_between(_MIMALLOC_ADDRESSES)


def _release_pool() -> None:
    pool = _own_pool()
    if pool is not None:
        pool.release_unused()


LIBRARY = Library(
    "Arrow",
    _reader_for,
    bytes_in_pool=_bytes_in_pool,
    resident_in_pool=_resident_in_pool,
    release_pool=_release_pool,
    release_statement="import pyarrow; pyarrow.default_memory_pool().release_unused()",
)
