"""From what was seen of one pass through a model to the parts of a step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from operator import attrgetter

from jupyter_memlens._recording.readings import HOST
from jupyter_memlens._recording.steps import Basis, StepMoment, StepParts
from jupyter_memlens._report.model import Phase
from jupyter_memlens._step.capture.activations import SavedActivation, find_activations, parameters_of
from jupyter_memlens._step.capture.calls import CallLog
from jupyter_memlens._step.capture.gauge import PhaseRise
from jupyter_memlens._step.capture.models import Models, Storages, Weights, by_device
from jupyter_memlens._step.capture.operations import Operation, StepGraph
from jupyter_memlens._step.capture.optimizers import OptimizerSizes
from jupyter_memlens._step.capture.replay import BackwardReplay

_HALF_PRECISION = ("torch.float16", "torch.bfloat16")
_RECOMPUTED_PER_INPUT = 1.5  # its modules save about their inputs, and gradients come on top


@dataclass
class Pass:
    """A forward pass, and the backward pass that follows it. Sizes are by device."""

    log: CallLog
    at_start: Counter[str] = field(default_factory=Counter)  # levels, less the gradients; empty where unseen
    at_backward: Counter[str] = field(default_factory=Counter)  # the same
    state_made: Counter[str] = field(default_factory=Counter)  # by the optimizers' updates that were seen before it
    graph: StepGraph = field(default_factory=StepGraph)
    weights: Weights = field(default_factory=Weights)  # after it
    outputs: Storages = field(default_factory=dict)  # with history, that variables have as backward begins
    leading_sizes: set[int] = field(default_factory=set)  # of the tensors without history that variables have
    rises: dict[Phase, PhaseRise] = field(default_factory=dict)
    has_backward: bool = False
    keeps_gradients: bool = False  # those of the step before, through its forward pass
    accumulates: bool = False  # through its backward pass too
    basis: Basis = "measured"


class PassAnalysis:
    def __init__(self, seen: Pass, models: Models) -> None:
        self.seen = seen
        self._models = models
        self._operations = operations = seen.graph.operations
        self._calls = seen.log.since(operations[-1].number) if operations else list(seen.log.calls)
        self._data = {address: each for call in self._calls for address, each in call.data.items()}
        self._lasting = self._data | seen.outputs
        self.parameters = parameters_of(operations, has_models=bool(models)) | seen.weights.parameters
        weights = Weights(self.parameters, seen.weights.buffers, shapes=seen.weights.shapes)
        self._activations = find_activations(operations, weights, seen.log, self._data)
        self.gradients = self._find_gradients()
        unrecorded = seen.log.unrecorded()
        for checkpoint in filter(attrgetter("is_reentrant_checkpoint"), operations):
            checkpoint.hidden = round(_RECOMPUTED_PER_INPUT * unrecorded[checkpoint.number])

    def _find_gradients(self) -> Storages:
        if not self.seen.has_backward:
            return {}
        leaves = {leaf.storage.address for operation in self._operations for leaf in operation.leaves}
        due = {address: each for address, each in self.parameters.items() if address in leaves}
        return due | self.seen.weights.gradients

    def devices(self) -> set[str]:
        return {*by_device(self.parameters.values()), *(each.device for each in self._activations.values())}

    def parts_on(self, device: str, parameters: int, optimizers: OptimizerSizes, state_then: int) -> StepParts:
        """`state_then` is what the optimizers held during this pass."""
        activations = [each for each in self._activations.values() if each.device == device]
        moments = list(self._moments(device))
        if self.seen.has_backward and optimizers.name:
            lasting = by_device(self._lasting.values())[device]
            gradients = by_device(self.gradients.values())[device]
            moments.append(StepMoment("optimizer", None, gradients, optimizers.temporaries[device], 0, lasting))
        return StepParts(
            device=device,
            moments=moments,
            basis=self.seen.basis if self.seen.graph.is_whole else "partial",
            parameters=parameters,
            gradients=by_device(self.gradients.values())[device],
            optimizer=optimizers.state[device],
            optimizer_name=optimizers.name,
            activations=sum(activation.size for activation in activations),
            weight_copies=sum(activation.size for activation in activations if activation.is_weight_copy),
            single_precision=self._single_precision(activations),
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

    def _moments(self, device: str) -> Iterator[StepMoment]:
        seen = self.seen
        lasting = by_device(self._lasting.values())[device]
        if device != HOST and device in seen.at_backward:  # the host's level also has the libraries' warm-up
            lasting += seen.at_backward[device] - self._held_at_backward(device) - self._level_without_step(device)
        gradients = by_device(self.gradients.values())[device]
        replay = BackwardReplay(device, self._operations, self._activations, self.gradients, self._lasting)
        replayed = (each._replace(passing=each.passing + lasting) for each in replay.moments(self._module_of))
        forward = next(replayed)._replace(gradients=gradients * seen.keeps_gradients)
        inputs = by_device(self._data.values())[device]
        yield from self._as_measured(device, [forward], forward.gradients + inputs)
        if seen.has_backward and self._operations:
            backward = _fullest_by_module(replayed)
            if seen.accumulates:
                backward = [each._replace(gradients=gradients) for each in backward]
            at_start = forward.size - forward.gradients + gradients * seen.accumulates
            yield from self._as_measured(device, backward, at_start)

    def _as_measured(self, device: str, moments: list[StepMoment], at_start: int) -> list[StepMoment]:
        """Where a phase was seen to rise further than its replay, the difference is temporaries."""
        fullest = max(moments, key=attrgetter("size"))
        rise = self.seen.rises.get(fullest.phase, PhaseRise())
        missing = at_start + rise.highest[device] - fullest.size
        if device == HOST:  # what it kept beyond its replay is the libraries' warm-up, or a compiler's work
            missing -= max(0, at_start + rise.kept_on_host - moments[-1].size)
        if missing <= 0:
            return moments
        # Temporaries are of the order of the tensors around them, so they are the batch's only as far as those are.
        of_batch = missing if not self._operations else min(missing, max(moment.for_batch for moment in moments))
        raised = fullest._replace(fixed=fullest.fixed + missing - of_batch, passing=fullest.passing + of_batch)
        return [raised if moment is fullest else moment for moment in moments]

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

    def _single_precision(self, activations: list[SavedActivation]) -> int:
        """A loss stays in float32."""
        if any(activation.dtype in _HALF_PRECISION for activation in activations):
            return 0
        inside = [activation for activation in activations if activation.module is not None] or activations
        return sum(each.size for each in inside if each.dtype == "torch.float32")

    def _batch_size(self) -> int | None:
        """The leading size of the model's input, or else of a variable, provided that the graph bears it out."""
        given = next((call.batch_size for call in self._calls if call.batch_size), None)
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
    """Of each module, those that could be the peak: at this batch size, at a far larger one and at a far smaller."""
    fullest: dict[tuple[str | None, int], tuple[int, int, StepMoment]] = {}
    for at, moment in enumerate(moments):
        for kind, size in enumerate((moment.size, moment.for_batch, moment.size - moment.for_batch)):
            known = fullest.get((moment.module, kind))
            if known is None or size > known[0]:
                fullest[moment.module, kind] = size, at, moment
    in_order = {at: moment for _, at, moment in fullest.values()}
    return [in_order[at] for at in sorted(in_order)]
