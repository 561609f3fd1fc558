"""polars: the buffers of its frames and series, which are found without copying them."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from typing import Any

from jupyter_memlens._libraries.library import Buffer, Insides, InsidesReader, Library
from jupyter_memlens._platform.runtime.objects import class_name
from jupyter_memlens._recording.readings import HOST

_VIEW_BYTES = 16  # of each polars string, which its estimate leaves out
_HAS_PLAIN_EXPORT = ("Int", "UInt", "Float", "Date", "Duration", "Time", "Bool", "String", "Binary", "List", "Array")


def _reader_for(cls: type) -> InsidesReader | None:
    return {"PyDataFrame": _inside_frame, "PySeries": _inside_series}.get(class_name(cls))


def _inside_frame(frame: Any) -> Insides:
    return Insides(buffers=[buffer for series in frame.get_columns() for buffer in _buffers_of(series)])


def _inside_series(series: Any) -> Insides:
    return Insides(buffers=list(_buffers_of(series)))


def _buffers_of(series: Any) -> Iterator[Buffer]:
    """polars tells a column's size, and through Arrow's C interface where it lies."""
    kind = class_name(type(series.dtype()))
    for chunk in series.get_chunks() if kind != "Object" else ():
        chunk = getattr(chunk, "_s", chunk)
        size = chunk.estimated_size() + _VIEW_BYTES * chunk.len() * (kind in ("String", "Binary"))
        if not kind.startswith(_HAS_PLAIN_EXPORT):  # exporting would convert it, so it counts as this column's own
            yield Buffer(HOST, id(series), size, is_contiguous=False, in_malloc=False)
        elif found := _first_address(chunk.__arrow_c_stream__()):
            address, is_flat = found
            yield Buffer(HOST, address, size, is_contiguous=is_flat, in_malloc=False)


class _Array(ctypes.Structure):
    """ArrowArray of the C data interface."""


_Release = ctypes.PYFUNCTYPE(None, ctypes.POINTER(_Array))
_Array._fields_ = [
    *((name, ctypes.c_int64) for name in ("length", "null_count", "offset", "n_buffers", "n_children")),
    ("buffers", ctypes.POINTER(ctypes.c_void_p)),
    ("children", ctypes.POINTER(ctypes.POINTER(_Array))),
    ("dictionary", ctypes.c_void_p),
    ("release", _Release),
    ("private_data", ctypes.c_void_p),
]


class _Stream(ctypes.Structure):
    """The beginning of ArrowArrayStream."""

    _fields_ = (
        ("get_schema", ctypes.c_void_p),
        ("get_next", ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.POINTER(_Array))),
    )


_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _first_address(capsule: object) -> tuple[int, bool] | None:
    """Of the values of a stream's first array, and whether they are all that it has."""
    stream = _pointer_in(capsule, b"arrow_array_stream")
    array = _Array()
    if _Stream.from_address(stream).get_next(stream, array) != 0 or not array.release:
        return None
    try:
        inner = array
        while inner.n_buffers < 2 and inner.n_children:
            inner = inner.children[0].contents
        address = inner.buffers[1] if inner.n_buffers > 1 else None
        is_flat = array.n_buffers == 2 and not (array.n_children or array.null_count or array.offset)
        return (address, is_flat) if address else None
    finally:
        array.release(array)


POLARS = Library("polars", _reader_for)
