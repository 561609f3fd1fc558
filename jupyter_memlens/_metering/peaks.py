"""A bounded record of how high iterations peak: the worst ones, and an even sample of the rest."""

from __future__ import annotations

import statistics
from collections import deque

from jupyter_memlens._evidence import Peak
from jupyter_memlens._units import MB

_WORST = 8
_SAMPLED = 128
SMALLEST_SPIKE = 4 * MB


class PeakLog:
    def __init__(self) -> None:
        self._sampled: list[Peak] = []
        self._worst: list[Peak] = []
        self._recent: deque[int] = deque(maxlen=15)
        self._every = 1
        self._offered = 0
        self.spike_level = SMALLEST_SPIKE

    def wants(self, size: int) -> bool:
        """Describing an iteration costs more than a reading, so where no peak is of any size, few are described."""
        self._offered += 1
        self._recent.append(size)
        self.spike_level = max(SMALLEST_SPIKE, round(1.5 * statistics.median_low(self._recent)))
        is_quiet = not self._worst and self._offered > 12 and self._offered % 4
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
