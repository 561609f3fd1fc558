"""The bytes of a group of objects of one class, each buffer counted once."""

from __future__ import annotations

import collections
from typing import Any

from jupyter_memlens._heap.layouts import LRU_CACHE, Layout
from jupyter_memlens._heap.tree import Node
from jupyter_memlens._platform.probes.heap import untouched_bytes
from jupyter_memlens._platform.runtime.objects import instance_variables, is_a
from jupyter_memlens._platform.runtime.tensors import TensorReader
from jupyter_memlens._recording.readings import HOST
from jupyter_memlens._units import KB, MB

_TENSOR_BYTES = 400  # its C++ parts, whatever its data
_ATTRIBUTES_BYTES = 56  # an instance's table of values, where it is not looked at
_MAY_BE_SHARED = 64 * KB
_MAY_BE_UNTOUCHED = 4 * MB


class Scales:
    def __init__(self) -> None:
        self.buffers: set[int] = set()  # addresses
        self._bases: set[int] = set()
        self._reader = TensorReader()

    def weigh(self, node: Node, group: list[Any], layout: Layout, named: bool) -> None:
        if layout.shape == "tensor":
            for tensor in group:
                self._weigh_tensor(node, tensor)
            return
        node.own.size += sum(map(layout.size_of, group)) + layout.overhead * len(group)
        if layout.has_dict and named:
            node.own.size += sum(dict.__sizeof__(instance_variables(instance)) for instance in group)
        elif layout.has_dict:
            node.own.size += _ATTRIBUTES_BYTES * len(group)
        if layout.shape == "array":
            for array in group:
                self._weigh_array(node, array, layout.base)
        elif layout.shape == "outline":
            node.own.size += sum(array.size for array in group if self._is_new(node, array.address, array.size, HOST))
        elif layout.unsized:
            node.own.unsized += len(group)
        elif layout.base is collections.deque or layout.base is LRU_CACHE:
            limits = [_max_items(container, layout) for container in group]
            node.max_items = None if None in limits else sum(filter(None, limits))

    def _weigh_tensor(self, node: Node, tensor: Any) -> None:
        size, has_history = _TENSOR_BYTES, self._reader.has_history(tensor)
        for address, stored, device in self._reader.storages(tensor):
            if self._is_new(node, address, stored, device):
                size += stored
                node.own.place(device, stored, is_graph=has_history)
                if stored > self._reader.own_bytes(tensor):
                    node.own.slack += self._reader.slack(tensor)
        if has_history:
            node.own.graph_size += size
        else:
            node.own.size += size

    def _weigh_array(self, node: Node, array: Any, cls: Any) -> None:
        size, base = cls.nbytes.__get__(array), cls.base.__get__(array)
        if base is None:
            address = cls.__array_interface__.__get__(array)["data"][0] if size >= _MAY_BE_SHARED else None
            if address is None or self._is_new(node, address, size, HOST):
                node.own.size += size
        elif is_a(base, cls) and id(base) not in self._bases and (whole := cls.nbytes.__get__(base)) > 2 * size:
            self._bases.add(id(base))
            node.own.slack += whole - size

    def _is_new(self, node: Node, address: int, size: int, device: str) -> bool:
        if address in self.buffers:
            return False
        self.buffers.add(address)
        if device == HOST and size >= _MAY_BE_UNTOUCHED:
            node.own.untouched += untouched_bytes(address, size)
        return True


def _max_items(container: Any, layout: Layout) -> int | None:
    limit = (
        layout.base.cache_info(container).maxsize if layout.base is LRU_CACHE else layout.base.maxlen.__get__(container)
    )
    return limit if type(limit) is int else None
