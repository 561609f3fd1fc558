"""polars: the buffers of its frames and series, which are found without copying them."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from jupyter_memlens._libraries.arrow_interface import ArrowArray, exported
from jupyter_memlens._libraries.library import Buffer, Column, Insides, InsidesReader, Library
from jupyter_memlens._platform.probes.own_memory import read_words
from jupyter_memlens._platform.runtime.objects import class_name, instance_variables, is_a, loaded_class
from jupyter_memlens._recording.readings import HOST
from jupyter_memlens._source.privacy import literal

_VIEW_BYTES = 16  # of each polars string, which its estimate leaves out
_HAS_PLAIN_EXPORT = ("Int", "UInt", "Float", "Date", "Duration", "Time", "Bool", "String", "Binary", "List", "Array")
_WORDS_SEARCHED = 20  # at the start of each of polars' own structures
_STORAGE_WORDS = 6


def _reader_for(cls: type) -> InsidesReader | None:
    return {"PyDataFrame": _inside_frame, "PySeries": _inside_series}.get(class_name(cls))


def _inside_frame(frame: Any) -> Insides:
    return Insides(buffers=[buffer for series in frame.get_columns() for buffer in _buffers_of(series)])


def _inside_series(series: Any) -> Insides:
    return Insides(buffers=list(_buffers_of(series)))


def _buffers_of(series: Any) -> Iterator[Buffer]:
    """polars tells a column's size, and through Arrow's C interface where it lies."""
    kind = class_name(type(series.dtype()))
    has_views = kind in ("String", "Binary")
    for chunk in series.get_chunks() if kind != "Object" else ():
        chunk = getattr(chunk, "_s", chunk)
        size = chunk.estimated_size() + _VIEW_BYTES * chunk.len() * has_views
        if not kind.startswith(_HAS_PLAIN_EXPORT):  # exporting would convert it, so it counts as this column's own
            yield Buffer(HOST, id(series), size, is_contiguous=False, in_malloc=False)
            continue
        with exported(chunk) as array:
            if array:
                yield from _whole_buffers(array, has_views=has_views) or _own_part(array, size)


def _whole_buffers(array: ArrowArray, *, has_views: bool) -> list[Buffer]:
    """All that a column pins, which for a slice is far more than it shows. Empty where that cannot be read."""
    size = None if array.n_children else _size_of_storage(array)
    if size is None:
        return []
    places = [(array.buffers[1], size), *(array.variadic_buffers() if has_views else ())]
    return [Buffer(HOST, address, size, in_malloc=False) for address, size in places]


def _size_of_storage(array: ArrowArray) -> int | None:
    """No call tells this. Two pointers lead from an export to its storage, which has its address and then its size."""
    address = array.buffers[1] if array.n_buffers > 1 else None
    for in_export in read_words(array.private_data, _WORDS_SEARCHED) if address else ():
        for in_array in read_words(in_export, _WORDS_SEARCHED):
            storage = read_words(in_array, _STORAGE_WORDS)
            for word, size in pairwise(storage):
                if word == address and _is_plausible(size, array):
                    return size
    return None


def _is_plausible(size: int, array: ArrowArray) -> bool:
    """It has at least a bit for each value, and its last word can be read."""
    return 8 * size >= array.offset + array.length and bool(read_words(array.buffers[1] + max(0, size - 8), 1))


def _own_part(array: ArrowArray, size: int) -> list[Buffer]:
    inner = array
    while inner.n_buffers < 2 and inner.n_children:
        inner = inner.children[0].contents
    address = inner.buffers[1] if inner.n_buffers > 1 else None
    is_flat = array.n_buffers == 2 and not (array.n_children or array.null_count or array.offset)
    return [Buffer(HOST, address, size, is_contiguous=is_flat, in_malloc=False)] if address else []


def _columns_if_frame(value: Any) -> Iterator[Column] | None:
    return _columns_of(value) if is_a(value, loaded_class("polars", "DataFrame")) else None


def _columns_of(frame: Any) -> Iterator[Column]:
    for series in instance_variables(frame)["_df"].get_columns():
        name = literal(series.name())
        yield Column(f"[{name or '...'}]", series, f"{{}}.drop_in_place({name});" if name else "")


LIBRARY = Library("polars", _reader_for, _columns_if_frame, wholes=("polars.DataFrame", "polars.Series"))
