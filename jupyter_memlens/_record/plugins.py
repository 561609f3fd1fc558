"""Evidence that only some runs need, gathered beside the investigation of their loops."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import CodeType

from jupyter_memlens._loops.tracker import LoopTracker, Subscriber
from jupyter_memlens._record.guard import Guard
from jupyter_memlens._record.investigation.inspector import Instruments, Setting
from jupyter_memlens._record.investigation.investigator import Investigator
from jupyter_memlens._record.metering.loop_checkpoints import Checkpointer
from jupyter_memlens._recording.run import Recording


@dataclass(frozen=True)
class Options:
    limit: str | None = None
    watches: Mapping[str, CodeType] = field(default_factory=dict)
    peak: bool = False
    native: bool = False
    is_attached: bool = False  # to a process that was running already
    has_sampler: bool = True  # without one, readings and the guard come only between iterations


@dataclass(frozen=True)
class Run:
    """What a plugin works with."""

    options: Options
    setting: Setting
    instruments: Instruments
    tracker: LoopTracker
    checkpointer: Checkpointer
    investigator: Investigator
    guard: Guard
    elapsed: Callable[[], float]


class RecorderPlugin(Subscriber):
    """Making one may raise ValueError for options that it cannot honour.

    It hears of ticks after the investigation, and before the reading. A fault in it becomes a note about `activity`.
    """

    def __init__(self, run: Run) -> None:
        self._run = run

    def start(self) -> None:
        """On the run's thread, before the user's code."""

    def sample(self) -> None:
        """On the sampler's thread, about as often as the run so far is published."""

    def stop(self, error: BaseException | None) -> None:
        """The user's code has ended. The frames of `error` still have their variables."""

    def add_to(self, recording: Recording) -> Recording:
        """Cheap and safe from the sampler's thread while `recording.status` is "running"; afterwards it may be long."""
        return recording

    def close(self) -> None:
        """Leaves nothing behind, whichever of the others were called."""
