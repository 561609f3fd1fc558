"""The parts of a training step, and the state of a device that has run out."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from jupyter_memlens._report.model import Phase

Basis = Literal["measured", "estimated", "partial"]
Origin = Literal["earlier", "own", "history"]  # a variable of an earlier cell or of this one, or IPython's


class StepMoment(NamedTuple):
    """What a step holds at one point, beside the parameters and the optimizer's state."""

    phase: Phase
    module: str | None  # whose backward is running
    gradients: int
    fixed: int  # the rest that does not depend on the batch
    saved: int  # for backward, and growing with the batch
    passing: int  # inputs, outputs and temporaries, also growing with the batch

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
    parameters: int = 0
    gradients: int = 0
    optimizer: int = 0
    optimizer_name: str = ""
    activations: int = 0
    weight_copies: int = 0  # of the activations: what autocast and the like make of the parameters
    single_precision: int = 0  # of the activations: float32 that autocast could halve; 0 where it is on already
    small_block: int = 0  # a quarter of the activations' bytes are in storages no larger than this
    modules: dict[str, int] = field(default_factory=dict)  # activations, by the innermost module that saved them
    module_inputs: dict[str, int] = field(default_factory=dict)  # of every module that ran, in that order
    module_types: dict[str, str] = field(default_factory=dict)
    is_checkpointed: bool = False
    hides_peak: bool = False  # in what reentrant checkpoints recompute, which no graph shows
    lacks_backward: bool = False  # graphs were built, and none was used
    batch_size: int | None = None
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
