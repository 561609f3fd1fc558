"""The variables around a step."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from types import FrameType
from typing import Any

from jupyter_memlens._platform.runtime.frames import frame_variables
from jupyter_memlens._platform.runtime.graph_links import node_of
from jupyter_memlens._platform.runtime.tensors import TensorReader
from jupyter_memlens._platform.runtime.training import tensors_among
from jupyter_memlens._source.ownership import Owner, is_users, owner_of


class Surroundings:
    """`frames` are outermost first. It holds the user's objects, so it is never kept."""

    def __init__(self, frames: Iterable[FrameType], namespace: Mapping[str, Any]) -> None:
        self.named = dict(namespace)
        self.callers: list[Any] = []  # the first argument of each frame, which is a method's `self`
        self._locals: list[Any] = []
        for frame in frames:
            filename = frame.f_code.co_filename
            if owner_of(filename) in (Owner.USER, Owner.LIBRARY):
                variables = frame_variables(frame)
                self.callers += map(variables.get, frame.f_code.co_varnames[: min(1, frame.f_code.co_argcount)])
                self._locals += variables.values()
                if is_users(filename):
                    self.named |= frame.f_globals | variables
        self.named = {name: value for name, value in self.named.items() if type(name) is str}

    def tensors(self) -> list[Any]:
        """A global list may be long, and full of old graphs, so that only its first few items are looked at."""
        return [*tensors_among(self._locals), *tensors_among(self.named.values(), depth=1)]

    def made_since(self, number: int) -> list[Any]:
        """The tensors with history whose node has at least that sequence number, the newest first."""
        nodes = ((tensor, node_of(tensor)) for tensor in self.tensors())
        numbered = [(node._sequence_nr(), tensor) for tensor, node in nodes if node is not None]
        return [tensor for made, tensor in sorted(numbered, key=lambda pair: -pair[0]) if made >= number]

    def leading_sizes(self) -> set[int]:
        reader = TensorReader()
        data = (tensor for tensor in self.tensors() if not reader.field(tensor, "requires_grad"))
        return {shape[0] for tensor in data if (shape := reader.shape(tensor))}
