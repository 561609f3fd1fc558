"""Which loops get an investigation, and when each one moves on."""

from __future__ import annotations

from collections import Counter
from types import FrameType

from jupyter_memlens._loops.loop import Loop
from jupyter_memlens._loops.tracker import LONGEST_STRIDE, LoopTracker, Subscriber
from jupyter_memlens._platform.runtime.tensors import tensor_class
from jupyter_memlens._record.investigation.inspector import Instruments
from jupyter_memlens._record.investigation.investigation import Investigation
from jupyter_memlens._record.investigation.phases import Phase, Tracing, baseline, close, is_hurried
from jupyter_memlens._record.metering.loop_checkpoints import Checkpointer
from jupyter_memlens._recording import thresholds

_WARM_UP = 2  # iterations before the first snapshot
_INVESTIGATED_ANYWAY = 6  # loops; later ones have to grow first
_MOST_INVESTIGATED = 24  # beyond those, only a loop that keeps much
_CLOSED_ANYWAY = 2  # entries into a loop that end with a thorough snapshot; later ones only as it grows further
_CLOSED_AGAIN_AT = 1.2  # times the count at the one before


class Investigator(Subscriber):
    activity = "looking at the heap"

    def __init__(self, tracker: LoopTracker, checkpointer: Checkpointer, instruments: Instruments) -> None:
        self._tracker = tracker
        self._checkpoints = checkpointer.of_loop
        self._instruments = instruments
        self._phases: dict[Loop, Phase] = {}
        self._failed: set[Loop] = set()
        self._closings: Counter[Loop] = Counter()

    @property
    def investigations(self) -> dict[Loop, Investigation]:
        return {loop: phase.investigation for loop, phase in list(self._phases.items())}

    def on_tick(self, loop: Loop, frame: FrameType | None, *, is_last: bool) -> None:
        if phase := self._phases.get(loop):
            phase.end_iteration()
        self._instruments.backward.end_iteration(loop)

    def next_stride(self, loop: Loop, frame: FrameType) -> int:
        phase = self._phases.get(loop)
        checkpoints = self._checkpoints[loop]
        if loop in self._failed or not (checkpoints.is_fresh or isinstance(phase, Tracing)):
            return LONGEST_STRIDE
        with self._instruments.faults.noted(self.activity, then=lambda: self._give_up(loop)):
            if phase:
                self._phases[loop] = phase.advance(frame)
            elif self._is_worth_investigating(loop):
                self._phases[loop] = baseline(loop, checkpoints, self._instruments, frame)
        return 1 if isinstance(self._phases.get(loop), Tracing) else LONGEST_STRIDE

    def on_leave(self, loop: Loop, frame: FrameType | None) -> None:
        self._close(loop, frame, follows_checkpoint=self._checkpoints[loop].is_fresh)

    def close_active(self, frame: FrameType) -> None:
        """Before the run is stopped, while the locals of its functions still exist."""
        for loop in self._tracker.active:
            with self._instruments.faults.noted(self.activity):
                self.on_tick(loop, frame, is_last=True)
                self._close(loop, frame)

    def stop(self) -> None:
        self._phases = {loop: phase.finish() for loop, phase in self._phases.items()}

    def _close(self, loop: Loop, frame: FrameType | None, *, follows_checkpoint: bool = False) -> None:
        if phase := self._phases.get(loop):
            self._phases[loop] = phase.finish()
            if self._is_worth_closing(phase.investigation, frame):
                self._closings[loop] += 1
                close(phase.investigation, frame, follows_checkpoint=follows_checkpoint)
        self._watch_graphs_left_by(loop, frame)

    def _watch_graphs_left_by(self, loop: Loop, frame: FrameType | None) -> None:
        """The same function may be called for evaluation here and for training there, so every caller's counts."""
        for each in self.investigations.values():
            graphs = [holding for holding in each.holdings if holding.is_graph and holding.is_owned]
            if graphs and each.loop.site is loop.site:
                scope = self._instruments.inspector.scope(loop, frame)
                self._instruments.backward.watch_leftovers(scope, graphs + each.carriers)

    def _give_up(self, loop: Loop) -> None:
        self._failed.add(loop)
        if phase := self._phases.get(loop):
            self._phases[loop] = phase.finish()

    def _is_worth_closing(self, investigation: Investigation, frame: FrameType | None) -> bool:
        loop = investigation.loop
        has_variables = frame is not None or self._tracker.unnamed[loop].result is not None
        if loop in self._failed or not has_variables or not investigation.has_something_to_explain():
            return False
        if self._closings[loop] < _CLOSED_ANYWAY:
            return True
        has_grown = investigation.since_first_snapshot() > investigation.grown_at_close + thresholds.NOISE
        if self._is_inside_judged_loop(loop) or not (has_grown or investigation.keeps_graphs):
            return False
        return loop.count >= _CLOSED_AGAIN_AT * (investigation.closed_at or 0)

    def _is_worth_investigating(self, loop: Loop) -> bool:
        checkpoints = self._checkpoints[loop]
        grown = checkpoints.rise_since_entry()
        if not self._is_past_warm_up(loop, grown):
            return False
        if loop.is_in_library and loop.total is not None and loop.total < thresholds.MIN_ITERATIONS_WITH_PROOF:
            return False
        if loop.is_chosen or (loop.is_primary and not loop.is_called):
            return True
        has_room = len(self._phases) < _MOST_INVESTIGATED
        if self._is_inside_judged_loop(loop):  # graphs may pile up here, or the run may end in this iteration
            return has_room and grown > (thresholds.MOVED if tensor_class() else thresholds.ALARM)
        if len(self._phases) < _INVESTIGATED_ANYWAY and _may_be_judged(loop):
            return True
        if has_room and (grown > thresholds.MOVED or checkpoints.kept > thresholds.MIN_GROWTH_TO_INSPECT):
            return True
        return checkpoints.kept > thresholds.NOTABLE

    def _is_past_warm_up(self, loop: Loop, grown: int) -> bool:
        if loop.parent is None:
            return loop.count >= _WARM_UP or is_hurried(loop, grown)
        return loop.count - self._checkpoints[loop].count_at_entry >= _WARM_UP

    def _is_inside_judged_loop(self, loop: Loop) -> bool:
        """Whether an outer loop has iterations enough, or will have."""
        for outer in loop.ancestors():
            is_long_enough = outer.count >= 3 if outer.total is None else outer.total >= thresholds.MIN_ITERATIONS
            if outer.is_settled or is_long_enough:
                return True
        return False


def _may_be_judged(loop: Loop) -> bool:
    if loop.total is None and loop.parent is None:
        return True
    return max(loop.total or 0, loop.count) >= thresholds.MIN_ITERATIONS
