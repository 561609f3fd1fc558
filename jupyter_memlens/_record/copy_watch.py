"""When to find out which container's pages the workers are copying."""

from __future__ import annotations

from dataclasses import replace
from types import FrameType

from jupyter_memlens._loops.loop import Loop
from jupyter_memlens._platform.probes.pages import PageMap
from jupyter_memlens._platform.probes.procfs import linux_readers
from jupyter_memlens._record.investigation.inspector import SHALLOW, Instruments
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.readings import WorkerGrowth
from jupyter_memlens._recording.workers import CopiedContainer, copied_by
from jupyter_memlens._remote.copied_pages import find_copied

_GOLDEN_RATIO = 0.618  # its multiples spread evenly between 0 and 1
_MOST_MAPS = 24  # first ones of a pair; each epoch may have new workers
_CLEAR_SHARE = 0.5  # of the copied pages; with less, it may have been the worker's warm-up


class CopyWatch:
    """It compares two maps of one worker's pages, twice as far apart each time, until a container stands out."""

    def __init__(self, instruments: Instruments) -> None:
        self._instruments = instruments
        self.found: list[CopiedContainer] = []
        self._before: tuple[WorkerGrowth, PageMap] | None = None
        self._pair: tuple[PageMap, PageMap] | None = None
        self._distance = thresholds.MOVED
        self._attempts = 0
        self._maps_left = _MOST_MAPS

    def follow(self, growing: list[WorkerGrowth]) -> None:
        """From any thread, so that it does not miss workers that live within one iteration."""
        copying = {each.pid: each for each in growing if copied_by(each) > thresholds.MOVED}
        is_known = any(each.share >= _CLEAR_SHARE for each in self.found)
        if is_known or self._pair or self._maps_left < 0 or not copying or not linux_readers():
            return
        if self._before is None or self._before[0].pid not in copying:
            self._begin(max(copying.values(), key=copied_by))
            return
        worker, before = self._before
        if copied_by(copying[worker.pid]) - copied_by(worker) > self._distance:
            self._pair, self._before = (before, PageMap(worker.pid)), None
            self._distance *= 2

    def _begin(self, worker: WorkerGrowth) -> None:
        self._before = worker, PageMap(worker.pid)
        self._maps_left -= 1

    def explain(self, loop: Loop | None, frame: FrameType | None) -> None:
        """On the run's thread."""
        if self._pair is None:
            return
        inspector = self._instruments.inspector
        self._attempts += 1
        try:
            with inspector.working("looking for what the workers copy"):
                scope = inspector.scope(loop, frame)
                snapshot = inspector.snapshot(scope, replace(SHALLOW, spares_pages=True))
                self.found = find_copied(snapshot, scope, *self._pair, self._attempts * _GOLDEN_RATIO % 1) or self.found
        finally:
            self._pair = None
