"""At which iterations a loop gets a checkpoint. It goes by counts and bytes alone, so it is the same on any machine.

Checkpoints are spaced geometrically: with a density of 4, the next one comes when the count has grown by a quarter.
Costs are in the units of `CheckpointReader.cost`, of which a million take up to half a second.
"""

from __future__ import annotations

from dataclasses import dataclass

from jupyter_memlens._diagnose.growth import movement
from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.readings import Reading

_CALM_DENSITY = 4
_MOVING_DENSITY = 48
_RSS_DENSITY = 8  # of the quick readings that bring a checkpoint forward
_COST_OF_CALM_RUN = 1_400_000  # after which a calm loop gets a checkpoint only as its count doubles
_COST_OF_DENSITY = 1_800_000  # a moving loop's density is at most this over the cost of a checkpoint
_MOST_ENTRIES = 32  # into one loop, that get a checkpoint at each end


@dataclass
class Allowance:
    """What the checkpoints of a run's calm loops have cost so far."""

    spent: int = 0

    @property
    def is_used_up(self) -> bool:
        return self.spent >= _COST_OF_CALM_RUN


class LoopSchedule:
    """`is_essential` marks a loop that the user has written into the cell or chosen. Others may be incidental."""

    def __init__(self, allowance: Allowance, *, is_essential: bool) -> None:
        self._allowance = allowance
        self._is_essential = is_essential
        self._latest: int | None = None  # the count at the latest checkpoint
        self._next_checkpoint = 1
        self._next_rss = 1
        self._highest_rss: int | None = None
        self._anchor: Reading | None = None  # where memory last came to rest
        self._moved_at = 0

    def is_moving(self, count: int) -> bool:
        """Whether memory has moved in the second half of the iterations so far."""
        return 0 < count < 2 * self._moved_at

    def next_tick(self, total: int | None) -> int:
        """The count at which it has to be asked again."""
        counts = [self._next_checkpoint, self._next_rss]
        if total is not None and total - 1 > (self._latest or 0):
            counts.append(total - 1)
        return min(counts)

    def wants_entry(self, count: int, entries: int) -> bool:
        if entries > _MOST_ENTRIES:
            return False
        return self.is_moving(count) or not self._allowance.is_used_up

    def wants_exit(self, count: int, entries: int) -> bool:
        if entries == 1 and self._is_worth_any(count):
            return True
        return self.wants_entry(count, entries) or self._is_due(count)

    def wants_tick(self, count: int, total: int | None) -> bool:
        """The last iteration is measured by itself, since it often does what no other does."""
        return self._is_due(count) or (count + 1 == total and self._is_worth_any(count))

    def _is_due(self, count: int) -> bool:
        return count >= self._next_checkpoint and self._is_worth_any(count)

    def _is_worth_any(self, count: int) -> bool:
        if self._is_essential or self.is_moving(count):
            return True
        return count >= thresholds.MIN_ITERATIONS or not self._allowance.is_used_up

    def wants_rss(self, count: int) -> bool:
        return count >= self._next_rss

    def note_rss(self, count: int, rss: int) -> bool:
        """Returns whether it has risen so far that a calm loop gets a checkpoint at once."""
        is_scheduled = self.wants_rss(count)
        if is_scheduled:
            self._next_rss = _after(count, _RSS_DENSITY)
            self._next_checkpoint = max(self._next_checkpoint, count + 1)
        if self._highest_rss is None:
            self._highest_rss = rss
        # A tick that the sampler has asked for counts only where the run might not live to see the next one.
        if self.is_moving(count) and is_scheduled:
            return False
        least = thresholds.MOVED if is_scheduled else max(thresholds.ALARM, self._highest_rss // 4)
        return rss > self._highest_rss + least

    def note_checkpoint(self, count: int, reading: Reading, rss: int, cost: int) -> None:
        self._latest = count
        self._highest_rss = max(rss, self._highest_rss or 0)
        if self._anchor and movement(self._anchor, reading) > thresholds.MOVED:
            self._anchor = reading
            self._moved_at = count
        elif count and not self._anchor:  # the first iteration is warm-up
            self._anchor = reading
        if not self.is_moving(count):
            self._allowance.spent += cost
        self._next_checkpoint = _after(count, self._density(count, cost))
        self._next_rss = _after(count, _RSS_DENSITY)

    def _density(self, count: int, cost: int) -> int:
        if self.is_moving(count):
            return max(2, min(_MOVING_DENSITY, _COST_OF_DENSITY // cost))
        return 1 if self._allowance.is_used_up else _CALM_DENSITY


def _after(count: int, density: int) -> int:
    return count + max(1, count // density)
