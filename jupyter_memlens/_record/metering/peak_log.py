"""A bounded record of how high iterations peak: the worst ones, and an even sample of the rest."""

from __future__ import annotations

import statistics
from collections import deque

from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.run import Peak
from jupyter_memlens._recording.thresholds import SMALLEST_SPIKE

_WORST = 8
_SAMPLED = 128
_ENOUGH_FOR_USUAL = 7
_SOME, _FEW = (12, 4), (6, 16)  # described while no peak stands out: the first so many, then one in so many


class PeakLog:
    def __init__(self) -> None:
        self._sampled: list[Peak] = []
        self._worst: list[Peak] = []
        self._recent: deque[int] = deque(maxlen=15)
        self._every = 1
        self._offered = 0
        self._usual = 0
        self.spike_level = SMALLEST_SPIKE

    def stands_out(self, size: int) -> bool:
        """Whether a peak is far enough above the usual one to pay for denser readings."""
        return size > self.spike_level + thresholds.NOTABLE

    @property
    def has_spikes(self) -> bool:
        """Whether a peak stands out beyond the first iteration, whose rise may be only warm-up."""
        return any(peak.iteration > 0 and self.stands_out(peak.size) for peak in self._worst)

    def wants(self, size: int, *, is_minor: bool) -> bool:
        """Describing an iteration costs more than a reading, so where no peak stands out, few are described."""
        self._offered += 1
        self._recent.append(size)
        # Sparse samples miss peaks. Were the usual one to fall with them, every peak caught would pass for a spike.
        floor = self._usual if self._offered > _ENOUGH_FOR_USUAL else 0
        self._usual = max(floor, statistics.median_low(self._recent))
        self.spike_level = max(SMALLEST_SPIKE, round(1.5 * self._usual))
        first, one_in = _FEW if is_minor else _SOME
        is_quiet = not self.has_spikes and self._offered > first and self._offered % one_in
        return self._is_among_worst(size) or (self._offered % self._every == 0 and not is_quiet)

    def _is_among_worst(self, size: int) -> bool:
        return size >= SMALLEST_SPIKE and (len(self._worst) < _WORST or size > self._worst[-1].size)

    def add(self, peak: Peak) -> None:
        if self._is_among_worst(peak.size):
            self._worst = sorted([*self._worst, peak], key=lambda each: -each.size)[:_WORST]
        if self._offered % self._every == 0:
            self._sampled.append(peak)
        if len(self._sampled) > _SAMPLED:
            self._sampled, self._every = self._sampled[1::2], 2 * self._every

    def peaks(self) -> list[Peak]:
        by_iteration = {peak.iteration: peak for peak in (*self._sampled, *self._worst)}
        return [by_iteration[iteration] for iteration in sorted(by_iteration)]
