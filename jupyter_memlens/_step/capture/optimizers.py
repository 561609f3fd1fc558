"""The state of a step's optimizers: what they have, or will have after their first update."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from jupyter_memlens._platform.runtime.objects import bases_of, class_name, instance_variables
from jupyter_memlens._platform.runtime.tensors import TensorReader
from jupyter_memlens._platform.runtime.training import all_optimizers, tensors_among
from jupyter_memlens._step.capture.models import by_device, storages_of

# Tensors of state for each parameter, and the settings that each add one.
_COPIES = {"SGD": 0, "Adafactor": 0, "Muon": 0, "Adagrad": 1, "ASGD": 1, "RMSprop": 1}
_USUAL_COPIES = 2  # Adam and its relatives
_ONE_MORE = ("momentum", "amsgrad", "centered")


@dataclass
class OptimizerSizes:
    """By device."""

    name: str = ""
    held: Counter[str] = field(default_factory=Counter)
    state: Counter[str] = field(default_factory=Counter)  # once it has made its first update
    temporaries: Counter[str] = field(default_factory=Counter)  # during an update
    trained: set[int] = field(default_factory=set)  # the addresses of its parameters


class Optimizers:
    """It keeps none of them alive, and remembers the sizes of those that have gone."""

    def __init__(self) -> None:
        self._known: list[tuple[weakref.ref[Any], OptimizerSizes]] = []
        self._searched_for: set[int] = set()

    def __bool__(self) -> bool:
        return bool(self._known)

    def add(self, optimizer: Any) -> None:
        if not any(reference() is optimizer for reference, _ in self._known):
            self._known.append((weakref.ref(optimizer), _sizes_of(optimizer)))

    def find(self, parameters: Collection[int], variables: Mapping[str, Any]) -> None:
        """Where none was seen at work. Of several for the same parameters, one that a variable has is preferred."""
        if self._searched_for.issuperset(parameters):  # the search goes through the whole heap
            return
        self._searched_for.update(parameters)
        named = set(map(id, variables.values()))
        unclaimed = set(parameters)
        for optimizer in sorted(all_optimizers(), key=lambda each: id(each) not in named):
            trained = storages_of(parameter for _, parameter in _trained_by(optimizer))
            if not unclaimed.isdisjoint(trained):
                unclaimed -= trained.keys()
                self.add(optimizer)

    def sizes(self) -> OptimizerSizes:
        """Of them all."""
        total = OptimizerSizes()
        names = list[str]()
        for at, (reference, sizes) in enumerate(self._known):
            if (optimizer := reference()) is not None:
                sizes = _sizes_of(optimizer)
                self._known[at] = reference, sizes
            total.held += sizes.held
            total.state += sizes.state
            total.temporaries |= sizes.temporaries
            total.trained |= sizes.trained
            names.append(sizes.name)
        total.name = " and ".join(dict.fromkeys(names))
        return total

    def tensors(self) -> Iterator[Any]:
        for reference, _ in self._known:
            yield from _state_of(reference())


def _trained_by(optimizer: Any) -> Iterator[tuple[Mapping[str, Any], Any]]:
    reader = TensorReader()
    for group in instance_variables(optimizer).get("param_groups", ()):
        yield from ((group, each) for each in group["params"] if reader.field(each, "requires_grad"))


def _state_of(optimizer: Any) -> Iterator[Any]:
    return tensors_among(list(instance_variables(optimizer).get("state", {}).values()))


def _sizes_of(optimizer: Any) -> OptimizerSizes:
    reader = TensorReader()
    state = instance_variables(optimizer).get("state", {})
    with_state = {id(parameter) for parameter, entry in state.items() if entry}
    sizes = OptimizerSizes(class_name(type(optimizer)), by_device(storages_of(_state_of(optimizer)).values()))
    sizes.state += sizes.held
    for group, parameter in _trained_by(optimizer):
        storages = storages_of([parameter])
        sizes.trained |= storages.keys()
        copies = _copies(optimizer, group)
        size = min(reader.own_bytes(parameter), by_device(storages.values()).total())  # a shard is less than its shape
        # One that has no gradient while others have state takes no part in training.
        is_due = not with_state or reader.field(parameter, "grad") is not None
        for device in by_device(storages.values()):
            if is_due and id(parameter) not in with_state:
                sizes.state[device] += copies * size
            if copies >= _USUAL_COPIES and not group.get("fused"):
                _add_temporaries(sizes, device, size, is_at_once=_updates_all_at_once(group, parameter))
    return sizes


def _copies(optimizer: Any, group: Mapping[str, Any]) -> int:
    names = map(class_name, bases_of(type(optimizer)))
    copies = next((_COPIES[name] for name in names if name in _COPIES), _USUAL_COPIES)
    return copies + sum(bool(group.get(setting)) for setting in _ONE_MORE)


def _updates_all_at_once(group: Mapping[str, Any], parameter: Any) -> bool:
    """torch does by default on CUDA."""
    chosen = group.get("foreach", False)
    return bool(TensorReader().field(parameter, "is_cuda") if chosen is None else chosen)


def _add_temporaries(sizes: OptimizerSizes, device: str, size: int, *, is_at_once: bool) -> None:
    """Adam takes the root of its second moment, and one at a time also divides that into a new tensor."""
    if is_at_once:
        sizes.temporaries[device] += size
    else:
        sizes.temporaries[device] = max(sizes.temporaries[device], 2 * size)
