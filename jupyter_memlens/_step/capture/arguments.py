"""What a module was called with, or has returned: its tensors, and apart from them its KV cache."""

from __future__ import annotations

import math
from collections.abc import Iterable
from types import FrameType
from typing import Any

from jupyter_memlens._libraries import transformers
from jupyter_memlens._platform.runtime.frames import frame_variables
from jupyter_memlens._platform.runtime.objects import is_a
from jupyter_memlens._platform.runtime.tensors import TensorReader
from jupyter_memlens._platform.runtime.training import tensors_among
from jupyter_memlens._step.capture.tensor_sizes import SizedTensors, sizes_of

_AXES_OF_KEYS = 4  # batch, heads, positions, features


class ModuleCall:
    """The call that runs in a frame of `Module._call_impl`. It holds the user's objects, so it is never kept."""

    def __init__(self, frame: FrameType) -> None:
        variables = frame_variables(frame)
        self.module = variables["self"]
        self.arguments = [*variables["args"], *variables["kwargs"].values()]
        self.caches = list(filter(is_cache, self.arguments))
        self.inputs = tensors_beside_cache(self.arguments)

    def sizes(self) -> tuple[int, int]:
        """The elements of its inputs, and the longest second axis, which attention may square."""
        shapes = list(filter(None, map(TensorReader().shape, self.inputs)))
        return sum(map(math.prod, shapes)), max((shape[1] for shape in shapes if len(shape) > 1), default=0)


def is_cache(value: object) -> bool:
    """transformers' own, or a hand-made one: a list with a pair of keys and values for each layer."""
    if type(value) not in (list, tuple):
        return transformers.is_cache(value)
    pairs: Any = value
    return bool(pairs) and all(map(_is_keys_and_values, pairs))


def _is_keys_and_values(value: Any) -> bool:
    if type(value) not in (list, tuple) or len(value) < 2:
        return False
    reader = TensorReader()
    return all(is_a(part, reader.cls) and len(reader.shape(part) or ()) == _AXES_OF_KEYS for part in value)


def tensors_beside_cache(values: list[Any]) -> list[Any]:
    return list(tensors_among([value for value in values if not is_cache(value)], depth=2))


def parts_of_result(result: Any) -> list[Any]:
    """The values of a model's output, which is a tensor, a tuple, or a dict such as transformers' `ModelOutput`."""
    if is_a(result, dict):
        return list(dict.values(result))
    if is_a(result, tuple) and not is_cache(result):
        return list(tuple.__iter__(result))
    return [result]


def sizes_of_caches(caches: Iterable[Any]) -> SizedTensors:
    tensors: list[Any] = []
    for cache in caches:
        if transformers.is_cache(cache):
            tensors += transformers.tensors_in_cache(cache)
        else:
            tensors += [tensor for pair in cache for tensor in pair]
    return {address: tensor for address, tensor in sizes_of(tensors).items() if len(tensor.shape) > 1}


def length_of_cache(cache: SizedTensors) -> int:
    """The positions that it has, or in a static one has room for."""
    return max((tensor.shape[-2] for tensor in cache.values() if len(tensor.shape) == _AXES_OF_KEYS), default=0)
