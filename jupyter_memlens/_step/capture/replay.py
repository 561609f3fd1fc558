"""Replaying a backward pass on the sizes in its graph, to learn what it holds when, and which part is the batch's."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain

from jupyter_memlens._recording.readings import HOST
from jupyter_memlens._recording.steps import StepMoment
from jupyter_memlens._report.model import Phase
from jupyter_memlens._step.capture.activations import SavedActivation, weight_operations
from jupyter_memlens._step.capture.models import Name, Storages
from jupyter_memlens._step.capture.operations import Operation, Output
from jupyter_memlens._step.capture.roles import LOGITS, Roles, Shares
from jupyter_memlens._step.capture.tensor_sizes import SizedTensor


@dataclass(eq=False)
class _Gradient:
    size: int
    is_fixed: bool  # it does not depend on the batch
    output: Output = Output((), 0)  # noqa: RUF009
    operation: int = 0  # a key
    shares: Shares = Shares()  # noqa: RUF009
    users: int = 0


def devices_of(operations: list[Operation]) -> dict[int, str]:
    """By key. A node does not tell its device, so it is that of the node's tensors, or else of its inputs."""
    devices: dict[int, str] = {}
    for operation in reversed(operations):
        largest = max((*operation.saved, *operation.leaves), key=lambda held: held.storage.size, default=None)
        inherited = next((devices[key] for key, _ in operation.inputs if key in devices), HOST)
        devices[operation.key] = largest.storage.device if largest and largest.shape else inherited
    return devices


class BackwardReplay:
    """On one device. `gradients` has the size of each parameter's gradient, and `lasting` what outlives the pass."""

    def __init__(
        self,
        device: str,
        operations: list[Operation],
        activations: Mapping[int, SavedActivation],
        gradients: Storages,
        lasting: Collection[int],
        roles: Roles,
    ) -> None:
        self._device = device
        self._operations = operations
        self._gradients = gradients
        self._roles = roles
        self._by_key = {operation.key: operation for operation in operations}
        self._devices = devices_of(operations)
        self._of_weights = weight_operations(operations, gradients)
        self._freed_by: defaultdict[int, list[tuple[SavedActivation, Shares]]] = defaultdict(list)
        self._fixed = self._saved = self._passing = 0
        self._shares = Shares()
        self._alive: dict[_Gradient, None] = {}  # in the order in which they were made
        for address, activation in activations.items():
            if activation.device == device and address not in lasting:
                shares = roles.of_saved(address, activation.size, activation.shape, activation.operation)
                self._freed_by[activation.operation].append((activation, shares))
                self._count(activation, shares, +1)
        self._recomputed: Counter[int | None] = Counter()
        for operation in operations:
            self._recomputed[operation.checkpoint] += self._recomputed_for(operation)
        self._pending: dict[tuple[int, int], _Gradient] = {}
        self._finished: dict[int, int] = {}  # gradients, by the address of their parameter

    def moments(self, module_of: Callable[[Operation], str | None]) -> Iterator[StepMoment]:
        """First the end of the forward pass, then each operation at its fullest."""
        yield self._moment("forward", None, 0, 0)
        total = sum(each.size for each in self._gradients.values() if each.device == self._device)
        reached = {leaf.storage.address for operation in self._operations for leaf in operation.leaves}
        # A reentrant checkpoint hides its parameters, whose gradients are taken to arrive evenly.
        hidden = total - sum(map(self._gradient_size, reached))
        finished = 0
        for at, operation in enumerate(self._operations):
            self._saved += self._recomputed.pop(operation.checkpoint, 0)
            incoming = self._incoming(operation)
            spent, arrived = self._pass_on(operation, incoming)
            gradients = finished + hidden * (at + 1) // len(self._operations)
            passing = self._passing + self._workspace(operation)
            yield self._moment("backward", module_of(operation), gradients, passing)
            finished += arrived
            for gradient in (*incoming, *spent):
                self._use(gradient, -1)
            for activation, shares in self._freed_by.pop(operation.key, ()):
                self._count(activation, shares, -1)
            self._saved -= self._recomputed_for(operation)

    def _moment(self, phase: Phase, module: str | None, gradients: int, passing: int) -> StepMoment:
        logits, squared, narrowed = self._shares
        moment = StepMoment(phase, module, gradients, self._fixed, self._saved, passing)
        return moment._replace(logits=logits, squared=squared, narrowed=narrowed)

    def tensors(self, name_of: Callable[[Operation], Name | None]) -> Iterator[SizedTensor]:
        """The activations and passing gradients that are alive at the moment which was given last."""
        for activation, shares in chain.from_iterable(self._freed_by.values()):
            role = LOGITS if shares.logits else "saved for backward"
            yield SizedTensor(
                activation.size, self._device, activation.shape, activation.dtype, activation.module, role
            )
        for gradient in self._alive:
            if gradient.output.shape:
                role = LOGITS if gradient.shares.logits else "gradients on their way back"
                module = name_of(self._by_key[gradient.operation])
                yield SizedTensor(
                    gradient.size, self._device, gradient.output.shape, gradient.output.dtype, module, role
                )

    def _incoming(self, operation: Operation) -> list[_Gradient]:
        places = [(operation.key, index) for index in range(len(operation.outputs))]
        arrived = [self._pending.pop(place) for place in places if place in self._pending]
        return arrived or [self._use(self._gradient_for(*place), +1) for place in places]

    def _pass_on(self, operation: Operation, incoming: list[_Gradient]) -> tuple[list[_Gradient], int]:
        """Returns the gradients that are added to others and dropped, and the bytes that parameters gain."""
        spent = []
        arrived = 0
        for place in operation.inputs:
            if place[0] in self._by_key:
                gradient = self._outgoing(operation, incoming, self._gradient_for(*place))
                if place in self._pending:
                    spent.append(gradient)
                self._pending.setdefault(place, gradient)
        for leaf in operation.leaves:
            address = leaf.storage.address
            size = min(leaf.own_bytes, self._gradient_size(address))
            spent.append(self._outgoing(operation, incoming, _Gradient(size, is_fixed=True)))
            gained = min(size, self._gradient_size(address) - self._finished.get(address, 0))
            self._finished[address] = self._finished.get(address, 0) + gained
            arrived += gained
        return spent, arrived

    def _outgoing(self, operation: Operation, incoming: list[_Gradient], new: _Gradient) -> _Gradient:
        """A view or a sum saves nothing, and hands on the very gradient that it got."""
        is_plain = not (operation.saved or operation.checkpoint or operation.was_freed)
        same = (each for each in incoming if (each.size, each.is_fixed) == (new.size, new.is_fixed))
        return self._use(next(same, new) if is_plain else new, +1)

    def _gradient_for(self, key: int, index: int) -> _Gradient:
        output = self._by_key[key].outputs[index]
        size = output.size if self._devices[key] == self._device else 0
        if key in self._of_weights:
            return _Gradient(size, is_fixed=True)
        return _Gradient(size, False, output, key, self._roles.of_gradient(size, output.shape, key))

    def _gradient_size(self, address: int) -> int:
        gradient = self._gradients.get(address)
        return gradient.size if gradient and gradient.device == self._device else 0

    def _output_size(self, operation: Operation) -> int:
        return sum(output.size for output in operation.outputs) if self._devices[operation.key] == self._device else 0

    def _recomputed_for(self, operation: Operation) -> int:
        """What it saves is not there to be seen. Most operations save about as much as they put out."""
        if operation.checkpoint is None:
            return 0
        return self._input_size(operation) if operation.is_product else self._output_size(operation)

    def _input_size(self, operation: Operation) -> int:
        inputs = (self._gradient_for(*place) for place in operation.inputs if place[0] in self._by_key)
        return sum(each.size for each in inputs if not each.is_fixed)

    def _workspace(self, operation: Operation) -> int:
        """A convolution copies its gradient and its input into the layout that its kernel wants."""
        if operation.name.startswith("Convolution"):
            return self._output_size(operation) + self._input_size(operation)
        return operation.hidden if self._devices[operation.key] == self._device else 0

    def _use(self, gradient: _Gradient, users: int) -> _Gradient:
        was_alive = gradient.users > 0
        gradient.users += users
        sign = (gradient.users > 0) - was_alive
        if gradient.is_fixed:
            self._fixed += sign * gradient.size
        elif sign:
            self._passing += sign * gradient.size
            self._add_shares(gradient.shares, sign)
            if sign > 0:
                self._alive[gradient] = None
            else:
                del self._alive[gradient]
        return gradient

    def _add_shares(self, shares: Shares, sign: int) -> None:
        if any(shares):
            self._shares = Shares(*(total + sign * share for total, share in zip(self._shares, shares, strict=True)))

    def _count(self, activation: SavedActivation, shares: Shares, sign: int) -> None:
        if activation.is_weight_copy:
            self._fixed += sign * activation.size
        else:
            self._saved += sign * activation.size
            self._add_shares(shares, sign)
