"""The passes of a run that were measured, and the fullest step on each device."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from jupyter_memlens._recording.readings import HOST
from jupyter_memlens._recording.steps import StepParts
from jupyter_memlens._step.capture.inference import InferenceAnalysis, as_generation
from jupyter_memlens._step.capture.models import Models, by_device
from jupyter_memlens._step.capture.optimizers import Optimizers, OptimizerSizes
from jupyter_memlens._step.capture.parts import PassAnalysis
from jupyter_memlens._step.capture.passes import Pass

Analysis = PassAnalysis | InferenceAnalysis


class Steps:
    def __init__(self) -> None:
        self.models = Models()
        self.optimizers = Optimizers()
        self.with_graph: list[PassAnalysis] = []
        self.without_graph: list[InferenceAnalysis] = []
        self.measured = 0  # passes, those included that a larger one has replaced
        self.state_made: Counter[str] = Counter()  # by the run's updates
        self.state_before: Counter[str] | None = None  # that the optimizers had before those
        self.update_rise: Counter[str] = Counter()  # beyond the state that an update made

    def add(self, seen: Pass) -> PassAnalysis:
        """It replaces smaller passes of its kind, and its own forward pass, which was added in case none followed."""
        seen.weights = self.models.weights()
        analysis = PassAnalysis(seen, self.models)
        kept = [earlier for earlier in self.with_graph if earlier.seen.has_backward or not analysis.overlaps(earlier)]
        self.with_graph = [*(earlier for earlier in kept if not _replaces(analysis, earlier)), analysis]
        self.measured += 1
        return analysis

    def add_inference(self, seen: Pass) -> InferenceAnalysis:
        analysis = InferenceAnalysis(seen, self.models)
        self.without_graph = [
            *(earlier for earlier in self.without_graph if not _replaces(analysis, earlier)),
            analysis,
        ]
        self.measured += 1
        return analysis

    def with_backward(self) -> list[PassAnalysis]:
        return [analysis for analysis in self.with_graph if analysis.seen.has_backward]

    def decoding(self, batch_size: int | None) -> InferenceAnalysis | None:
        """The longest generation of that many sequences."""
        passes = (analysis for analysis in self.without_graph if analysis.is_decoding)
        alike = [analysis for analysis in passes if analysis.batch_size == batch_size]
        return max(reversed(alike), key=lambda analysis: analysis.size, default=None)

    def finish_generation(self, planned_length: int | None) -> None:
        """For a run that has run out. If it was generating, it would have gone on to that length."""
        for analysis in self.without_graph[-1:]:
            if analysis.is_decoding:
                analysis.extend_to(planned_length or 0)
                analysis.seen.basis = "estimated" if planned_length else "partial"

    def find_optimizers(self, variables: Mapping[str, Any]) -> None:
        """Before any update can go unseen."""
        trained = {address for analysis in self.with_backward() for address in analysis.parameters}
        if trained and not self.optimizers:
            self.optimizers.find(trained, variables)
        if self.state_before is None and (trained or self.optimizers):
            self.state_before = self.optimizers.sizes().held - self.state_made

    def follow_unseen_updates(self) -> None:
        if self.state_before is not None:
            self.state_made = self.optimizers.sizes().held - self.state_before

    def parts(self, only: Analysis | None = None) -> list[StepParts]:
        """By device, of the fullest pass or of the one that is given."""
        optimizers = self.optimizers.sizes()
        optimizers.temporaries |= self.update_rise
        found = []
        for analysis in [only] if only else self._passes():
            found += [self._parts_of(analysis, device, optimizers) for device in analysis.devices()]
        return _fullest_by_device(found)

    def _parts_of(self, analysis: Analysis, device: str, optimizers: OptimizerSizes) -> StepParts:
        parameters = self._parameters_on(device)
        state = ((self.state_before or Counter()) + analysis.seen.state_made)[device]
        if isinstance(analysis, PassAnalysis):
            return analysis.parts_on(device, parameters, optimizers, state)
        parts = analysis.parts_on(device, parameters)
        alike = (other for other in self.without_graph if other.batch_size == analysis.batch_size)
        prompts = _fullest_by_device(other.parts_on(device, parameters) for other in alike if not other.is_decoding)
        decoding = analysis if analysis.is_decoding else self.decoding(analysis.batch_size)
        if decoding and prompts:
            parts = as_generation(prompts[0], decoding.parts_on(device, parameters))
        # An evaluation in the middle of training has the optimizer's state beside it.
        return replace(parts, optimizer=state, other=max(0, parts.other - state))

    def _parameters_on(self, device: str) -> int:
        """An early pass may not have met all the models, and a late one may have outlived some."""
        return max(by_device(analysis.parameters.values())[device] for analysis in self._passes())

    def _passes(self) -> list[Analysis]:
        return [*self.without_graph, *self.with_graph]


def _replaces(later: Analysis, earlier: Analysis) -> bool:
    return later.kind == earlier.kind and later.size > earlier.size


def _fullest_by_device(found: Iterable[StepParts]) -> list[StepParts]:
    fullest: dict[str, StepParts] = {}
    for parts in found:
        fullest[parts.device] = _fuller(fullest.get(parts.device, parts), parts)
    return list(fullest.values())


def _fuller(earlier: StepParts, later: StepParts) -> StepParts:
    """The first step on the host also has the libraries' warm-up, so a later one of the same size is preferred."""
    peaks = [parts.optimizer + max(moment.size for moment in parts.moments) for parts in (earlier, later)]
    is_repeat = later.device == HOST and _known_sizes(later) == _known_sizes(earlier)
    chosen = later if is_repeat or peaks[1] >= peaks[0] else earlier
    if earlier.work != later.work:
        return chosen
    return replace(
        chosen,
        gradients=max(earlier.gradients, later.gradients),
        other=later.other,
        hides_peak=earlier.hides_peak and later.hides_peak,
    )


def _known_sizes(parts: StepParts) -> tuple[object, ...]:
    return parts.work, parts.activations, parts.kv_cache, parts.outputs, parts.batch_size, parts.sequence_length
