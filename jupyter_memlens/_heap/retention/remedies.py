"""What may be done to a value that keeps an object's memory, without losing anything that is of use by itself."""

from __future__ import annotations

import enum
import functools
import types
from typing import Any

from jupyter_memlens._heap.retention.regions import Regions
from jupyter_memlens._heap.retention.trails import Target
from jupyter_memlens._platform.runtime.arrays import are_same_array
from jupyter_memlens._platform.runtime.objects import class_module, instance_variables, is_a, loaded_class
from jupyter_memlens._platform.runtime.training import is_module, is_optimizer, is_parameter

_CALLABLES = {id(cls) for cls in (types.FunctionType, types.MethodType, types.GeneratorType, functools.partial)}
_PLUMBING = _CALLABLES | {id(cls) for cls in (types.CellType, types.FrameType, tuple)}


class Remedy(enum.Enum):
    """The last three keep the value, and have the call that is appended to its expression."""

    DROP = "drop"
    LEAVE = "leave"
    DETACH = ".detach()"
    CLONE = ".detach().clone()"
    COPY = ".copy()"


class Remedies:
    """Only what has no use without the object is dropped. Whatever is not known to be so is left."""

    def __init__(self, regions: Regions, target: Target) -> None:
        self._regions = regions
        self._target = target
        self._tensors = regions.kinds.tensors
        self._array: Any = loaded_class("numpy", "ndarray")

    def for_value(self, value: Any, *, is_entry: bool) -> Remedy:
        """`is_entry` tells an item of a container from a variable, which the user has named for a purpose."""
        wanted = self._target.value
        if value is wanted or are_same_array(value, wanted):
            return Remedy.DROP
        if self._data_bytes(value) is not None:
            return self._for_data(value, is_entry=is_entry)
        if self._only_trains_it(value) or self._only_captures_it(value) or self._is_its_artist(value):
            return Remedy.DROP
        return Remedy.LEAVE

    def _data_bytes(self, value: Any) -> int | None:
        """None for anything but a tensor or an array of numbers."""
        if is_a(value, self._tensors.cls):
            return self._tensors.own_bytes(value)
        if is_a(value, self._array) and not self._array.dtype.__get__(value).hasobject:
            return int(self._array.nbytes.__get__(value))
        return None

    def _for_data(self, value: Any, *, is_entry: bool) -> Remedy:
        target = self._target
        is_tensor = is_a(value, self._tensors.cls)
        is_part = target.owns(self._regions.region_of(value))
        shares_memory = not is_part and self._shares_its_memory(value)
        has_graph = target.leads_to_own(self._regions.histories.get(id(value)))
        if has_graph and not shares_memory:
            return Remedy.DETACH
        if shares_memory and self._is_small_view(value):
            return Remedy.CLONE if is_tensor else Remedy.COPY
        if _is_model(target.value):  # as in its `state_dict()`, or a list of its parameters
            return Remedy.DROP if is_entry and (shares_memory or (is_part and is_parameter(value))) else Remedy.LEAVE
        is_same_data = shares_memory and self._data_bytes(value) == self._data_bytes(target.value)
        return Remedy.DROP if is_same_data and not is_parameter(value) else Remedy.LEAVE

    def _base_of(self, value: Any) -> Any:
        if is_a(value, self._tensors.cls):
            return self._tensors.field(value, "_base")
        return self._array.base.__get__(value)

    def _shares_its_memory(self, value: Any) -> bool:
        regions = self._regions
        blocks = regions.blocks_of(regions.kinds.of(value).inside(value))
        places = [regions.region_of(self._base_of(value)), *(block.region for block in blocks)]
        return any(map(self._target.owns, places))

    def _is_small_view(self, value: Any) -> bool:
        """Whether a copy would free most of what it pins."""
        if is_a(value, self._tensors.cls):
            return self._tensors.pins_storage(value) and not is_parameter(value)
        whole = self._data_bytes(self._base_of(value)) or 0
        return 2 * (self._data_bytes(value) or 0) < whole

    def _only_trains_it(self, value: object) -> bool:
        """Whether it is an optimizer of this model alone, or the scheduler of one."""
        if is_a(value, loaded_class("torch.optim.lr_scheduler", "LRScheduler")):
            value = instance_variables(value).get("optimizer")
        if not (is_optimizer(value) and _is_model(self._target.value)):
            return False
        groups = instance_variables(value).get("param_groups", ())
        parameters = [parameter for group in groups for parameter in group["params"]]
        return all(self._target.owns(self._regions.region_of(parameter)) for parameter in parameters)

    def _only_captures_it(self, value: object) -> bool:
        """Whether it is a function or a generator that has nothing but the object and constants."""
        if id(type(value)) not in _CALLABLES:
            return False
        pending = [value]
        seen = {id(value): value, id(self._target.value): self._target.value}
        while pending:
            parent = pending.pop()
            for child in self._regions.children(parent):
                if id(child) in seen or self._is_constant(child):
                    continue
                is_table_of_arguments = type(child) is dict and type(parent) in (types.FunctionType, functools.partial)
                if not (id(type(child)) in _PLUMBING or is_table_of_arguments):
                    return False
                seen[id(child)] = child
                pending.append(child)
        return True

    def _is_constant(self, value: object) -> bool:
        return self._regions.leads_everywhere(value) or self._regions.kinds.of(value).references is None

    def _is_its_artist(self, value: object) -> bool:
        """Whether it is drawn in this figure, as its axes are."""
        is_figure = is_a(self._target.value, loaded_class("matplotlib.figure", "Figure"))
        is_part = self._target.owns(self._regions.region_of(value))
        return is_figure and is_part and class_module(type(value)).startswith("matplotlib.")


def _is_model(value: Any) -> bool:
    """A module, or a list of the weights of one."""
    return is_module(value) or (type(value) is list and bool(value) and all(map(is_parameter, value)))
