"""Arrow's C data interface, through which a library tells where the buffers of a column lie."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterator
from typing import Any

_FIRST_VARIADIC = 2  # after the validity bits and the views


class ArrowArray(ctypes.Structure):
    def variadic_buffers(self) -> list[tuple[int, int]]:
        """The address and size of each buffer that the views of a string column lead to."""
        sizes = ctypes.cast(self.buffers[self.n_buffers - 1], ctypes.POINTER(ctypes.c_int64))
        addresses = self.buffers[_FIRST_VARIADIC : self.n_buffers - 1]
        return [(address, sizes[position]) for position, address in enumerate(addresses) if address]


_Release = ctypes.PYFUNCTYPE(None, ctypes.POINTER(ArrowArray))
ArrowArray._fields_ = [
    *((name, ctypes.c_int64) for name in ("length", "null_count", "offset", "n_buffers", "n_children")),
    ("buffers", ctypes.POINTER(ctypes.c_void_p)),
    ("children", ctypes.POINTER(ctypes.POINTER(ArrowArray))),
    ("dictionary", ctypes.c_void_p),
    ("release", _Release),
    ("private_data", ctypes.c_void_p),
]


class _Stream(ctypes.Structure):
    """The beginning of ArrowArrayStream."""

    _fields_ = (
        ("get_schema", ctypes.c_void_p),
        ("get_next", ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.POINTER(ArrowArray))),
    )


_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@contextlib.contextmanager
def exported(column: Any) -> Iterator[ArrowArray | None]:
    """The first array of a column's stream. None where it has none."""
    capsule = column.__arrow_c_stream__()
    stream = _pointer_in(capsule, b"arrow_array_stream")
    array = ArrowArray()
    if _Stream.from_address(stream).get_next(stream, array) != 0 or not array.release:
        yield None
        return
    try:
        yield array
    finally:
        array.release(array)
