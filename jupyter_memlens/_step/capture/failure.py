"""The step that an out-of-memory error has ended, from the frames of its traceback."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from types import FrameType
from typing import Any

from jupyter_memlens._platform.runtime.arrays import items_of
from jupyter_memlens._platform.runtime.frames import frame_variables
from jupyter_memlens._platform.runtime.objects import instance_variables, is_a, loaded_class
from jupyter_memlens._platform.runtime.tensors import TensorReader
from jupyter_memlens._platform.runtime.training import (
    all_tensors,
    is_optimizer,
    named_modules,
    next_sequence_number,
    phase_of,
    tensors_among,
)
from jupyter_memlens._report.model import Phase
from jupyter_memlens._step.capture.activations import parameters_of
from jupyter_memlens._step.capture.arguments import ModuleCall, length_of_cache, sizes_of_caches
from jupyter_memlens._step.capture.calls import CallLog
from jupyter_memlens._step.capture.estimate import estimate_forward
from jupyter_memlens._step.capture.frameworks import framework_of
from jupyter_memlens._step.capture.inference import InferenceAnalysis
from jupyter_memlens._step.capture.models import has_weights
from jupyter_memlens._step.capture.operations import Held, Operation, StepGraph, read_graph
from jupyter_memlens._step.capture.parts import PassAnalysis
from jupyter_memlens._step.capture.passes import Pass
from jupyter_memlens._step.capture.steps import Analysis, Steps
from jupyter_memlens._step.capture.tensor_sizes import sizes_of
from jupyter_memlens._step.capture.variables import Surroundings

_MOSTLY = 0.9  # of a graph's operations or an optimizer's parameters: with less, the step is known only in part


class FailedStep:
    """`frames` are outermost first, and `watched` is what was seen of the pass. It holds the user's objects."""

    def __init__(
        self, steps: Steps, frames: list[FrameType], namespace: Mapping[str, Any], watched: Pass | None
    ) -> None:
        self._steps = steps
        self._frames = frames
        self._namespace = namespace
        self._watched = watched
        self._surroundings = Surroundings(frames, namespace)
        self._reader = TensorReader()
        phases = {phase_of(frame.f_code) for frame in frames}
        self._call_at = None if "backward" in phases else self._find_model_call()
        self._heads = self._find_heads()
        self._graph = read_graph(self._heads)
        self.phase = self._find_phase(phases)
        self._find_models()

    def _find_model_call(self) -> int | None:
        """The index of the outermost call of a module with parameters."""
        for at, frame in enumerate(self._frames):
            if phase_of(frame.f_code) == "forward" and has_weights(frame_variables(frame)["self"]):
                return at
        return None

    def _inside_model(self) -> list[Any]:
        frames = [] if self._call_at is None else self._frames[self._call_at :]
        return list(tensors_among(value for frame in frames for value in frame_variables(frame).values()))

    def _find_heads(self) -> list[Any]:
        if self._call_at is not None:
            return list(filter(self._reader.has_history, self._inside_model()))
        return self._surroundings.made_since(self._watched.log.began if self._watched else 0)[:1]

    def _find_phase(self, phases: set[Phase | None]) -> Phase | None:
        if "backward" in phases:
            return "backward"
        saving = [operation for operation in self._graph.operations if operation.saved or operation.was_freed]
        is_unused = bool(saving) and sum(each.was_freed for each in saving) < len(saving) / 2
        if self._call_at is not None or is_unused:
            return "forward"
        return "optimizer" if "optimizer" in phases else None

    def _find_models(self) -> None:
        steps = self._steps
        named = self._surroundings.named
        if self.phase is None:
            return
        if self._call_at is not None:
            module = frame_variables(self._frames[self._call_at])["self"]
            if steps.models.name_of(module) is None:
                steps.models.add_owner_of(module, named, self._surroundings.callers)
        for optimizer in filter(is_optimizer, self._surroundings.callers):
            steps.optimizers.add(optimizer)
        parameters = parameters_of(self._graph.operations, has_models=True)
        callers = {f"_{at}": each for at, each in enumerate(self._surroundings.callers)}
        steps.models.add_owners_of({*parameters, *steps.optimizers.sizes().trained}, named | callers)
        if self._has_grad() and not steps.optimizers:
            steps.optimizers.find({*parameters, *steps.models.weights().parameters}, named)

    def _has_grad(self) -> bool:
        """The error has left any `no_grad` block, so it is told by the tensors, or before there are any by the mode."""
        if self._call_at is None or self._heads:
            return True
        module = frame_variables(self._frames[self._call_at])["self"]
        is_trainable = any(self._reader.field(each, "requires_grad") for each in all_tensors(module, "_parameters"))
        return is_trainable and bool(instance_variables(module).get("training"))

    def tensors(self) -> list[Any]:
        """All that the step holds is reached from these."""
        if self.phase is None:
            return []
        models = self._steps.models
        weights = [*models.tensors("_parameters"), *models.tensors("_buffers"), *self._steps.optimizers.tensors()]
        return [*weights, *self._inside_model(), *self._heads]

    def analyse(self, *, keeps_gradients: bool) -> Analysis | None:
        """None where the steps that were watched already tell more."""
        is_known = self.phase != "forward" and self._steps.with_backward()
        if self.phase is None or is_known:
            return None
        if decoding := self._decoding():
            return decoding
        seen = replace(self._watched or Pass(CallLog()), graph=self._graph, basis="partial", rises={})
        seen.has_backward, seen.leading_sizes = self._has_grad(), self._surroundings.leading_sizes()
        seen.keeps_gradients |= keeps_gradients
        seen.framework = framework_of(self._frames, self._steps.models)
        if self._call_at is not None:
            seen = self._with_forward_finished(seen)
        elif self.phase != "optimizer":
            seen = self._with_graph_finished(seen)
        analysis = self._steps.add(seen)
        if seen.has_backward and not self._reaches_most_parameters(analysis):
            seen.basis = "partial"
        if seen.basis == "partial":  # the gradients are known in any case
            trained = self._steps.optimizers.sizes().trained
            analysis.gradients |= {address: each for address, each in analysis.parameters.items() if address in trained}
        return analysis

    def _decoding(self) -> InferenceAnalysis | None:
        """Where it ran out in the middle of a generation: that step, measured or else known by its cache."""
        if self._call_at is None or self._heads:
            return None
        call = ModuleCall(self._frames[self._call_at])
        cache = sizes_of_caches(call.caches)
        tokens = next(filter(None, map(self._reader.shape, call.inputs)), [])
        if length_of_cache(cache) <= max(tokens[1:2], default=0):  # the cache is only that of this call's prompt
            return None
        models = self._steps.models
        seen = Pass(CallLog(), weights=models.weights(), framework=framework_of(self._frames, models))
        seen.log.enter(call.module, models.name_of(call.module), call.inputs, self._reader)
        seen.cache_before = {address: tensor._replace(shape=()) for address, tensor in cache.items()}
        seen.cache = cache
        # A layer's keys and values are copied as they are extended.
        seen.fullest = {tensor.device: {-1: tensor, -2: tensor} for tensor in cache.values()}
        return self._steps.decoding(seen.log.calls[0].batch_size) or self._steps.add_inference(seen)

    def _length_of_tokens(self) -> int | None:
        """Its embedding has run already, unwatched, so the tokens are told by their type."""
        assert self._call_at is not None
        call = ModuleCall(self._frames[self._call_at])
        embedding = loaded_class("torch.nn", "Embedding")
        if not any(is_a(module, embedding) for _, module in named_modules(call.module).values()):
            return None
        tokens = (tensor for tensor in call.inputs if "int" in str(self._reader.field(tensor, "dtype")))
        return max((shape[1] for shape in map(self._reader.shape, tokens) if shape and len(shape) == 2), default=None)

    def kept_by(self) -> list[str]:
        """The global variables that still have its graph, which would be there beside the next attempt."""
        operations = self._graph.operations
        if (
            self.phase is None
            or not operations
            or all(operation.was_freed or not operation.saved for operation in operations)
        ):
            return []
        of_step = set(map(id, self._surroundings.made_since(operations[-1].number)))
        variables = items_of(self._namespace)
        return [name for name, value in variables if of_step.intersection(map(id, tensors_among([value], depth=1)))]

    def _with_forward_finished(self, seen: Pass) -> Pass:
        """It has failed inside the model. The calls that were running at least tell the batch size."""
        running = []
        first = len(seen.log.calls)
        for frame in self._frames[self._call_at :]:
            if phase_of(frame.f_code) == "forward":
                call = ModuleCall(frame)
                running.append(call.module)
                seen.log.enter(call.module, self._steps.models.name_of(call.module), call.inputs, self._reader)
        seen.log.calls[first].length = self._length_of_tokens()
        estimate = estimate_forward(running[0], seen.graph, running, seen.log.calls[first], self._steps.models)
        if estimate is None:
            return seen
        return replace(seen, graph=estimate.graph, log=estimate.log, outputs=estimate.outputs, basis="estimated")

    def _with_graph_finished(self, seen: Pass) -> Pass:
        """It has failed in the loss, or so early in backward that little of the graph is gone."""
        operations = seen.graph.operations
        saving = [operation for operation in operations if operation.saved or operation.was_freed]
        if not saving or sum(not each.was_freed for each in saving) < _MOSTLY * len(saving):
            return seen
        outputs = sizes_of(self._surroundings.made_since(operations[-1].number))
        seen = replace(seen, outputs=outputs, basis="estimated")
        if self.phase == "forward" and self._reader.shape(self._heads[0]):
            seen.graph = StepGraph([*self._loss_after(operations[0]), *operations], seen.graph.is_whole)
        return seen

    def _loss_after(self, last: Operation) -> list[Operation]:
        """The loss is taken to save one more tensor of the output's size."""
        [storage, *_] = self._reader.storages(self._heads[0])
        output = last.outputs[0]
        copy = Held(
            storage._replace(address=-1, size=output.size), output.shape, output.dtype, output.size, False, False
        )
        number = next_sequence_number()
        return [Operation(-1, number, "Loss", [output], [(last.key, 0)], saved=[copy])]

    def _reaches_most_parameters(self, analysis: PassAnalysis) -> bool:
        """Otherwise the step would have gone on through another model."""
        trained = self._steps.optimizers.sizes().trained
        return len(trained & analysis.gradients.keys()) >= _MOSTLY * len(trained)
