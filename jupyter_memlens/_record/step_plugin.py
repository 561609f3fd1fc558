"""Measuring the parts of a step: with --peak, and where torch has run out of memory."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from types import FrameType

from jupyter_memlens._libraries.transformers import planned_length
from jupyter_memlens._loops.loop import Loop
from jupyter_memlens._platform.probes.devices import has_bfloat16
from jupyter_memlens._platform.runtime import torch_version
from jupyter_memlens._platform.runtime.collector import collector_paused
from jupyter_memlens._platform.runtime.frames import frames_of
from jupyter_memlens._platform.runtime.main_thread import run_in_main
from jupyter_memlens._platform.runtime.out_of_memory import refusal_in
from jupyter_memlens._platform.runtime.tensors import plain_tensors, tensor_class
from jupyter_memlens._record.guard import MemoryLimitExceeded
from jupyter_memlens._record.plugins import RecorderPlugin, Run
from jupyter_memlens._recording.readings import HOST
from jupyter_memlens._recording.run import Recording
from jupyter_memlens._recording.steps import Refusal, Shortage, StepMoment, StepParts
from jupyter_memlens._report.model import Phase
from jupyter_memlens._step.capture.failure import FailedStep
from jupyter_memlens._step.capture.shortage import measure_shortage, with_card_named
from jupyter_memlens._step.capture.steps import Analysis, Steps
from jupyter_memlens._step.capture.watcher import ACTIVITY, StepWatcher
from jupyter_memlens._units import plural

_NO_EVENTS = "--peak measured no step, since a debugger or coverage tracer is installed and was left alone."
_NO_STEP = "--peak found no step to measure: this thread called neither a torch module with parameters nor backward."
_HIDDEN_PEAK = (
    "Reentrant checkpoints hide what they recompute, and the step stayed below an earlier peak, so the largest batch "
    "is unknown. Call torch.cuda.reset_peak_memory_stats() before the step, or pass use_reentrant=False."
)


class StepAnatomy(RecorderPlugin):
    """`variables_before` has the identities of the variables as the run began."""

    activity = ACTIVITY

    def __init__(self, run: Run, variables_before: Mapping[str, int]) -> None:
        super().__init__(run)
        self._steps = Steps()
        self._watcher = StepWatcher(self._steps, run.instruments, run.setting.namespace)
        self._variables_before = variables_before
        self._measured_when_kept = 0
        self._parts: list[StepParts] = []
        self._shortage: Shortage | None = None

    def start(self) -> None:
        if not self._watcher.start():
            self._run.instruments.faults.note(_NO_EVENTS)

    def sample(self) -> None:
        if self._watcher.is_watching:
            run_in_main(self._resume)

    def _resume(self, frame: FrameType) -> None:
        with self._run.instruments.faults.noted(ACTIVITY):
            self._watcher.resume()

    def on_enter(self, loop: Loop) -> None:
        self._watcher.resume()

    def on_tick(self, loop: Loop, frame: FrameType | None, *, is_last: bool) -> None:
        """Keeps the parts up to date for the live view and the journal, once they no longer change with each step."""
        steps = self._steps
        is_settled = self._watcher.knows_training or not steps.with_graph
        if is_settled and not self._watcher.current and steps.measured > self._measured_when_kept:
            self._measured_when_kept = steps.measured
            with collector_paused(), self._run.instruments.reader.own_work():
                self._keep_parts()

    def stop(self, error: BaseException | None) -> None:
        was_watching = self._watcher.is_watching
        self._watcher.stop()
        refusal = refusal_in(error)
        if tensor_class() is not None and torch_version.is_too_old():
            return
        if was_watching and not (self._steps.measured or self._watcher.current or self._watcher.failed):
            self._run.instruments.faults.note(_NO_STEP)
        if tensor_class() is None:
            return
        with collector_paused(), self._run.instruments.reader.own_work():
            if error and (refusal or isinstance(error, MemoryLimitExceeded)):
                self._examine_failure(frames_of(error.__traceback__), refusal)
            else:
                self._keep_parts()
            self._note_unsized_weights()
        if any(part.hides_peak and not part.ran_out for part in self._parts):
            self._run.instruments.faults.note(_HIDDEN_PEAK)

    def _note_unsized_weights(self) -> None:
        with plain_tensors():
            paths = self._steps.models.unsized()
        if paths:
            self._run.instruments.faults.note(
                f"The weights of {plural(len(paths), 'layer')}, such as `{paths[0] or 'the model'}`, are packed where "
                "their size cannot be read. They are left out of the step's parameters and its peak."
            )

    def _keep_parts(self, failed: Analysis | None = None) -> None:
        with plain_tensors():
            self._steps.find_optimizers(self._run.setting.namespace)
            self._parts = list(map(self._on_its_device, self._steps.parts(failed)))

    def _examine_failure(self, frames: list[FrameType], refusal: Refusal | None) -> None:
        """With no `refusal`, the run was stopped at the host's limit."""
        instruments = self._run.instruments
        watcher = self._watcher
        refusal = refusal and with_card_named(refusal, instruments.gauge)
        device = refusal.device if refusal else HOST
        with plain_tensors():
            step = FailedStep(self._steps, frames, self._run.setting.namespace, watcher.current or watcher.failed)
            if refusal:
                self._shortage = measure_shortage(refusal, step, frames, self._variables_before, instruments)
            analysis = step.analyse(keeps_gradients=watcher.will_keep_gradients)
            kept_by = step.kept_by()
        self._steps.finish_generation(planned_length(frames))
        self._keep_parts(analysis)
        is_watched = analysis is None or bool(analysis.seen.at_start)
        for index, parts in enumerate(self._parts):
            if parts.device == device:
                self._parts[index] = self._as_it_ran_out(replace(parts, kept_by=kept_by), is_watched=is_watched)

    def _as_it_ran_out(self, parts: StepParts, *, is_watched: bool) -> StepParts:
        """The error knows the device better than any reading."""
        shortage = self._shortage
        parts = replace(parts, ran_out=True)
        if shortage and shortage.phase and parts.basis == "partial":
            parts = replace(parts, moments=[*parts.moments, _moment_of_refusal(parts, shortage, shortage.phase)])
        if shortage is None or (parts.device == HOST and is_watched):
            return parts
        # The advice begins with releasing an earlier attempt's traceback, so that room counts as free.
        released = sum(variable.size for variable in shortage.variables if variable.origin == "history")
        parts = replace(parts, other=shortage.allocated - shortage.step - released)
        if parts.device == HOST or shortage.capacity is None:
            return parts
        return replace(parts, capacity=shortage.capacity - shortage.cached, limit=parts.device)

    def _on_its_device(self, parts: StepParts) -> StepParts:
        """With the room that the device has, and what it can do."""
        gauge = self._run.instruments.gauge
        guard = self._run.guard
        headrooms = [each for each in (guard.headroom(), *gauge.headrooms()) if each.device == parts.device]
        if not headrooms:
            return parts
        nearest = min(headrooms, key=lambda each: each.size)
        if parts.device == HOST:  # the guard stops a run a little short of its limit
            capacity = gauge.used + math.floor(min(nearest.size, guard.slack()))
        else:
            capacity = gauge.devices[parts.device].allocated + nearest.size
        return replace(parts, capacity=capacity, limit=nearest.limit, has_bfloat16=has_bfloat16(parts.device))

    def add_to(self, recording: Recording) -> Recording:
        return replace(recording, step_parts=self._parts, shortage=self._shortage)

    def close(self) -> None:
        self._watcher.stop()


def _moment_of_refusal(parts: StepParts, shortage: Shortage, phase: Phase) -> StepMoment:
    """What the step held as it ran out, with what it was refused. Its peak is at least that."""
    beside_weights = max(0, shortage.step - parts.parameters - parts.optimizer)
    return StepMoment(phase, None, 0, 0, 0, beside_weights + (shortage.refusal.requested or 0))
