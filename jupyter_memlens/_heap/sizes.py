"""Charging objects to the path that leads to them, each buffer once."""

from __future__ import annotations

import collections
from functools import cached_property
from typing import Any

from jupyter_memlens._heap.layouts import LRU_CACHE, Layout
from jupyter_memlens._heap.reader import MAY_BE_UNTOUCHED, Kind, ObjectReader
from jupyter_memlens._heap.tree import Node
from jupyter_memlens._libraries.library import Buffer
from jupyter_memlens._platform.probes.file_ranges import FileRanges
from jupyter_memlens._platform.probes.heap import untouched_bytes
from jupyter_memlens._platform.runtime.objects import instance_variables, is_a
from jupyter_memlens._recording.readings import HOST
from jupyter_memlens._units import KB

_SMALLEST_SHARED_ARRAY = 64 * KB


class ObjectSizer:
    def __init__(self, reader: ObjectReader) -> None:
        reader.smallest_array = _SMALLEST_SHARED_ARRAY
        self.buffers: set[int] = set()  # the addresses of those that have been charged
        self._bases: set[int] = set()
        self._tensors = reader.tensors

    @cached_property
    def _files(self) -> FileRanges:
        return FileRanges()

    def add(self, node: Node, group: list[Any], kind: Kind, *, with_dicts: bool) -> None:
        """Charges objects of one class. Their dicts are looked at only where that is asked for, since it makes them."""
        layout = kind.layout
        if layout.shape == "tensor":
            for tensor in group:
                self._add_tensor(node, tensor, kind)
            return
        node.own.size += kind.size_of_all(group)
        if layout.has_dict and with_dicts:
            node.own.size += sum(dict.__sizeof__(instance_variables(instance)) for instance in group)
        if kind.insides:
            for insides in map(kind.insides, group):
                node.own.size += insides.size + sum(self._claim(node, buffer) for buffer in insides.buffers)
        elif layout.unsized:
            node.own.unsized += len(group)
        if layout.shape == "array":
            node.own.slack += sum(self._slack_of(array, layout.base) for array in group)
        if layout.base is collections.deque or layout.base is LRU_CACHE:
            limits = [_max_items(container, layout) for container in group]
            node.max_items = None if None in limits else sum(filter(None, limits))

    def _add_tensor(self, node: Node, tensor: Any, kind: Kind) -> None:
        insides = kind.inside(tensor)
        size = kind.size(tensor) + insides.size
        for buffer in insides.buffers:
            claimed = self._claim(node, buffer)
            size += claimed
            if claimed:
                node.own.place(buffer.device, claimed, is_graph=insides.has_history)
            if claimed > self._tensors.own_bytes(tensor):
                node.own.slack += self._tensors.slack(tensor)
        if insides.has_history:
            node.own.graph_size += size
        else:
            node.own.size += size

    def _claim(self, node: Node, buffer: Buffer) -> int:
        """The bytes to charge for a buffer: none if it was met before, or lies in a mapped file."""
        if buffer.address in self.buffers:
            return 0
        self.buffers.add(buffer.address)
        if not buffer.in_malloc and buffer.address in self._files:
            return 0
        if buffer.device == HOST and buffer.is_contiguous and buffer.size >= MAY_BE_UNTOUCHED:
            node.own.untouched += untouched_bytes(buffer.address, buffer.size)
        return buffer.size

    def _slack_of(self, array: Any, cls: Any) -> int:
        """What a small view pins of its base beyond itself."""
        base = cls.base.__get__(array)
        if not is_a(base, cls) or id(base) in self._bases:
            return 0
        size = cls.nbytes.__get__(array)
        whole = cls.nbytes.__get__(base)
        if whole <= 2 * size:
            return 0
        self._bases.add(id(base))
        return int(whole - size)


def _max_items(container: Any, layout: Layout) -> int | None:
    if layout.base is LRU_CACHE:
        limit = layout.base.cache_info(container).maxsize
    else:
        limit = layout.base.maxlen.__get__(container)
    return limit if type(limit) is int else None
