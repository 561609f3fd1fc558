"""What a graph's tensors are, where that decides how they answer to a change: logits, attention scores, precision."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from jupyter_memlens._step.capture.operations import Held, Operation

LOGITS = "the logits and their loss"
_FLOAT32 = "torch.float32"
_HALF_PRECISION = ("torch.float16", "torch.bfloat16")
# What autocast leaves in float32, by how the names of the nodes begin.
_ALWAYS_WIDE = ("NllLoss", "MseLoss", "BinaryCrossEntropy", "L1Loss", "SmoothL1Loss", "KlDiv", "SafeSoftmax", "Loss")
_WIDE_ON_A_GPU = ("Softmax", "LogSoftmax", "NativeLayerNorm", "NativeGroupNorm", "Pow", "Exp", "Log", "Sum", "Rsqrt")


class Shares(NamedTuple):
    """Of one tensor's bytes, as `StepMoment` has them."""

    logits: int = 0
    squared: int = 0
    narrowed: int = 0


class Roles:
    """`operations` are the newest first, and `of_weights` has the keys of those that only rearrange parameters."""

    def __init__(
        self, operations: list[Operation], of_weights: Collection[int], length: int | None, device: str
    ) -> None:
        self._of_weights = of_weights
        self._logits = _shape_of_logits(operations) if length else ()
        self._of_loss = _keys_since_last_product(operations)
        self._scores = {
            math.prod(held.shape)
            for operation in operations
            if "Softmax" in operation.name
            for held in operation.saved
            if held.shape[-2:] == (length, length)
        }
        self._length = length
        self._wide = _ALWAYS_WIDE + _WIDE_ON_A_GPU * (device != "cpu")
        # Where no fused kernel applies, torch computes attention in float32 whatever it is given.
        self._has_wide_attention = any(operation.name.startswith("SafeSoftmax") for operation in operations)
        self._narrow: set[int] = set()  # the keys of the operations whose result autocast would halve
        self._taken_off: Counter[int] = Counter()  # by address
        self.weights_to_narrow = 0
        if not any(held.dtype in _HALF_PRECISION for operation in operations for held in operation.saved):
            self._follow_autocast(operations, device)

    def is_logits(self, shape: tuple[int, ...], key: int | None = None) -> bool:
        """`key` is that of the operation which has it. A loss may drop a position of each sequence."""
        if not self._logits or shape[-1:] != self._logits[-1:] or (key is not None and key not in self._of_loss):
            return False
        return key not in self._of_weights and 2 * math.prod(shape) > math.prod(self._logits)

    def of_saved(self, address: int, size: int, shape: tuple[int, ...], key: int | None) -> Shares:
        return self._shares(size, shape, key, self._taken_off[address])

    def of_gradient(self, size: int, shape: tuple[int, ...], key: int) -> Shares:
        return self._shares(size, shape, key, size // 2 if key in self._narrow else 0)

    def _shares(self, size: int, shape: tuple[int, ...], key: int | None, narrowed: int) -> Shares:
        if self.is_logits(shape, key):
            return Shares(logits=size)  # the loss takes them back to float32, so half precision saves nothing
        is_scores = shape[-2:] == (self._length, self._length) and math.prod(shape) in self._scores
        return Shares(squared=size if is_scores else 0, narrowed=narrowed)

    def _follow_autocast(self, operations: list[Operation], device: str) -> None:
        """A product is given copies of whatever is in float32. Most other operations keep the dtype that they get."""
        needed_whole: set[int] = set()
        halved: dict[int, int] = {}
        copies: Counter[int] = Counter()
        for operation in reversed(operations):
            inputs = [key for key, _ in operation.inputs if key not in self._of_weights]
            is_given_half = bool(inputs) and all(key in self._narrow for key in inputs)
            is_cast = self._is_cast(operation)
            if is_cast or (is_given_half and self._keeps_dtype(operation)):
                self._narrow.add(operation.key)
            for held in _wide_on(device, operation.saved):
                address, size, _ = held.storage
                if held.is_parameter:
                    self.weights_to_narrow += size * is_cast
                elif is_cast and not is_given_half:
                    halved.setdefault(address, size)
                    copies[address] += 1
                elif operation.key in self._narrow:
                    halved.setdefault(address, size)
                    copies[address] = max(1, copies[address])
                else:
                    needed_whole.add(address)
        for address, size in halved.items():
            self._taken_off[address] = size * (address not in needed_whole) - copies[address] * size // 2

    def _is_cast(self, operation: Operation) -> bool:
        if operation.name.startswith("Bmm"):
            return not self._has_wide_attention
        return operation.is_product or "Attention" in operation.name

    def _keeps_dtype(self, operation: Operation) -> bool:
        """A float32 parameter widens the result, except in a norm."""
        if operation.name.startswith(self._wide) or operation.name.startswith("Bmm"):
            return False
        return not operation.leaves or "Norm" in operation.name


def _wide_on(device: str, saved: list[Held]) -> list[Held]:
    return [held for held in saved if held.dtype == _FLOAT32 and held.storage.device == device]


def _keys_since_last_product(operations: list[Operation]) -> set[int]:
    keys = set()
    for operation in operations:
        keys.add(operation.key)
        if operation.is_product:
            break
    return keys


def _shape_of_logits(operations: list[Operation]) -> tuple[int, ...]:
    """Empty where the loss is no cross entropy."""
    of_loss = _keys_since_last_product(operations)
    for operation in operations[: len(of_loss)]:
        if operation.name.startswith(("LogSoftmax", "Loss")) and operation.saved:
            return operation.saved[0].shape
    return ()
