"""The models that a step uses: the names of their modules, and the sizes of their weights."""

from __future__ import annotations

import math
import weakref
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jupyter_memlens._platform.runtime.objects import class_name
from jupyter_memlens._platform.runtime.tensors import Storage, TensorReader
from jupyter_memlens._platform.runtime.training import (
    all_tensors,
    has_packed_weights,
    inner_tensors,
    is_module,
    named_modules,
    own_tensors,
)
from jupyter_memlens._recording.readings import HOST

_FLOAT32_BYTES = 4

Storages = dict[int, Storage]  # by address


class Name(NamedTuple):
    model: int
    path: str  # as in `named_modules()`
    type: str


@dataclass
class Weights:
    parameters: Storages = field(default_factory=dict)
    buffers: Storages = field(default_factory=dict)
    gradients: Storages = field(default_factory=dict)  # by the address of their parameter
    shapes: Counter[tuple[int, ...]] = field(default_factory=Counter)  # of the parameters, each sorted
    dense_size: int = 0  # of the parameters, were they whole and unpacked, as a layer may make its own for a moment
    float32: Counter[str] = field(default_factory=Counter)  # of the parameters, by device
    are_wrapped: bool = False  # sharded or quantised, so that the graph has other tensors in their place

    def gain_from_half_precision(self, device: str) -> bool:
        """Most CPUs convolve in half precision by unfolding the input, which takes more memory than it saves."""
        return device != HOST or all(len(shape) <= 2 for shape in self.shapes)


def storages_of(tensors: Iterable[Any]) -> Storages:
    """A wrapper, such as a sharded or quantised tensor, has its data in its attributes."""
    reader = TensorReader()
    found: Storages = {}
    for tensor in tensors:
        parts = [tensor, *inner_tensors(tensor)]
        found |= {storage.address: storage for part in parts for storage in reader.storages(part)}
    return found


def by_device(storages: Iterable[Storage]) -> Counter[str]:
    sizes: Counter[str] = Counter()
    for storage in storages:
        sizes[storage.device] += storage.size
    return sizes


def has_weights(module: Any) -> bool:
    return any(
        own_tensors(inner, "_parameters") or has_packed_weights(inner) for _, inner in named_modules(module).values()
    )


class Models:
    """It keeps none of them alive."""

    def __init__(self) -> None:
        self._models: list[weakref.ref[Any]] = []
        self._labels: list[str] = []
        self._names: dict[int, tuple[weakref.ref[Any], Name]] = {}

    def __len__(self) -> int:
        return len(self._models)

    def name_of(self, module: Any) -> Name | None:
        reference, name = self._names.get(id(module), (None, None))
        return name if reference and reference() is module else None

    def path_of(self, name: Name) -> str:
        """Where there are several models, it starts with the model's variable."""
        if len(self._models) == 1:
            return name.path
        return ".".join(filter(None, (self._labels[name.model], name.path)))

    def add_owner_of(self, module: Any, variables: Mapping[str, Any], callers: Collection[Any]) -> None:
        """The model may be more than the module that was called: a variable, or the `self` of a caller."""
        owner = module
        size = len(all_tensors(module, "_parameters"))
        for candidate in filter(is_module, (*variables.values(), *callers)):
            if id(owner) in named_modules(candidate):
                count = len(all_tensors(candidate, "_parameters"))
                if count > size or any(candidate is caller for caller in callers):
                    owner = candidate
                    size = count
        if size or has_weights(owner):
            self._add(owner, variables)

    def add_owners_of(self, addresses: Collection[int], variables: Mapping[str, Any]) -> None:
        """For a step of which only some parameters are known."""
        addresses = set(addresses) - storages_of(self.tensors("_parameters")).keys()
        modules = [
            (each, all_tensors(each, "_parameters")) for each in variables.values() if addresses and is_module(each)
        ]
        for module, parameters in sorted(modules, key=lambda pair: -len(pair[1])):
            if self.name_of(module) is None and not storages_of(parameters).keys().isdisjoint(addresses):
                self._add(module, variables)

    def _add(self, model: Any, variables: Mapping[str, Any]) -> None:
        named = (name for name, value in variables.items() if value is model and name != "self")
        label = next((name for name in named if not name.startswith("_")), class_name(type(model)))
        for key, (path, module) in named_modules(model).items():
            if self.name_of(module) is None:
                self._names[key] = weakref.ref(module), Name(len(self._models), path, class_name(type(module)))
        self._models.append(weakref.ref(model))
        self._labels.append(f"{label}[{len(self._labels)}]" if label in self._labels else label)

    def tensors(self, table: str) -> Iterator[Any]:
        for reference in self._models:
            if (model := reference()) is not None:
                yield from all_tensors(model, table)

    def weights(self) -> Weights:
        reader = TensorReader()
        weights = Weights(buffers=storages_of(self.tensors("_buffers")))
        for parameter in {id(each): each for each in self.tensors("_parameters")}.values():
            storages = storages_of([parameter])
            shape = reader.shape(parameter) or ()
            weights.parameters |= storages
            weights.shapes[tuple(sorted(shape))] += 1
            weights.dense_size += _FLOAT32_BYTES * math.prod(shape)
            weights.are_wrapped |= bool(storages) and not reader.storages(parameter)
            if str(reader.field(parameter, "dtype")) == "torch.float32":
                weights.float32 += by_device(storages.values())
            gradient = reader.field(parameter, "grad") if reader.field(parameter, "is_leaf") else None
            if storages and gradient is not None:
                self._add_gradient(weights, next(iter(storages.values())), gradient)
        return weights

    def _add_gradient(self, weights: Weights, parameter: Storage, gradient: Any) -> None:
        """Parameters may share one storage, and gradients may be views of one bucket."""
        reader = TensorReader()
        size = sum(each.size for each in storages_of([gradient]).values())
        if reader.storages(gradient):
            size -= reader.slack(gradient)
        earlier = weights.gradients.get(parameter.address)
        size = min(size, reader.own_bytes(gradient) or size)  # a shard may be a view of all the shards together
        weights.gradients[parameter.address] = parameter._replace(size=size + (earlier.size if earlier else 0))

    def modules(self) -> Iterator[tuple[Name, Any]]:
        for reference, name in self._names.values():
            if (module := reference()) is not None:
                yield name, module

    def unsized(self) -> list[str]:
        """The paths of the modules whose weights lie where no size can be read."""
        reader = TensorReader()
        paths = []
        for name, module in self.modules():
            real = [weight for weight in own_tensors(module, "_parameters") if not reader.field(weight, "is_meta")]
            if has_packed_weights(module) or not all(storages_of([weight]) for weight in real):
                paths.append(self.path_of(name).removesuffix("._packed_params"))
        return paths
