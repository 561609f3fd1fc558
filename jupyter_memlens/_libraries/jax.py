"""JAX, and with it Flax and Keras: arrays on their devices, work that is still queued, and what `jit` compiles.

Nothing here waits for a computation, or starts a backend.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from jupyter_memlens._libraries.jax_compiler import watch_compiler
from jupyter_memlens._libraries.library import Buffer, Insides, InsidesReader, Library, Remedy
from jupyter_memlens._platform.runtime.objects import class_module, class_name, instance_variables
from jupyter_memlens._recording.readings import HOST


def _reader_for(cls: type) -> InsidesReader | None:
    return _inside_array if class_name(cls) == "ArrayImpl" and class_module(cls).startswith("jax") else None


def _inside_array(array: Any) -> Insides:
    return Insides() if array.is_deleted() else Insides(buffers=list(_buffers_of(array)))


def _buffers_of(array: Any) -> Iterator[Buffer]:
    """One for each shard on this process's devices. A device's name differs from torch's, whose readings lack it."""
    for shard in array._arrays:
        (device,) = shard._sharding.device_set
        name = HOST if device.platform == "cpu" else f"JAX's {device}"
        size = shard.on_device_size_in_bytes()
        if shard.is_ready():
            yield Buffer(name, shard.unsafe_buffer_pointer(), size)
        else:  # asking for its address could wait for it
            yield Buffer(name, id(shard), size, is_contiguous=False)


def _has_queued_work() -> bool:
    backends = instance_variables(sys.modules.get("jax._src.xla_bridge")).get("_backends", {})
    with contextlib.suppress(AttributeError, RuntimeError):  # another thread may delete an array meanwhile
        for backend in list(backends.values()):
            if not all(array.is_ready() for array in backend.live_arrays()):
                return True
    return False


LIBRARY = Library(
    "JAX",
    _reader_for,
    remedies=(
        Remedy(
            "Each JAX array that is kept holds its buffer on the device. Keep only the numbers that you need, as in "
            "`float(metrics['loss'])`, and leave out large values such as logits.",
            through=("builtins.list", "builtins.dict", "collections.deque"),
            keeps=("jaxlib.ArrayImpl",),
        ),
    ),
    has_queued_work=_has_queued_work,
    watch_compiler=watch_compiler,
)
