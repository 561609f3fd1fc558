"""Tensors as plain data, and the largest of those that are alive at a peak."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from jupyter_memlens._platform.runtime.tensors import Storage, TensorReader
from jupyter_memlens._report.model import PeakTensors
from jupyter_memlens._step.capture.models import Models, Name

_MOST_GROUPS = 8


class SizedTensor(NamedTuple):
    size: int
    device: str
    shape: tuple[int, ...]
    dtype: str
    module: Name | None = None  # that made it
    role: str = ""


SizedTensors = dict[int, SizedTensor]  # by the address of each storage


def sized(tensor: Any, storage: Storage, reader: TensorReader, module: Name | None = None) -> SizedTensor:
    shape = tuple(reader.shape(tensor) or ())
    return SizedTensor(storage.size, storage.device, shape, str(reader.field(tensor, "dtype")), module)


def sizes_of(tensors: Iterable[Any]) -> SizedTensors:
    reader = TensorReader()
    return {
        storage.address: sized(tensor, storage, reader) for tensor in tensors for storage in reader.storages(tensor)
    }


def total_on(device: str, tensors: Iterable[SizedTensor]) -> int:
    return sum(tensor.size for tensor in tensors if tensor.device == device)


def largest_groups(tensors: Iterable[SizedTensor], device: str, models: Models) -> list[PeakTensors]:
    """A tensor and its flattened view are of one group, which shows the shape with more axes."""
    groups: defaultdict[tuple[object, ...], list[SizedTensor]] = defaultdict(list)
    for tensor in tensors:
        if tensor.device == device and tensor.size:
            groups[math.prod(tensor.shape), tensor.shape[-1:], tensor.dtype, tensor.role].append(tensor)
    described = [_described(group, models) for group in groups.values()]
    return sorted(described, key=lambda group: -group.kept_bytes)[:_MOST_GROUPS]


def _described(group: list[SizedTensor], models: Models) -> PeakTensors:
    first = group[0]
    return PeakTensors(
        shape=list(max(group, key=lambda tensor: len(tensor.shape)).shape),
        dtype=first.dtype.removeprefix("torch."),
        count=len(group),
        kept_bytes=sum(tensor.size for tensor in group),
        module=models.path_of(first.module) if first.module else None,
        role=first.role,
    )
