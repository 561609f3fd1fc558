"""What torch keeps to itself about modules, optimizers and checkpoints, read without running the user's code."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from types import CodeType, FrameType, FunctionType, MemberDescriptorType
from typing import Any

from jupyter_memlens._platform.runtime.collector import all_classes, tracked_objects
from jupyter_memlens._platform.runtime.frames import frame_variables
from jupyter_memlens._platform.runtime.objects import bases_of, class_variables, instance_variables, is_a, loaded_class
from jupyter_memlens._platform.runtime.saved_tensors import readable
from jupyter_memlens._platform.runtime.tensors import TensorReader, tensor_class
from jupyter_memlens._report.model import Phase

# The functions through which each phase of a step goes.
_ENTRIES: dict[str, tuple[Phase, str]] = {
    "_call_impl": ("forward", os.path.join("torch", "nn", "modules", "module.py")),
    "_engine_run_backward": ("backward", os.path.join("torch", "autograd", "graph.py")),
    "wrapper": ("optimizer", os.path.join("torch", "optim", "optimizer.py")),
}
_DEEPEST_NESTING = 3
_WIDEST = 64


def phase_of(code: CodeType) -> Phase | None:
    entry = _ENTRIES.get(code.co_name)
    return entry[0] if entry and code.co_filename.endswith(entry[1]) else None


def is_plain_update(frame: FrameType | None) -> bool:
    """Whether it is the call of an optimizer's `step` with no closure, so that no model runs inside it."""
    if frame is None or phase_of(frame.f_code) != "optimizer":
        return False
    variables = frame_variables(frame)
    return len(variables.get("args", ())) == 1 and not variables.get("kwargs")


def starts_compiling(code: CodeType) -> bool:
    return code.co_name == "compile_inner" and code.co_filename.endswith("convert_frame.py")


def is_compiling() -> bool:
    """torch.compile calls modules, and even backward, on tensors that are not real."""
    guards = sys.modules.get("torch._guards")
    return guards is not None and guards.CompileContext.try_get() is not None


def is_grad_enabled() -> bool:
    return bool(sys.modules["torch"].is_grad_enabled())


def creates_graph(backward_variables: Mapping[str, Any]) -> bool:
    """Whether a backward pass has `create_graph=True`, as that of a gradient penalty has. It adds to the graph."""
    return bool(backward_variables["args"][2:3] == (True,))


def inner_tensors(tensor: Any) -> Iterator[Any]:
    """The tensors in which a subclass has its data: a shard, or quantised values and their scales."""
    c_base = tensor_class()
    slots = (slot for base in bases_of(type(tensor)) if base is not c_base for slot in _slots_of(base))
    values = list(instance_variables(tensor).values())
    for slot in slots:
        with contextlib.suppress(AttributeError):  # it is not set
            values.append(slot.__get__(tensor))
    for inner in tensors_among(values, depth=0):
        yield inner
        if TensorReader().field(inner, "_python_dispatch") and inner is not tensor:
            yield from inner_tensors(inner)


def _slots_of(cls: type) -> list[Any]:
    variables = class_variables(cls)
    if "__slots__" not in variables:
        return []
    return [value for value in variables.values() if type(value) is MemberDescriptorType]


def has_packed_weights(module: Any) -> bool:
    """torch's own quantised layers keep their weights in C++, where they cannot be sized."""
    packed = loaded_class("torch", "ScriptObject")
    return any(is_a(value, packed) for value in instance_variables(module).values())


def next_sequence_number() -> int:
    """The number that this thread's next autograd node will have."""
    return int(sys.modules["torch"]._C._autograd._get_sequence_nr())


def is_module(value: object) -> bool:
    return is_a(value, loaded_class("torch.nn", "Module"))


def is_parameter(value: object) -> bool:
    return is_a(value, loaded_class("torch.nn", "Parameter"))


def is_optimizer(value: object) -> bool:
    return is_a(value, loaded_class("torch.optim", "Optimizer"))


def named_modules(model: Any) -> dict[int, tuple[str, Any]]:
    """By id, in the order and under the names of `Module.named_modules`."""
    found: dict[int, tuple[str, Any]] = {}
    stack = [("", model)]
    while stack:
        name, module = stack.pop()
        if module is not None and id(module) not in found:
            found[id(module)] = name, module
            children = instance_variables(module).get("_modules", {}).items()
            stack += reversed([(f"{name}.{key}" if name else key, child) for key, child in children])
    return found


def own_tensors(module: Any, table: str) -> list[Any]:
    """`table` is "_parameters" or "_buffers"."""
    return [tensor for tensor in instance_variables(module).get(table, {}).values() if tensor is not None]


def all_tensors(model: Any, table: str) -> list[Any]:
    return [tensor for _, module in named_modules(model).values() for tensor in own_tensors(module, table)]


def all_optimizers() -> list[Any]:
    """It looks through the whole heap."""
    base = loaded_class("torch.optim", "Optimizer")
    return tracked_objects({kind for kind, cls in all_classes().items() if any(each is base for each in bases_of(cls))})


def tensors_among(values: Iterable[Any], depth: int = _DEEPEST_NESTING) -> Iterator[Any]:
    """The values that are tensors, and those a few levels down in tuples, lists and dicts."""
    cls = tensor_class()
    for value in values:
        if is_a(value, cls):
            yield value
        elif depth:
            yield from tensors_among(list(islice(_items(value), _WIDEST >> 2 * (_DEEPEST_NESTING - depth))), depth - 1)


def _items(value: Any) -> Iterable[Any]:
    if is_a(value, dict):
        return dict.values(value)
    if is_a(value, loaded_class("collections", "UserDict")):  # a tokenizer's batch
        return _items(instance_variables(value).get("data"))
    return next((base.__iter__(value) for base in (list, tuple) if is_a(value, base)), ())


def checkpoint_of(saved: Any) -> Any:
    """The non-reentrant checkpoint that will recompute a saved tensor, or None. It is in the hook's closure."""
    hook = saved.unpack_hook
    if type(hook) is not FunctionType or hook.__module__ != "torch.utils.checkpoint":
        return None
    cells = dict(zip(hook.__code__.co_freevars, hook.__closure__ or (), strict=True))
    return cells["frame"].cell_contents if "frame" in cells else None


def inputs_of_checkpoint(checkpoint: Any) -> list[Any]:
    if hasattr(checkpoint, "saved_args"):
        saved = [saved_arg for saved_arg in checkpoint.saved_args if type(saved_arg).__name__ == "SavedTensor"]
    else:  # older versions of torch keep them in a node
        saved = getattr(checkpoint.input_saver.grad_fn, "_raw_saved_tensors", [])
    return list(tensors_among(readable(raw).data for raw in saved))
