"""What is seen of one pass through a model, and how its measured rise is added to its known tensors."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from operator import attrgetter

from jupyter_memlens._platform.runtime.interpreter import HIDES_RETURNED_VALUES
from jupyter_memlens._recording.readings import HOST
from jupyter_memlens._recording.steps import Basis, Framework, StepMoment
from jupyter_memlens._report.model import Phase
from jupyter_memlens._step.capture.calls import CallLog
from jupyter_memlens._step.capture.gauge import PhaseRise
from jupyter_memlens._step.capture.models import Weights
from jupyter_memlens._step.capture.operations import StepGraph
from jupyter_memlens._step.capture.tensor_sizes import SizedTensors

_TEMPORARIES_A_TENSOR = 2


@dataclass
class Pass:
    """A forward pass, and the backward pass that follows it if there is one. Sizes are by device."""

    log: CallLog
    at_start: Counter[str] = field(default_factory=Counter)  # levels, less the gradients; empty where unseen
    at_backward: Counter[str] = field(default_factory=Counter)  # the same
    state_made: Counter[str] = field(default_factory=Counter)  # by the optimizers' updates before it
    graph: StepGraph = field(default_factory=StepGraph)
    weights: Weights = field(default_factory=Weights)  # after it
    returned: SizedTensors = field(default_factory=dict)  # by its first call of a model
    outputs: SizedTensors = field(default_factory=dict)  # with history, that variables have as backward begins
    leading_sizes: set[int] = field(default_factory=set)  # of the tensors without history that variables have
    rises: dict[Phase, PhaseRise] = field(default_factory=dict)
    has_backward: bool = False
    keeps_gradients: bool = False  # those of the step before, through its forward pass
    accumulates: bool = False  # through its backward pass too
    basis: Basis = "measured"
    framework: Framework = "torch"
    # Of a pass with no graph.
    cache_before: SizedTensors = field(default_factory=dict)
    cache: SizedTensors = field(default_factory=dict)  # after it
    replaced_cache: SizedTensors = field(default_factory=dict)  # that the caller still has beside the new one
    fullest: dict[str, SizedTensors] = field(default_factory=dict)  # of what goes between its modules
    hidden: int = 0  # the most that one of its modules can have made unseen

    def as_measured(self, device: str, moments: list[StepMoment], at_start: int) -> list[StepMoment]:
        """Where a phase was seen to rise above its known tensors, the difference is added to its fullest moment.

        Temporaries are of the order of the tensors around them: the batch's, or else the weights. More is unexplained.
        """
        fullest = max(moments, key=attrgetter("size"))
        rise = self.rises.get(fullest.phase, PhaseRise())
        missing = at_start + rise.highest[device] - fullest.size
        # What it kept beyond its known tensors is the libraries' warm-up or a compiler's work, unless it is the result.
        if device == HOST and not (HIDES_RETURNED_VALUES and fullest.phase == "forward" and not self.has_backward):
            missing -= max(0, at_start + rise.kept_on_host - moments[-1].size)
        if missing <= 0:
            return moments
        of_batch = min(missing, self.hidden + _TEMPORARIES_A_TENSOR * max(moment.for_batch for moment in moments))
        raised = fullest._replace(
            fixed=fullest.fixed + missing - of_batch,
            passing=fullest.passing + of_batch,
            unseen=of_batch,
            unexplained=max(0, missing - of_batch - _TEMPORARIES_A_TENSOR * self.weights.dense_size),
        )
        return [raised if moment is fullest else moment for moment in moments]
