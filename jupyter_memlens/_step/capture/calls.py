"""A log of the module calls in one step. Autograd numbers its nodes in order, which tells whose each node is."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from jupyter_memlens._platform.runtime.objects import instance_variables, is_a, loaded_class
from jupyter_memlens._platform.runtime.tensors import TensorReader
from jupyter_memlens._platform.runtime.training import next_sequence_number
from jupyter_memlens._step.capture.models import Name, Storages

_STILL_RUNNING = 2**63


@dataclass
class Call:
    name: Name | None  # of the innermost module that a model has
    input_bytes: int
    began: int  # a sequence number
    ended: int = _STILL_RUNNING
    data: Storages = field(default_factory=dict)  # of an outermost call: its inputs that have no history
    batch_size: int | None = None  # of an outermost call
    length: int | None = None  # of its sequences, if it has any


class CallLog:
    def __init__(self) -> None:
        self.began = next_sequence_number()
        self.calls: list[Call] = []
        self._running: list[Call] = []
        self._numbers: list[int] = []
        self._names: list[Name | None] = []  # from each of those numbers on
        self._leading: list[int] = []  # the first two dimensions of the outermost call's input

    @property
    def depth(self) -> int:
        return len(self._running)

    @property
    def running_name(self) -> Name | None:
        return self._running[-1].name if self._running else None

    @property
    def is_without_graph(self) -> bool:
        return next_sequence_number() == self.began

    def enter(self, module: Any, name: Name | None, inputs: list[Any], reader: TensorReader) -> None:
        outer = self.running_name
        call = Call(
            name or outer, sum({id(each): reader.own_bytes(each) for each in inputs}.values()), next_sequence_number()
        )
        if name and not outer:
            self._note_data(call, inputs, reader)
        self._running.append(call)
        self.calls.append(call)
        if inputs:
            self._note_axes(module, reader.shape(inputs[0]) or [])
        self._note_name()

    def leave(self) -> None:
        self._running.pop().ended = next_sequence_number()
        self._note_name()

    def _note_name(self) -> None:
        self._numbers.append(next_sequence_number())
        self._names.append(self.running_name)

    def _note_data(self, call: Call, inputs: list[Any], reader: TensorReader) -> None:
        """A batch may be a slice of the whole data set, of which only its own bytes are the step's."""
        for tensor in inputs:
            for storage in () if reader.has_history(tensor) else reader.storages(tensor):
                call.data[storage.address] = storage._replace(size=storage.size - reader.slack(tensor))
        shapes = [shape for tensor in inputs if (shape := reader.shape(tensor))]
        # Positions come beside the batch, with one axis or with a first one of 1.
        shapes = [shape for shape in shapes if len(shape) > 1 and shape[0] > 1] or shapes[:1]
        if shapes:
            [(call.batch_size, _)] = Counter(shape[0] for shape in shapes).most_common(1)
            self._leading = shapes[0][:2]

    def _note_axes(self, module: Any, shape: list[int]) -> None:
        """An embedding shows that the input is tokens. Recurrent and attention layers say which axis is the batch."""
        batch_first = instance_variables(module).get("batch_first")
        is_tokens = len(shape) == 2 and is_a(module, loaded_class("torch.nn", "Embedding"))
        is_sequences = len(shape) == 3 and type(batch_first) is bool and shape[1] in self._leading
        if not (is_tokens or is_sequences):
            return
        outermost = next((call for call in self._running if call.name), None)
        if outermost and batch_first is False:
            outermost.length, outermost.batch_size = shape[:2]
        elif outermost and shape[0] == outermost.batch_size:
            outermost.length = max(shape[1], outermost.length or 0)

    @classmethod
    def of_calls(cls, outermost: Call, inner: list[Call]) -> CallLog:
        """A log of calls that were not watched. The inner ones follow one another."""
        log = cls()
        log.calls = [outermost, *inner]
        log._numbers, log._names = [outermost.began], [outermost.name]
        for call in inner:
            log._numbers += [call.began, call.ended]
            log._names += [call.name, outermost.name]
        log._numbers.append(outermost.ended)
        log._names.append(None)
        return log

    def name_at(self, number: int) -> Name | None:
        at = bisect_right(self._numbers, number) - 1
        return self._names[at] if at >= 0 else None

    def unrecorded(self) -> Counter[int]:
        """The inputs of the calls that made no node, by the number of the node before them."""
        sizes: Counter[int] = Counter()
        for call in self.calls:
            sizes[call.began - 1] += call.input_bytes * (call.ended == call.began)
        return sizes

    def since(self, number: int) -> list[Call]:
        """The calls that had not ended when the node of that number was made."""
        return [call for call in self.calls if call.ended > number]
