"""Watching the first steps of a run through the interpreter's events.

Hooks on modules would be simpler, but torch.compile guards on them and fused layers give up their fast path for them.
"""

from __future__ import annotations

import contextlib
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from types import FrameType
from typing import Any

from jupyter_memlens._platform.runtime.collector import collector_paused
from jupyter_memlens._platform.runtime.events import CALLEES, LINES, NOTHING
from jupyter_memlens._platform.runtime.frames import frame_variables, frames_from, is_import
from jupyter_memlens._platform.runtime.tensors import TensorReader, plain_tensors
from jupyter_memlens._platform.runtime.training import (
    is_compiling,
    is_optimizer,
    phase_of,
    starts_compiling,
    tensors_among,
)
from jupyter_memlens._record.investigation.inspector import Instruments
from jupyter_memlens._recording.readings import HOST
from jupyter_memlens._report.model import Phase
from jupyter_memlens._source.ownership import is_ours
from jupyter_memlens._step.capture.activations import parameters_of
from jupyter_memlens._step.capture.calls import CallLog
from jupyter_memlens._step.capture.gauge import StepGauge
from jupyter_memlens._step.capture.models import by_device, storages_of
from jupyter_memlens._step.capture.operations import read_graph
from jupyter_memlens._step.capture.parts import Pass
from jupyter_memlens._step.capture.steps import Steps
from jupyter_memlens._step.capture.variables import Surroundings

ACTIVITY = "measuring a step"
_UPDATES = 2  # the first makes the optimizer's state, and only the second step has that from its start
_BACKWARDS = 3  # where updates are rarer, or made by hand
_IDLE_PASSES = 2  # that are measured in case no backward ever comes
_PATIENCE = 24  # calls of a model on new data with no backward, after which the run is left alone
_MOST_CALLS = 100_000  # of modules, in one pass
_MOST_MODELS = 16  # only so many outermost calls of a pass are asked whose they are


class StepWatcher:
    def __init__(self, steps: Steps, instruments: Instruments, namespace: Mapping[str, Any]) -> None:
        self._steps = steps
        self._instruments = instruments
        self._namespace = namespace
        self._gauge = StepGauge(instruments.reader, instruments.gauge)
        self._pid = os.getpid()
        self._open: list[tuple[int, Phase]] = []  # frames, by id
        self.current: Pass | None = None
        self.is_watching = self.has_finished = False
        self._updates = self._calls_on_new_data = self._model_calls = 0
        self._gradients_were_cleared = self._cleared_after_forward = False
        self._latest_input: list[Any] = []  # with history, and only while a model's call lasts
        self._training_at_pause: object = None
        self._state_at_update: Counter[str] = Counter()

    def start(self) -> bool:
        self._calls_on_new_data = 0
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
        self._latest_input = []

    def _give_up(self) -> None:
        self.has_finished, self.current = True, None
        self.stop()

    def on_call(self, frame: FrameType) -> int:
        code = frame.f_code
        phase = phase_of(code)
        if phase is None:
            if code.co_name == "zero_grad":
                self._note_clearing()
            is_long_and_idle = is_import(code) or starts_compiling(code)
            return NOTHING if is_long_and_idle or is_ours(code.co_filename) else CALLEES
        if os.getpid() != self._pid:  # a forked worker
            self._instruments.events.remove(self)
        elif not (self._is_in("backward") or is_compiling()):
            with self._working():
                self._open.append((id(frame), phase))
                self._enter(phase, frame)
        return LINES

    def on_line(self, frame: FrameType) -> None:
        pass

    def on_return(self, frame: FrameType, value: Any, *, is_suspended: bool) -> None:
        if self._open and self._open[-1][0] == id(frame) and os.getpid() == self._pid:
            with self._working():
                self._leave(self._open.pop()[1], frame)

    @contextlib.contextmanager
    def _working(self) -> Iterator[None]:
        with self._instruments.faults.noted(ACTIVITY, then=self._give_up), collector_paused(), plain_tensors():
            yield

    def _is_in(self, phase: Phase) -> bool:
        return any(each == phase for _, each in self._open)

    def _note_clearing(self) -> None:
        if self.current and self._model_calls:
            self._cleared_after_forward = True
        else:
            self._gradients_were_cleared = True

    def _surroundings(self, frame: FrameType) -> Surroundings:
        return Surroundings(reversed(list(frames_from(frame.f_back))), self._namespace)

    def _levels_less_gradients(self) -> tuple[Counter[str], bool]:
        """Also tells whether there are any."""
        levels = self._gauge.levels()
        gradients = by_device(self._steps.models.weights().gradients.values())
        return Counter({device: level - gradients[device] for device, level in levels.items()}), bool(gradients)

    def _enter(self, phase: Phase, frame: FrameType) -> None:
        variables = frame_variables(frame)
        if phase == "forward":
            self._enter_module(frame, variables["self"], list(tensors_among([variables["args"], variables["kwargs"]])))
        elif phase == "backward":
            self._enter_backward(frame, list(tensors_among([variables["t_outputs"]])))
        else:
            for optimizer in filter(is_optimizer, variables.get("args", ())[:1]):
                self._steps.optimizers.add(optimizer)
            self._begin_update()

    def _leave(self, phase: Phase, frame: FrameType) -> None:
        if phase == "forward":
            self._leave_module()
        elif phase == "backward":
            self._leave_backward(frame)
        elif not self._is_in("optimizer"):
            self._leave_update(frame)

    def _enter_module(self, frame: FrameType, module: Any, inputs: list[Any]) -> None:
        models = self._steps.models
        reader = TensorReader()
        is_outermost = self.current is None or not self.current.log.depth
        with_history = list(filter(reader.has_history, inputs))
        if is_outermost and models.name_of(module) is None and self._model_calls < _MOST_MODELS:
            surroundings = self._surroundings(frame)
            models.add_owner_of(module, surroundings.named, surroundings.callers)
        current = self._pass_for_model_call(has_history=bool(with_history)) if is_outermost else self.current
        assert current
        current.log.enter(module, models.name_of(module), inputs, reader)
        if len(self._steps.passes) < _IDLE_PASSES:
            self._latest_input = with_history[:1] or self._latest_input

    def _pass_for_model_call(self, *, has_history: bool) -> Pass:
        """Calls that have built no graph are no part of the step that follows."""
        if self.current is None or self.current.log.is_without_graph:
            levels, has_gradients = self._levels_less_gradients()
            self.current = Pass(CallLog(), levels, state_made=self._steps.state_made, keeps_gradients=has_gradients)
            self._model_calls = 0
        self._model_calls += 1
        self._calls_on_new_data += not has_history
        if self._model_calls == 1:
            self._gauge.begin()
        return self.current

    def _leave_module(self) -> None:
        current = self.current
        if current is None or not current.log.depth:  # it has called backward itself
            return
        current.log.leave()
        if current.log.depth:
            return
        heads, self._latest_input = self._latest_input, []
        rise = self._gauge.end()
        if self._model_calls == 1:
            current.rises["forward"] = rise
        if self._model_calls == 1 and len(self._steps.passes) < _IDLE_PASSES and self._steps.models:
            self._steps.add(replace(current, graph=read_graph(heads), rises=dict(current.rises)))
        if self._calls_on_new_data > _PATIENCE or len(current.log.calls) > _MOST_CALLS:
            self.current, self._training_at_pause = None, self._steps.models.state_of_training()
            self.stop()

    def has_training_begun(self) -> bool:
        """Since the watcher ran out of patience."""
        with plain_tensors():
            return self._steps.models.state_of_training() != self._training_at_pause

    def _enter_backward(self, frame: FrameType, heads: list[Any]) -> None:
        self._gauge.end()
        self._latest_input = []
        current = self.current = self.current or Pass(CallLog(), state_made=self._steps.state_made)
        current.graph, surroundings = read_graph(heads), self._surroundings(frame)
        operations = current.graph.operations
        parameters = parameters_of(operations, has_models=True)
        self._steps.models.add_owners_of(parameters, surroundings.named)
        if operations:
            current.outputs = storages_of(surroundings.made_since(operations[-1].number))
        current.leading_sizes = surroundings.leading_sizes()
        for address in parameters:  # a variable may have a view of one
            current.outputs.pop(address, None)
        current.at_backward, current.accumulates = self._levels_less_gradients()
        current.keeps_gradients |= self._cleared_after_forward and not self._gradients_were_cleared
        current.has_backward = True
        self._gauge.begin()

    def _leave_backward(self, frame: FrameType) -> None:
        current, self.current = self.current, None
        assert current
        current.rises["backward"] = self._gauge.end()
        self._steps.add(current)
        self._calls_on_new_data = self._model_calls = 0
        self._gradients_were_cleared = self._cleared_after_forward = False
        if self._is_in("optimizer"):  # the step ran in a closure, and the update comes now
            self._begin_update()
        if len(self._steps.with_backward()) >= _BACKWARDS + self._is_in("optimizer"):
            self._finish(frame)

    def _begin_update(self) -> None:
        self._state_at_update = self._steps.optimizers.sizes().held
        self._gauge.begin()

    def _leave_update(self, frame: FrameType) -> None:
        steps = self._steps
        rise = self._gauge.end()
        made = steps.optimizers.sizes().held - self._state_at_update
        steps.state_made = steps.state_made + made
        steps.update_rise = rise.highest - (made | Counter({HOST: rise.kept_on_host}))
        self._updates += bool(steps.with_backward())
        if self._updates >= _UPDATES:
            self._finish(frame)

    def _finish(self, frame: FrameType) -> None:
        self._steps.find_optimizers(self._surroundings(frame).named)
        self._give_up()

    @property
    def will_keep_gradients(self) -> bool:
        """Through the next forward pass, for all that has been seen of the current one."""
        return not self._gradients_were_cleared
