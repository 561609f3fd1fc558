"""Reading torch tensors. torch is the user's: it is used only where it has been imported."""

from __future__ import annotations

import contextlib
import sys
import weakref
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from jupyter_memlens._platform.runtime.objects import loaded_class
from jupyter_memlens._source.ownership import package_of

MODULE_TABLES = ("_modules", "_buffers", "_parameters")  # torch shows their entries as attributes
_SMALL_STORAGE = 256
_BLOCK = 512  # the caching allocators of CUDA and XPU hand out multiples of this
_ODD_TENSOR = (AttributeError, RuntimeError, TypeError)  # what torch raises where a tensor has no such thing
_SPARSE_PARTS = {
    "torch.sparse_coo": ("_indices", "_values"),
    **dict.fromkeys(("torch.sparse_csr", "torch.sparse_bsr"), ("crow_indices", "col_indices", "values")),
    **dict.fromkeys(("torch.sparse_csc", "torch.sparse_bsc"), ("ccol_indices", "row_indices", "values")),
}


class Storage(NamedTuple):
    address: int
    size: int  # as its allocator has rounded it
    device: str


def tensor_class() -> Any:
    """The C base of every tensor, or None while torch is not wholly imported."""
    if loaded_class("torch", "Tensor") is None:
        return None
    return loaded_class("torch._C", "TensorBase") or loaded_class("torch._C", "_TensorBase")


def is_module_call(code: CodeType) -> bool:
    """The frame through which `module(x)` reaches `forward`."""
    return code.co_name == "_call_impl" and package_of(code.co_filename) == "torch"


@contextlib.contextmanager
def plain_tensors() -> Iterator[None]:
    """Keeps subclasses, modes and `torch.jit.trace` from seeing what is read."""
    if tensor_class() is None:
        yield
        return
    core = sys.modules["torch._C"]
    trace = core._get_tracing_state()
    try:
        if trace:  # it would record each reading of a shape in the traced graph
            core._set_tracing_state(None)
        with core.DisableTorchFunction(), core._DisableTorchDispatch():
            yield
    finally:
        if trace:
            core._set_tracing_state(trace)


class TensorReader:
    """Goes through the C class's own descriptors, which no subclass can override. Use it inside `plain_tensors`."""

    def __init__(self) -> None:
        self.cls = tensor_class()

    def field(self, tensor: Any, name: str) -> Any:
        """None where an odd tensor has no such thing."""
        try:
            return getattr(self.cls, name).__get__(tensor)
        except _ODD_TENSOR:
            return None

    def has_history(self, tensor: Any) -> bool:
        """Told without reading `grad_fn`, which is not free of consequences: see `graph_links`."""
        return self.field(tensor, "is_leaf") is False

    def shape(self, tensor: Any) -> list[int] | None:
        shape = None if self.field(tensor, "is_nested") else self.field(tensor, "shape")
        return list(shape) if shape is not None and all(type(size) is int for size in shape) else None

    def own_bytes(self, tensor: Any) -> int:
        size = None if self.field(tensor, "is_meta") else self.field(tensor, "nbytes")
        return size if type(size) is int else 0

    def pins_storage(self, tensor: Any) -> bool:
        """A view, or a scalar such as an mse_loss that sits in the storage of all its terms."""
        return self.slack(tensor) > self.own_bytes(tensor) + _SMALL_STORAGE

    def slack(self, tensor: Any) -> int:
        """The bytes of its storage that a copy would not take."""
        stored = sum(storage.nbytes() for storage in self._untyped_storages(tensor))
        return max(0, stored - self.own_bytes(tensor))

    def awaits_gradient(self, tensor: Any) -> bool:
        return bool(self.field(tensor, "retains_grad") or self.field(tensor, "_backward_hooks"))

    def storages(self, tensor: Any) -> list[Storage]:
        """Empty for tensors that have none of their own: meta, fake, mkldnn and wrappers."""
        try:
            return list(map(_described, self._untyped_storages(tensor)))
        except _ODD_TENSOR:
            return []

    def weak_storages(self, tensor: Any) -> list[tuple[Storage, weakref.ref[Any]]]:
        """Each with a reference that dies as its memory is freed, whichever view was the last."""
        try:
            return [(_described(storage), weakref.ref(storage)) for storage in self._untyped_storages(tensor)]
        except _ODD_TENSOR:
            return []

    def _untyped_storages(self, tensor: Any) -> list[Any]:
        try:
            parts = self._dense_parts(tensor)
            return [self.cls.untyped_storage(part) for part in parts if not self.field(part, "is_meta")]
        except _ODD_TENSOR:
            return []

    def _dense_parts(self, tensor: Any) -> list[Any]:
        if self.field(tensor, "_python_dispatch"):
            return []
        parts = _SPARSE_PARTS.get(str(self.field(tensor, "layout")))
        return [getattr(self.cls, part)(self.cls.detach(tensor)) for part in parts] if parts else [tensor]


def device_of(storage: Any) -> str:
    return str(storage.device).replace("mps:0", "mps")


def _described(storage: Any) -> Storage:
    device, size = device_of(storage), storage.nbytes()
    if device.startswith(("cuda", "xpu")):
        size = -(-size // _BLOCK) * _BLOCK
    elif size and device == "cpu" and _is_pinned(storage):
        size = 1 << (size - 1).bit_length()
    return Storage(storage.data_ptr(), size, device)


def _is_pinned(storage: Any) -> bool:
    """Nothing is before CUDA has been initialised, and asking could initialise it."""
    return bool(sys.modules["torch"].cuda.is_initialized() and storage.is_pinned())
