"""What a `SavedTensor` holds, for torch 2.4 to 2.9, which have no attribute for it.

Their only way to the tensor is to unpack it, which runs the user's hooks and recomputes checkpoints. So it is read from
the C++ object, whose layout in those releases is final.
"""

from __future__ import annotations

import ctypes
import sys
from typing import Any, NamedTuple

from jupyter_memlens._platform.runtime import torch_version

# In words. A `SavedVariable` begins with its tensor, and its hooks are a table of methods and three Python objects.
_VALUE_IN_WRAPPER = 2
_HOOKS_IN_VARIABLE = 7
_UNPACK_IN_HOOKS = 2
_PACKED_IN_HOOKS = 3
_WORD = ctypes.sizeof(ctypes.c_void_p)

_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


class SavedTensor(NamedTuple):
    """With the attributes that torch's own has from 2.10 on."""

    data: Any  # the tensor, or what a pack hook made of it; None once it is freed
    unpack_hook: Any


def readable(raw: Any) -> Any:
    """The `_raw_saved_` value of a node, or something in its place that has `data` and `unpack_hook`."""
    if torch_version.shows_saved_tensors():
        return raw
    variable = _word_at(id(raw), _VALUE_IN_WRAPPER)
    hooks = _word_at(variable, _HOOKS_IN_VARIABLE + torch_version.keeps_version_counter_in_saved_tensor())
    if hooks:
        return SavedTensor(_object_at(hooks, _PACKED_IN_HOOKS), _object_at(hooks, _UNPACK_IN_HOOKS))
    try:
        tensor = sys.modules["torch._C"]._wrap_tensor_impl(_new_capsule(_word_at(variable, 0), None, None))
    except RuntimeError:  # it is undefined: freed, or never saved
        tensor = None
    return SavedTensor(tensor, None)


def _word_at(address: int, index: int) -> int:
    return ctypes.c_size_t.from_address(address + index * _WORD).value


def _object_at(address: int, index: int) -> Any:
    return ctypes.py_object.from_address(address + index * _WORD).value if _word_at(address, index) else None
