"""The parts of a step of training or inference, and the state of a device that has run out."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from jupyter_memlens._report.model import PeakTensors, Phase, Work

Basis = Literal["measured", "estimated", "partial"]
Framework = Literal["torch", "transformers", "Trainer", "Lightning"]  # "transformers": its model in the user's loop
Origin = Literal["earlier", "own", "history"]  # a variable of an earlier cell or of this one, or IPython's


class StepMoment(NamedTuple):
    """What a step holds at one point, beside the parameters and the optimizer's state."""

    phase: Phase
    module: str | None  # whose backward is running
    gradients: int
    fixed: int  # the rest that does not depend on the batch
    saved: int  # for backward, and growing with the batch
    passing: int  # inputs, outputs, the KV cache and temporaries, also growing with the batch
    # Shares of the above, which a change would act on.
    cache: int = 0  # cached keys and values
    logits: int = 0  # the logits and what their loss makes of them
    squared: int = 0  # attention's scores, which grow with the square of the sequence length
    unseen: int = 0  # the batch's temporaries, of which only the sum was measured
    narrowed: int = 0  # what half precision would take off the batch's tensors
    unexplained: int = 0  # of `fixed`: measured, and more than the step's tensors can account for

    @property
    def for_batch(self) -> int:
        return self.saved + self.passing

    @property
    def size(self) -> int:
        return self.gradients + self.fixed + self.for_batch


@dataclass(frozen=True, eq=False)
class StepParts:
    """On one device."""

    device: str
    moments: list[StepMoment]  # in the order of the step
    basis: Basis = "measured"
    work: Work = "training"
    framework: Framework = "torch"
    parameters: int = 0
    gradients: int = 0
    optimizer: int = 0
    optimizer_name: str = ""
    activations: int = 0
    weight_copies: int = 0  # of the activations: what autocast and the like make of the parameters
    weights_to_narrow: int = 0  # the float32 weights that half precision would replace, or in training copy
    has_bfloat16: bool = True  # the device's fast kernels take it
    kv_cache: int = 0
    outputs: int = 0  # of a pass that builds no graph
    tensors: list[PeakTensors] = field(default_factory=list)
    small_block: int = 0  # a quarter of the activations' bytes are in storages no larger than this
    modules: dict[str, int] = field(default_factory=dict)  # activations, by the innermost module that saved them
    module_inputs: dict[str, int] = field(default_factory=dict)  # of every module that ran, in that order
    module_types: dict[str, str] = field(default_factory=dict)
    is_checkpointed: bool = False
    hides_peak: bool = False  # in what reentrant checkpoints recompute, which no graph shows
    lacks_backward: bool = False  # graphs were built, and none was used
    batch_size: int | None = None
    sequence_length: int | None = None
    prompt_length: int | None = None  # of a generation
    kept_by: list[str] = field(default_factory=list)  # of a step that ran out: the variables that still have its graph
    other: int = 0  # held beside the step; on the host, all the rest of the process
    capacity: int | None = None  # for the step and `other` together
    limit: str = ""
    ran_out: bool = False


class Variable(NamedTuple):
    name: str
    size: int
    origin: Origin


@dataclass(frozen=True)
class Refusal:
    """What torch's out-of-memory error says. None stands for what it does not say."""

    device: str  # "cuda" alone where the card is not named
    requested: int | None = None
    total: int | None = None
    free: int | None = None
    allowed: int | None = None  # by the memory fraction, or MPS's watermark
    allocated: int | None = None
    cached: int | None = None
    in_process: int | None = None  # with the context

    @property
    def is_capped(self) -> bool:
        """Whether the card had the room, and the process was not allowed to take it."""
        return self.allowed is not None and (self.free or 0) > (self.requested or 0)

    @property
    def limit(self) -> int | None:
        return self.allowed if self.is_capped else self.total


@dataclass(frozen=True)
class Shortage:
    """A device at the moment of a failed allocation."""

    refusal: Refusal
    allocated: int
    cached: int
    capacity: int | None  # what torch could have reserved
    step: int  # of `allocated`
    variables: list[Variable]  # of the rest, the largest first
    phase: Phase | None  # None outside a step
