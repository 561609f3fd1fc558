"""Watching a run's steps through the interpreter's events, and measuring those that may be its largest.

Hooks on modules would be simpler, but torch.compile guards on them and fused layers give up their fast path for them.
"""

from __future__ import annotations

import contextlib
import os
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from types import FrameType
from typing import Any

from jupyter_memlens._platform.runtime import torch_version
from jupyter_memlens._platform.runtime.collector import collector_paused
from jupyter_memlens._platform.runtime.dynamo import never_compiled
from jupyter_memlens._platform.runtime.events import CALLEES, LINES, NOTHING, STARTS
from jupyter_memlens._platform.runtime.frames import frame_variables, frames_from, is_import, is_returning
from jupyter_memlens._platform.runtime.objects import instance_variables
from jupyter_memlens._platform.runtime.tensors import TensorReader, plain_tensors
from jupyter_memlens._platform.runtime.training import (
    creates_graph,
    is_compiling,
    is_grad_enabled,
    is_optimizer,
    is_plain_update,
    next_sequence_number,
    phase_of,
    starts_compiling,
    tensors_among,
)
from jupyter_memlens._record.investigation.inspector import Instruments
from jupyter_memlens._recording.readings import HOST
from jupyter_memlens._report.model import Phase
from jupyter_memlens._source.ownership import is_ours
from jupyter_memlens._step.capture.activations import parameters_of
from jupyter_memlens._step.capture.arguments import ModuleCall, sizes_of_caches
from jupyter_memlens._step.capture.calls import CallLog
from jupyter_memlens._step.capture.forward import ForwardCall
from jupyter_memlens._step.capture.frameworks import framework_of
from jupyter_memlens._step.capture.gauge import StepGauge
from jupyter_memlens._step.capture.models import by_device, has_weights
from jupyter_memlens._step.capture.operations import read_graph
from jupyter_memlens._step.capture.passes import Pass
from jupyter_memlens._step.capture.selection import Records, WaysToModels
from jupyter_memlens._step.capture.steps import Steps
from jupyter_memlens._step.capture.tensor_sizes import sizes_of
from jupyter_memlens._step.capture.variables import Surroundings

ACTIVITY = "measuring a step"
_UPDATES = 2  # the first makes the optimizer's state, and only the second step has that from its start
_BACKWARDS = 3  # where updates are rarer, or made by hand
_PATIENCE = 24  # calls of a model on new data, after which a backward pass is no longer waited for
_MOST_CALLS = 100_000  # of modules, in one pass
_MOST_MODELS = 16  # only so many outermost calls of a pass are asked whose they are
_MOST_MEASURED = 300  # passes; a run that makes a new model for each step would have no end of them
_MODULE_CALLS = ("_wrapped_call_impl", "_call_impl")
_STOPPED_EARLY = f"--peak stopped after measuring {_MOST_MEASURED} passes, so a later one may have been larger."


class StepWatcher:
    def __init__(self, steps: Steps, instruments: Instruments, namespace: Mapping[str, Any]) -> None:
        self._steps = steps
        self._instruments = instruments
        self._namespace = namespace
        self._gauge = StepGauge(instruments.reader, instruments.gauge)
        self._records = Records()
        self._ways = WaysToModels()
        self._pid = os.getpid()
        self._open: list[tuple[int, Phase]] = []  # the frames that are being measured, by id
        self.current: Pass | None = None
        self.failed: Pass | None = None  # the latest pass, if an error has ended its forward call
        self._current_kind: Hashable = None
        self._trained_kinds: set[Hashable] = set()  # of the passes that a backward pass has followed
        self._forward: ForwardCall | None = None
        self.is_watching = False
        self.knows_training = False  # its first steps have been measured
        self._updates = self._backwards = self._calls_on_new_data = self._model_calls = 0
        self._all_model_calls = 0
        self._unrolled_calls = 0  # in a row, of a step that is not measured, and each on the result of an earlier one
        self._nodes_before = 0  # autograd's count at the latest backward pass
        self._gradients_were_cleared = self._cleared_after_forward = False
        self._state_at_update: Counter[str] = Counter()

    def start(self) -> bool:
        self.is_watching = self._instruments.events.add(self)
        return self.is_watching

    def resume(self) -> None:
        """Before Python 3.12, events stay off where a frame that was passed over outlives its call."""
        if self.is_watching:
            self._instruments.events.check(())

    def stop(self) -> None:
        self.is_watching = False
        self._instruments.events.remove(self)
        self._gauge.end()
        self._open.clear()
        self._forward = None

    def _give_up(self) -> None:
        self.current = None
        self.stop()

    @never_compiled
    def on_call(self, frame: FrameType) -> int:
        if self._unrolled_calls > _MOST_MODELS and frame.f_code.co_name in _MODULE_CALLS and is_grad_enabled():
            return STARTS  # the backward pass will show whether it is a record
        phase = phase_of(frame.f_code)
        if phase is None:
            return self._interest_in_function(frame)
        is_in_worker = os.getpid() != self._pid
        if is_in_worker or torch_version.is_too_old():
            self._instruments.events.remove(self)
            return NOTHING
        if self._is_in("backward") or (self._open and is_compiling()):
            return LINES
        if (self._forward is None and _is_inside_a_pass(frame)) or is_compiling():
            return STARTS
        with self._working():
            if self._enter(phase, frame):
                self._open.append((id(frame), phase))
                return LINES
        if phase == "optimizer" and not is_plain_update(frame):
            return STARTS | self._ways.interest_in(frame)
        return STARTS

    def _interest_in_function(self, frame: FrameType) -> int:
        code = frame.f_code
        if code.co_name == "zero_grad" and not self.knows_training:
            self._note_clearing()
            return STARTS
        if is_import(code) or starts_compiling(code) or is_ours(code.co_filename) or is_plain_update(frame.f_back):
            return NOTHING
        if self._forward or not (self.knows_training or self._all_model_calls > _PATIENCE):
            return CALLEES
        return self._ways.interest_in(frame)

    def on_line(self, frame: FrameType) -> None:
        pass

    def on_return(self, frame: FrameType, value: Any, *, is_suspended: bool) -> None:
        if self._open and self._open[-1][0] == id(frame) and os.getpid() == self._pid:
            with self._working():
                self._leave(self._open.pop()[1], frame, value)

    @contextlib.contextmanager
    def _working(self) -> Iterator[None]:
        with self._instruments.faults.noted(ACTIVITY, then=self._give_up), collector_paused(), plain_tensors():
            yield

    def _is_in(self, phase: Phase) -> bool:
        return any(open_phase == phase for _, open_phase in self._open)

    def _note_clearing(self) -> None:
        if self.current and self._model_calls:
            self._cleared_after_forward = True
        else:
            self._gradients_were_cleared = True

    def _surroundings(self, frame: FrameType) -> Surroundings:
        return Surroundings(reversed(list(frames_from(frame.f_back))), self._namespace)

    def _enter(self, phase: Phase, frame: FrameType) -> bool:
        """False where the phase is not to be measured."""
        if phase == "forward":
            return self._enter_module(frame, ModuleCall(frame))
        if phase == "backward":
            return self._enter_backward(frame)
        if self.knows_training:
            return False
        for optimizer in filter(is_optimizer, frame_variables(frame).get("args", ())[:1]):
            self._steps.optimizers.add(optimizer)
        self._begin_update()
        return True

    def _leave(self, phase: Phase, frame: FrameType, value: Any) -> None:
        if phase == "forward":
            self._leave_module(value, has_failed=not is_returning(frame))
        elif phase == "backward":
            self._leave_backward(frame)
        elif not self._is_in("optimizer"):
            self._leave_update(frame)
        if self._steps.measured >= _MOST_MEASURED:
            self._instruments.faults.note(_STOPPED_EARLY)
            self._give_up()

    def _enter_module(self, frame: FrameType, call: ModuleCall) -> bool:
        if self._forward is None:
            self.failed = None
            self._all_model_calls += 1
            self._ways.learn(frame)
            self._forward = self._begin_model_call(frame, call)
        if self._forward:
            self._forward.enter(call)
        return self._forward is not None

    def _begin_model_call(self, frame: FrameType, call: ModuleCall) -> ForwardCall | None:
        """It begins a pass, or joins the one that awaits its backward, or is not measured."""
        models = self._steps.models
        if models.name_of(call.module) is None and self._model_calls < _MOST_MODELS and has_weights(call.module):
            surroundings = self._surroundings(frame)
            models.add_owner_of(call.module, surroundings.named, surroundings.callers)
        is_on_new_data = not any(map(TensorReader().has_history, call.inputs))
        self._calls_on_new_data += is_on_new_data and is_grad_enabled()
        is_first = self._begins_pass(call, is_on_new_data=is_on_new_data)
        if is_first:
            self._steps.follow_unseen_updates()
            self.current = self._new_pass(frame)
            self._model_calls = 0
        is_unrolled = self.current is None and self.knows_training and not is_on_new_data
        self._unrolled_calls = self._unrolled_calls + 1 if is_unrolled else 0
        if self.current is None:
            return None
        self._model_calls += 1
        forward = ForwardCall(self.current, models, call, is_first=is_first)
        if is_first:
            self._gauge.begin()
        return forward

    def _begins_pass(self, call: ModuleCall, *, is_on_new_data: bool) -> bool:
        name = self._steps.models.name_of(call.module)
        if name is None:
            return False
        cache = sizes_of_caches(call.caches)
        sizes = (sum(tensor.size for tensor in cache.values()),) if cache else call.sizes()
        kind = name, is_grad_enabled(), instance_variables(call.module).get("training") is True, bool(cache)
        is_record = self._records.is_record(kind, sizes, of_cache=bool(cache))
        if self.current:  # only a larger call of the same model is taken for the start of another step
            is_wanted = is_record and is_on_new_data and kind == self._current_kind
        else:
            is_early = is_grad_enabled() and not self.knows_training and self._calls_on_new_data <= _PATIENCE
            is_wanted = is_record or is_early or self._records.is_new(kind)
        if is_wanted or self.current:
            self._records.note(kind, sizes)
        elif cache and (decoding := self._steps.decoding(next(iter(cache.values())).shape[0])):
            decoding.extend_past(sizes[0])
        if is_wanted:
            self._current_kind = kind
        return is_wanted

    def _new_pass(self, frame: FrameType) -> Pass:
        models = self._steps.models
        weights = models.weights()
        return Pass(
            log=CallLog(),
            at_start=self._levels_less(by_device(weights.gradients.values())),
            state_made=self._steps.state_made,
            weights=weights,
            keeps_gradients=bool(weights.gradients),
            framework=framework_of(frames_from(frame), models),
        )

    def _levels_less(self, gradients: Counter[str]) -> Counter[str]:
        return Counter({device: level - gradients[device] for device, level in self._gauge.levels().items()})

    def _leave_module(self, result: Any, *, has_failed: bool) -> None:
        forward = self._forward
        if forward is None:  # it has called backward itself
            return
        forward.leave(result)
        seen = forward.seen
        if seen.log.depth:
            return
        self._forward = None
        if forward.is_first:
            seen.rises["forward"] = self._gauge.end()
        if has_failed:  # the error may yet end the run, and then what was seen so far is of use
            self.failed, self.current = seen, None
            self._model_calls = 0
        elif seen.log.is_without_graph:
            self.current = None
            self._model_calls = 0
            with self._instruments.reader.own_work():
                self._steps.add_inference(seen)
        elif forward.heads and self._current_kind not in self._trained_kinds:  # no backward pass may follow
            with self._instruments.reader.own_work():
                self._steps.add(replace(seen, graph=read_graph(forward.heads), rises=dict(seen.rises)))
        if self._calls_on_new_data > _PATIENCE or len(seen.log.calls) > _MOST_CALLS:
            self.current = None

    def _enter_backward(self, frame: FrameType) -> bool:
        self._ways.learn(frame)
        variables = frame_variables(frame)
        if creates_graph(variables):
            return False
        nodes, self._nodes_before = (next_sequence_number() - self._nodes_before,), next_sequence_number()
        self._calls_on_new_data = self._unrolled_calls = 0
        if self.knows_training and not self.current and not self._records.is_record("backward", nodes):
            return False
        if self._backwards:  # the first count has all that the process did before the run
            self._records.note("backward", nodes)
        self._gauge.end()
        self._forward = None
        if self.current is None:
            self._steps.follow_unseen_updates()
            self.current = Pass(CallLog(), state_made=self._steps.state_made)
        self._read_at_backward(self.current, frame, list(tensors_among([variables["t_outputs"]])))
        self._gauge.begin()
        return True

    def _read_at_backward(self, seen: Pass, frame: FrameType, heads: list[Any]) -> None:
        models = self._steps.models
        surroundings = self._surroundings(frame)
        with self._instruments.reader.own_work():
            seen.graph = read_graph(heads)
        operations = seen.graph.operations
        parameters = parameters_of(operations, has_models=True)
        models.add_owners_of(parameters, surroundings.named)
        if operations:
            outputs = sizes_of(surroundings.made_since(operations[-1].number))
            # A variable may have a view of a parameter.
            seen.outputs = {address: tensor for address, tensor in outputs.items() if address not in parameters}
        seen.leading_sizes = surroundings.leading_sizes()
        seen.framework = framework_of(frames_from(frame), models)
        gradients = by_device(models.weights().gradients.values())
        seen.at_backward = self._levels_less(gradients)
        seen.accumulates = bool(gradients)
        seen.keeps_gradients |= self._cleared_after_forward and not self._gradients_were_cleared
        seen.has_backward = True

    def _leave_backward(self, frame: FrameType) -> None:
        current, self.current = self.current, None
        assert current
        current.rises["backward"] = self._gauge.end()
        with self._instruments.reader.own_work():
            self._steps.add(current)
        self._trained_kinds.add(self._current_kind)
        self._backwards += 1
        self._model_calls = 0
        self._gradients_were_cleared = self._cleared_after_forward = False
        if self._is_in("optimizer"):  # the step ran in a closure, and the update comes now
            self._begin_update()
        if self._backwards >= _BACKWARDS + self._is_in("optimizer"):
            self._finish_first_steps(frame)

    def _begin_update(self) -> None:
        self._state_at_update = self._steps.optimizers.sizes().held
        self._gauge.begin()

    def _leave_update(self, frame: FrameType) -> None:
        steps = self._steps
        rise = self._gauge.end()
        made = steps.optimizers.sizes().held - self._state_at_update
        steps.state_made = steps.state_made + made
        steps.update_rise = rise.highest - (made | Counter({HOST: rise.kept_on_host}))
        self._updates += bool(self._backwards)
        if self._updates >= _UPDATES:
            self._finish_first_steps(frame)

    def _finish_first_steps(self, frame: FrameType) -> None:
        if not self.knows_training:
            self._steps.find_optimizers(self._surroundings(frame).named)
            self.knows_training = True

    @property
    def will_keep_gradients(self) -> bool:
        """Through the next forward pass, for all that has been seen of the current one."""
        return not (self._gradients_were_cleared or self.knows_training)


def _is_inside_a_pass(frame: FrameType) -> bool:
    return any(phase_of(caller.f_code) in ("forward", "backward") for caller in frames_from(frame.f_back))
