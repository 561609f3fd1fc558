"""The shapes of the inputs of a model that is running, for a loop whose own variables do not show them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any

from jupyter_memlens._platform.runtime.frames import frame_variables, frames_from
from jupyter_memlens._platform.runtime.objects import instance_variables, is_a, loaded_class
from jupyter_memlens._platform.runtime.tensors import TensorReader, is_module_call, plain_tensors
from jupyter_memlens._platform.runtime.training import is_compiling

_MOST_INPUTS = 8


def describe_model_call(frame: FrameType) -> dict[str, float]:
    """Such as `input_ids.shape[1]`, for the outermost call of a module on this stack. Empty where there is none."""
    calls = [caller for caller in frames_from(frame) if is_module_call(caller.f_code)]
    if not calls or is_compiling():
        return {}
    variables = frame_variables(calls[-1])
    named = {f"args[{index}]": value for index, value in enumerate(variables["args"])} | variables["kwargs"]
    reader = TensorReader()
    quantities: dict[str, float] = {}
    with plain_tensors():
        for name, value in list(_opened(named))[:_MOST_INPUTS]:
            shape = reader.shape(value) if is_a(value, reader.cls) else None
            quantities.update((f"{name}.shape[{axis}]", size) for axis, size in enumerate(shape or ()))
    return quantities


def _opened(named: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """A batch may come as one dict, or as a tokenizer's, whose keys are the names that the reader knows."""
    for name, value in named.items():
        if is_a(value, loaded_class("collections", "UserDict")):
            value = instance_variables(value).get("data")
        if is_a(value, dict):
            yield from ((key, part) for key, part in dict.items(value) if type(key) is str and key.isidentifier())
        else:
            yield name, value
