"""Running a model on tensors that have a shape and no data. It changes torch for good, so it is for a forked child."""

from __future__ import annotations

import importlib
import sys
import weakref
from collections.abc import Callable
from typing import Any

from jupyter_memlens._evidence.readings import HOST
from jupyter_memlens._runtime.objects import instance_variables, is_a
from jupyter_memlens._runtime.tensors import Storage, TensorReader, plain_tensors
from jupyter_memlens._runtime.training import is_parameter, named_modules


class FakeReader(TensorReader):
    """A fake tensor lies on `device`. The twin of a real one has that one's storage."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self._device = device
        self.real: dict[int, list[Storage]] = {}

    def storages(self, tensor: Any) -> list[Storage]:
        if not _is_fake(tensor):
            return super().storages(tensor)
        storage = self.cls.untyped_storage(tensor)
        return self.real.get(storage._cdata, [Storage(-storage._cdata, storage.nbytes(), self._device)])

    def own_bytes(self, tensor: Any) -> int:
        return int(self.cls.numel(tensor) * self.cls.element_size(tensor))

    def slack(self, tensor: Any) -> int:
        return max(0, sum(each.size for each in self.storages(tensor)) - self.own_bytes(tensor))


class FakeRun:
    """Everything runs as on the CPU, which needs no driver, and `peak` is the most that new tensors took at once."""

    def __init__(self, device: str) -> None:
        self._torch: Any = sys.modules["torch"]
        self._mode = importlib.import_module("torch._subclasses.fake_tensor").FakeTensorMode(allow_non_fake_inputs=True)
        self._map = importlib.import_module("torch.utils._pytree").tree_map
        self.reader = FakeReader(device)
        self._twins: dict[int, tuple[Any, Any]] = {}
        self._alive: dict[int, Any] = {}
        self._level = self.peak = 0
        self._has_cpu_kernels = True

    def call(self, model: Any, args: Any, kwargs: Any, autocast: str | None, has_grad: bool) -> Any:
        """`autocast` is the name of a dtype."""
        torch = self._torch
        self._leave_out_what_cannot_be_faked(model)
        for _, module in named_modules(model).values():
            for table in (instance_variables(module)[name] for name in ("_parameters", "_buffers")):
                table.update({name: self._twin(tensor) for name, tensor in table.items()})
        args, kwargs = self._map(self._twin, (args, kwargs))
        precision = torch.autocast(HOST, dtype=autocast and getattr(torch, autocast), enabled=autocast is not None)
        with self._mode, self._counting(), self._on_host(), precision, torch.set_grad_enabled(has_grad):
            return model(*args, **kwargs)

    def with_loss(self, output: Any) -> Any:
        """A loss such as cross-entropy or the squared error saves one more tensor of the output's size."""
        with self._mode:
            return output.float().log_softmax(-1).mean()

    def _leave_out_what_cannot_be_faked(self, model: Any) -> None:
        torch, checkpoint = self._torch, importlib.import_module("torch.utils.checkpoint")
        if "torch._dynamo" in sys.modules:
            torch.compiler.set_stance("force_eager")

        def visibly(function: Any, preserve: bool, *args: Any) -> Any:
            return checkpoint.checkpoint(function, *args, use_reentrant=False)

        checkpoint.CheckpointFunction.apply = visibly  # a reentrant one hides what it will recompute
        self._has_cpu_kernels = all(each.is_cpu for each in model.parameters())
        if not self._has_cpu_kernels:
            _save_as_a_gpu_does(torch)

    def _twin(self, value: Any) -> Any:
        if not is_a(value, self.reader.cls) or _is_fake(value):
            return value
        if id(value) not in self._twins:
            with plain_tensors():
                shape, dtype, has_grad = value.shape, value.dtype, value.requires_grad
                storages = self.reader.storages(value)
            with self._mode:
                twin = self._torch.empty(shape, dtype=dtype, device=HOST, requires_grad=has_grad)
                twin = self._torch.nn.Parameter(twin, has_grad) if is_parameter(value) else twin
            self.reader.real[twin.untyped_storage()._cdata] = storages
            self._twins[id(value)] = value, twin
        return self._twins[id(value)][1]

    def _on_host(self) -> Any:
        torch = self._torch

        def on_host(value: Any) -> Any:
            is_device = type(value) is torch.device or (type(value) is str and value.startswith(("cuda", "mps", "xpu")))
            return torch.device(HOST) if is_device else self._twin(value)

        def redirect(mode: Any, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            name = getattr(function, "__name__", "")
            if name in ("cuda", "xpu", "pin_memory"):
                return self._twin(args[0])
            if name in ("__bool__", "item", "__float__") and _is_fake(args[0]) and args[0].constant is None:
                return _without_data(name, args[0])
            args, kwargs = self._map(on_host, (args, kwargs or {}))
            return function(*args, **kwargs)

        return type("OnHost", (torch.overrides.TorchFunctionMode,), {"__torch_function__": redirect})()

    def _counting(self) -> Any:
        def count(mode: Any, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = function(*args, **(kwargs or {}))
            self._map(self._note, result)
            if self._has_cpu_kernels and function is self._torch.ops.aten.convolution.default:
                # There it works on a copy in another layout.
                self.peak = max(self.peak, self._level + max(map(self.reader.own_bytes, (args[0], result))))
            return result

        base = importlib.import_module("torch.utils._python_dispatch").TorchDispatchMode
        return type("Counting", (base,), {"__torch_dispatch__": count})()

    def _note(self, value: Any) -> None:
        if not _is_fake(value):
            return
        storage = value.untyped_storage()
        key, size = storage._cdata, storage.nbytes()
        if key not in self._alive and key not in self.reader.real:
            self._alive[key] = weakref.ref(storage, self._forgetting(key, size))
            self._level += size
            self.peak = max(self.peak, self._level)

    def _forgetting(self, key: int, size: int) -> Callable[[Any], None]:
        def forget(reference: Any) -> None:
            del self._alive[key]
            self._level -= size

        return forget


def _is_fake(value: Any) -> bool:
    return type(value).__name__ == "FakeTensor"


def _without_data(name: str, tensor: Any) -> Any:
    """Tests are mostly for the unusual case, and floats mostly for a log. An integer could decide a shape."""
    if name == "__bool__" or str(tensor.dtype) == "torch.bool":
        return False
    if not tensor.is_floating_point():
        raise ValueError("the model's shapes may depend on its data")
    return 0.0


def _save_as_a_gpu_does(torch: Any) -> None:
    """There dropout saves a mask of one byte an element, and attention needs no square matrix for its dropout."""
    functional = torch.nn.functional
    attend = functional.scaled_dot_product_attention

    def dropout(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
        return torch.native_dropout(input, p, True)[0] if training and p > 0 else input

    def attention(
        query: Any, key: Any, value: Any, attn_mask: Any = None, dropout_p: float = 0, *args: Any, **kwargs: Any
    ) -> Any:
        return attend(query, key, value, attn_mask, 0.0, *args, **kwargs)

    functional.dropout, functional.scaled_dot_product_attention = dropout, attention
