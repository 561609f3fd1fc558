"""From a pass that built a graph to the parts of a step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator
from itertools import accumulate
from operator import attrgetter

from jupyter_memlens._platform.runtime.tensors import Storage
from jupyter_memlens._recording.readings import HOST
from jupyter_memlens._recording.steps import StepMoment, StepParts
from jupyter_memlens._report.model import PeakTensors
from jupyter_memlens._step.capture.activations import (
    SavedActivation,
    find_activations,
    parameters_of,
    weight_operations,
)
from jupyter_memlens._step.capture.gauge import PhaseRise
from jupyter_memlens._step.capture.inference import OUTPUTS
from jupyter_memlens._step.capture.models import Models, Storages, Weights, by_device
from jupyter_memlens._step.capture.operations import Operation
from jupyter_memlens._step.capture.optimizers import OptimizerSizes
from jupyter_memlens._step.capture.passes import Pass
from jupyter_memlens._step.capture.replay import BackwardReplay
from jupyter_memlens._step.capture.roles import LOGITS, Roles
from jupyter_memlens._step.capture.tensor_sizes import SizedTensor, largest_groups, total_on

_RECOMPUTED_PER_INPUT = 1.5  # its modules save about their inputs, and gradients come on top


class PassAnalysis:
    def __init__(self, seen: Pass, models: Models) -> None:
        self.seen = seen
        self._models = models
        self._answers: dict[str, tuple[object, StepParts]] = {}  # by device
        self._operations = operations = seen.graph.operations
        self._calls = seen.log.since(operations[-1].number) if operations else list(seen.log.calls)
        self._data = {address: each for call in self._calls for address, each in call.data.items()}
        outputs = {address: Storage(address, tensor.size, tensor.device) for address, tensor in seen.outputs.items()}
        self._lasting = self._data | outputs
        in_graph = parameters_of(operations, has_models=bool(models)) | seen.weights.parameters
        # A sharded weight is gathered into another parameter, for as long as its layer runs.
        self.parameters = seen.weights.parameters if seen.weights.are_wrapped else in_graph
        weights = Weights(in_graph, seen.weights.buffers, shapes=seen.weights.shapes)
        self._activations = find_activations(operations, weights, seen.log, self._data)
        self.gradients = self._find_gradients()
        unrecorded = seen.log.unrecorded()
        for checkpoint in filter(attrgetter("is_reentrant_checkpoint"), operations):
            checkpoint.hidden = round(_RECOMPUTED_PER_INPUT * unrecorded[checkpoint.number])

    @property
    def kind(self) -> Hashable:
        """Passes of one kind train the same parameters in the same way."""
        return self.seen.has_backward, self.seen.accumulates, frozenset(self.gradients)

    @property
    def size(self) -> int:
        """Of its known tensors, to tell the larger of two passes by."""
        return sum(activation.size for activation in self._activations.values())

    def overlaps(self, other: PassAnalysis) -> bool:
        """Whether its graph has a part in another's."""
        ours, theirs = self._operations, other._operations
        return bool(ours and theirs) and ours[0].number >= theirs[-1].number and theirs[0].number >= ours[-1].number

    def _find_gradients(self) -> Storages:
        if not self.seen.has_backward:
            return {}
        leaves = {leaf.storage.address for operation in self._operations for leaf in operation.leaves}
        due = {address: each for address, each in self.parameters.items() if address in leaves}
        return due | self.seen.weights.gradients

    def devices(self) -> set[str]:
        return {*by_device(self.parameters.values()), *(each.device for each in self._activations.values())}

    def parts_on(self, device: str, parameters: int, optimizers: OptimizerSizes, state_then: int) -> StepParts:
        """`state_then` is what the optimizers held during this pass. Replaying it is slow, so the answer is kept."""
        question = parameters, optimizers, state_then, len(self._models)
        if device not in self._answers or self._answers[device][0] != question:
            self._answers[device] = question, self._find_parts(device, parameters, optimizers, state_then)
        return self._answers[device][1]

    def _find_parts(self, device: str, parameters: int, optimizers: OptimizerSizes, state_then: int) -> StepParts:
        activations = [each for each in self._activations.values() if each.device == device]
        roles = Roles(self._operations, weight_operations(self._operations, self.gradients), self._length(), device)
        moments = list(self._moments(device, roles))
        if self.seen.has_backward and optimizers.name:
            lasting = by_device(self._lasting.values())[device]
            gradients = by_device(self.gradients.values())[device]
            moments.append(StepMoment("optimizer", None, gradients, optimizers.temporaries[device], 0, lasting))
        return StepParts(
            device=device,
            moments=moments,
            basis=self.seen.basis if self.seen.graph.is_whole else "partial",
            work="training" if self.seen.has_backward else "inference",
            framework=self.seen.framework,
            parameters=parameters,
            gradients=by_device(self.gradients.values())[device],
            optimizer=optimizers.state[device],
            optimizer_name=optimizers.name,
            activations=sum(activation.size for activation in activations),
            weight_copies=sum(activation.size for activation in activations if activation.is_weight_copy),
            weights_to_narrow=roles.weights_to_narrow if self.seen.weights.gain_from_half_precision(device) else 0,
            tensors=self._tensors_at(max(moments, key=attrgetter("size")), device, roles),
            small_block=_small_block(activations),
            modules=self._by_module(activations),
            module_inputs=self._module_inputs(),
            module_types={self._models.path_of(call.name): call.name.type for call in self._calls if call.name},
            is_checkpointed=any(
                operation.checkpoint or operation.is_reentrant_checkpoint for operation in self._operations
            ),
            hides_peak=self._hides_peak(device),
            lacks_backward=bool(self._operations) and not self.seen.has_backward,
            batch_size=self._batch_size(),
            sequence_length=self._length(),
            other=max(0, self._level_without_step(device) - parameters - state_then),
        )

    def _hides_peak(self, device: str) -> bool:
        """A batch on a device is planned with little margin, and polling may miss the top of a recomputation."""
        is_exact = device in self.seen.rises.get("backward", PhaseRise()).exact_on
        return (
            device != HOST and not is_exact and any(operation.is_reentrant_checkpoint for operation in self._operations)
        )

    def _held_at_backward(self, device: str) -> int:
        saved = (each for address, each in self._activations.items() if address not in self._lasting)
        return sum(each.size for each in saved if each.device == device) + by_device(self._lasting.values())[device]

    def _level_without_step(self, device: str) -> int:
        """At the start it may still have the last step's outputs, and later on tensors of this one that went unseen."""
        levels = []
        if device in self.seen.at_start:
            levels.append(self.seen.at_start[device] - by_device(self._data.values())[device])
        if device in self.seen.at_backward:
            levels.append(self.seen.at_backward[device] - self._held_at_backward(device))
        return min(levels, default=0)

    def _moments(self, device: str, roles: Roles) -> Iterator[StepMoment]:
        seen = self.seen
        lasting = by_device(self._lasting.values())[device]
        if device != HOST and device in seen.at_backward:  # the host's level also has the libraries' warm-up
            lasting += seen.at_backward[device] - self._held_at_backward(device) - self._level_without_step(device)
        gradients = by_device(self.gradients.values())[device]
        lasting_logits = total_on(device, (tensor for tensor in seen.outputs.values() if roles.is_logits(tensor.shape)))
        replayed = (
            moment._replace(passing=moment.passing + lasting, logits=moment.logits + lasting_logits)
            for moment in self._replay(device, roles).moments(self._module_of)
        )
        forward = next(replayed)._replace(gradients=gradients * seen.keeps_gradients)
        dropped = self._dropped_outputs()
        returning = forward._replace(
            passing=forward.passing + total_on(device, dropped),
            logits=forward.logits + total_on(device, (tensor for tensor in dropped if roles.is_logits(tensor.shape))),
        )
        inputs = by_device(self._data.values())[device]
        yield from seen.as_measured(device, [returning], forward.gradients + inputs)
        if seen.has_backward and self._operations:
            backward = _fullest_by_module(replayed)
            if seen.accumulates:
                backward = [each._replace(gradients=gradients) for each in backward]
            at_start = forward.size - forward.gradients + gradients * seen.accumulates
            yield from seen.as_measured(device, backward, at_start)

    def _replay(self, device: str, roles: Roles) -> BackwardReplay:
        return BackwardReplay(device, self._operations, self._activations, self.gradients, self._lasting, roles)

    def _dropped_outputs(self) -> list[SizedTensor]:
        """What the model returned beside its loss, and nobody kept until backward."""
        counted = self._lasting.keys() | self._activations.keys() | self.parameters.keys()
        return [tensor for address, tensor in self.seen.returned.items() if address not in counted]

    def _tensors_at(self, peak: StepMoment, device: str, roles: Roles) -> list[PeakTensors]:
        outputs = list(self.seen.outputs.values())
        if peak.phase == "forward":
            outputs += self._dropped_outputs()
        tensors = [tensor._replace(role=LOGITS if roles.is_logits(tensor.shape) else OUTPUTS) for tensor in outputs]
        replay = self._replay(device, roles)
        lasting = by_device(self._lasting.values())[device]
        for moment in replay.moments(self._module_of):
            is_as_full = moment.for_batch + lasting + peak.unseen == peak.for_batch
            if moment.phase == peak.phase and (moment.phase == "forward" or is_as_full):
                tensors += replay.tensors(lambda operation: self.seen.log.name_at(operation.number))
                break
        return largest_groups(map(self._with_axes_of_input, tensors), device, self._models)

    def _with_axes_of_input(self, tensor: SizedTensor) -> SizedTensor:
        """A layer folds the batch and the positions into one axis, which the reader would not recognise."""
        batch_size, length = self._given_batch_size(), self._length()
        if batch_size and length and len(tensor.shape) == 2 and tensor.shape[0] == batch_size * length:
            return tensor._replace(shape=(batch_size, length, tensor.shape[1]))
        return tensor

    def _length(self) -> int | None:
        return max((call.length for call in self._calls if call.length), default=None)

    def _given_batch_size(self) -> int | None:
        return next((call.batch_size for call in self._calls if call.batch_size), None)

    def _module_of(self, operation: Operation) -> str | None:
        name = self.seen.log.name_at(operation.number)
        return None if name is None else self._models.path_of(name)

    def _by_module(self, activations: list[SavedActivation]) -> dict[str, int]:
        sizes: Counter[str] = Counter()
        for each in activations:
            if each.module is not None:
                sizes[self._models.path_of(each.module)] += each.size
        return dict(sizes.most_common())

    def _module_inputs(self) -> dict[str, int]:
        sizes: Counter[str] = Counter()
        for call in self._calls:
            if call.name is not None:
                sizes[self._models.path_of(call.name)] += call.input_bytes
        return dict(sizes)

    def _batch_size(self) -> int | None:
        """The leading size of the model's input, or else of a variable, provided that the graph bears it out."""
        given = self._given_batch_size()
        shapes = [held.shape for operation in self._operations for held in operation.saved if not held.is_parameter]
        shapes += [output.shape for operation in self._operations if operation.saved for output in operation.outputs]
        if given:
            return given if _is_borne_out(given, shapes) else None
        votes = Counter(shape[0] for shape in shapes if len(shape) > 1 and shape[0] in self.seen.leading_sizes)
        return next((size for size, _ in votes.most_common(1)), None)


def _small_block(activations: list[SavedActivation]) -> int:
    sizes = sorted(activation.size for activation in activations if not activation.is_weight_copy)
    quarter = sum(sizes) / 4
    return next((size for size, so_far in zip(sizes, accumulate(sizes), strict=True) if so_far >= quarter), 0)


def _is_borne_out(batch_size: int, shapes: Collection[tuple[int, ...]]) -> bool:
    """A model may fold other dimensions into its batch, or put time first."""
    leading = [shape[:2] for shape in shapes if shape]
    return 4 * sum(each[0] % batch_size == 0 or each[-1] == batch_size for each in leading) >= len(leading)


def _fullest_by_module(moments: Iterable[StepMoment]) -> list[StepMoment]:
    """Of each module, those that could be the peak: at this batch size or any other, or after a change."""
    fullest: dict[tuple[str | None, int], tuple[int, int, StepMoment]] = {}
    for at, moment in enumerate(moments):
        for kind, size in enumerate(
            (
                moment.size,
                moment.for_batch,
                moment.size - moment.for_batch,
                moment.size - moment.logits,
                moment.size - moment.narrowed,
            )
        ):
            known = fullest.get((moment.module, kind))
            if known is None or size > known[0]:
                fullest[moment.module, kind] = size, at, moment
    in_order = {at: moment for _, at, moment in fullest.values()}
    return [in_order[at] for at in sorted(in_order)]
