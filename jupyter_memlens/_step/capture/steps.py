"""All that has been seen of a run's first steps, and the fullest of them on each device."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from jupyter_memlens._recording.readings import HOST
from jupyter_memlens._recording.steps import StepParts
from jupyter_memlens._step.capture.models import Models, Storages, by_device
from jupyter_memlens._step.capture.optimizers import Optimizers, OptimizerSizes
from jupyter_memlens._step.capture.parts import Pass, PassAnalysis


class Steps:
    def __init__(self) -> None:
        self.models = Models()
        self.optimizers = Optimizers()
        self.passes: list[PassAnalysis] = []
        self.state_made: Counter[str] = Counter()  # by the updates that were seen
        self.state_before: Counter[str] | None = None  # that the optimizers had before those
        self.update_rise: Counter[str] = Counter()  # beyond the state that an update made

    def add(self, seen: Pass) -> PassAnalysis:
        seen.weights = self.models.weights()
        self.passes.append(PassAnalysis(seen, self.models))
        return self.passes[-1]

    def with_backward(self) -> list[PassAnalysis]:
        return [step_pass for step_pass in self.passes if step_pass.seen.has_backward]

    def parameters(self) -> Storages:
        return {address: each for analysis in self.passes for address, each in analysis.parameters.items()}

    def find_optimizers(self, variables: Mapping[str, Any]) -> None:
        """As the watching ends, before any update can go unseen."""
        if not self.optimizers and self.with_backward():
            self.optimizers.find(self.parameters(), variables)
        if self.state_before is None:
            self.state_before = self.optimizers.sizes().held - self.state_made

    def parts(self, passes: Iterable[PassAnalysis]) -> list[StepParts]:
        optimizers = self._optimizer_sizes()
        fullest = dict[str, StepParts]()
        parameters = by_device(self.parameters().values())
        for analysis in passes:
            state = (self.state_before or Counter()) + analysis.seen.state_made
            for device in analysis.devices():
                parts = analysis.parts_on(device, parameters[device], optimizers, state[device])
                fullest[device] = _fuller(fullest.get(device, parts), parts)
        return list(fullest.values())

    def _optimizer_sizes(self) -> OptimizerSizes:
        sizes = self.optimizers.sizes()
        sizes.temporaries |= self.update_rise
        return sizes


def _fuller(earlier: StepParts, later: StepParts) -> StepParts:
    """The first step on the host also has the libraries' warm-up, so a later one of the same size is preferred."""
    is_same_step = later.activations == earlier.activations and later.device == HOST
    peaks = [max(moment.size for moment in each.moments) for each in (earlier, later)]
    chosen = later if is_same_step or peaks[1] >= peaks[0] else earlier
    return replace(
        chosen,
        gradients=max(earlier.gradients, later.gradients),
        other=later.other,
        hides_peak=earlier.hides_peak and later.hides_peak,
    )
