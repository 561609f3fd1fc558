"""How high a step peaks, as it is or with changes, and how large its batch and its sequences may be."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable

from jupyter_memlens._recording import thresholds
from jupyter_memlens._recording.readings import HOST
from jupyter_memlens._recording.steps import StepMoment, StepParts

# The share of the room that a batch is planned to fill. Allocators cannot use every gap between their blocks.
_USABLE_ON_DEVICE = 0.9
_USABLE_IN_GENERATION = 0.8  # the cache is copied at every token, and `generate` keeps scores outside the model
_USABLE_ON_HOST = 0.8
# On glibc such tensors had up to 3 times their size resident, and the guard wants room for one more step above that.
_USABLE_IN_HEAP = 1 / (3 + 1)
_LARGEST_IN_HEAP = 32 * 2**20  # malloc maps a larger block by itself, and hands it back whole
_FAR = 4  # times the batch that was measured, whose temporaries were too brief to be seen in full
_USABLE_WHEN_FAR = 0.92  # of the above
_WITHIN_ERROR = 0.1  # of the peak
_LONGEST_SEQUENCE = 10**7


def peak_of(parts: StepParts, moments: Iterable[StepMoment] | None = None) -> int:
    """Of the step's own tensors."""
    return parts.parameters + parts.optimizer + max(each.size for each in moments or parts.moments)


def room_of(parts: StepParts) -> int | None:
    """For the step's own tensors."""
    return None if parts.capacity is None else parts.capacity - parts.other


def with_batch_scaled(moments: Iterable[StepMoment], share: float) -> list[StepMoment]:
    return [
        moment._replace(saved=round(share * moment.saved), passing=round(share * moment.passing)) for moment in moments
    ]


def with_length_scaled(moments: Iterable[StepMoment], share: float) -> list[StepMoment]:
    """Unseen temporaries may be attention's scores. They are taken to be, where that promises less."""
    scaled = []
    for moment in moments:
        squared = moment.squared + (moment.unseen if share > 1 else 0)
        [linear] = with_batch_scaled([moment], share)
        scaled.append(linear._replace(passing=linear.passing + round(squared * (share**2 - share))))
    return scaled


def lowered(moments: Iterable[StepMoment], saving: Callable[[StepMoment], float]) -> list[StepMoment]:
    return [moment._replace(passing=moment.passing - round(saving(moment))) for moment in moments]


def unexplained_in(parts: StepParts) -> int:
    """The part of the peak that the step's tensors cannot account for. A little is only the error of the readings."""
    size = max(moment.unexplained for moment in parts.moments)
    return size if size > max(thresholds.SUSPICIOUS, _WITHIN_ERROR * peak_of(parts)) else 0


def _can_be_scaled(parts: StepParts) -> bool:
    return not (parts.basis == "partial" or parts.hides_peak or unexplained_in(parts))


def longest_sequence(parts: StepParts) -> int | None:
    """At its batch size. None where not even one token fits."""
    room = room_of(parts)
    length = parts.sequence_length
    if room is None or length is None or not _can_be_scaled(parts):
        return None

    def is_too_long(tokens: int) -> bool:
        scale = tokens / length
        moments = with_length_scaled(parts.moments, scale)
        usable = _usable(parts, scale)
        return peak_of(parts, with_batch_scaled(moments, 1 / usable)) > room

    longest = bisect_left(range(1, _LONGEST_SEQUENCE), True, key=is_too_long)
    if not parts.ran_out and peak_of(parts) <= room:
        longest = max(longest, length)
    elif longest >= length:  # then something else has taken the room
        return None
    return _rounded_down(longest) if longest > _FAR * length else longest or None


def keeps_enough(shorter: int | None, length: int | None) -> bool:
    """Whether a cut to `shorter` leaves enough of each sequence to be offered beside a smaller batch."""
    return bool(shorter and length and shorter >= thresholds.A_GOOD_PART * length)


def _rounded_down(count: int) -> int:
    """More than two digits would be false precision."""
    return count if count < 1000 else count - count % 10 ** (len(str(count)) - 2)


def accumulating(parts: StepParts) -> list[StepMoment]:
    """From its second part on, an accumulated batch has all the gradients throughout."""
    return [moment._replace(gradients=parts.gradients) for moment in parts.moments]


def largest_batch(parts: StepParts, moments: list[StepMoment] | None = None) -> int | None:
    """0 where no batch is small enough, which even a part of a step can show."""
    room = room_of(parts)
    moments = moments or parts.moments
    if room is None:
        return None
    rooms = [
        (room - parts.parameters - parts.optimizer - (moment.size - moment.for_batch), moment) for moment in moments
    ]
    if any(left < 0 for left, _ in rooms):
        return 0
    shares = [left / each.for_batch for left, each in rooms if each.for_batch]
    if parts.batch_size is None or not _can_be_scaled(parts) or not shares:
        return None
    most = parts.batch_size * min(shares)
    largest = max(math.floor(_usable(parts, min(shares)) * most), int(most >= 1))
    if min(shares) > _FAR:
        largest = _rounded_down(largest)
    if parts.ran_out:
        return largest if largest < parts.batch_size else None  # then something else has taken the room
    return max(largest, parts.batch_size) if most >= parts.batch_size else largest


def _usable(parts: StepParts, scale: float) -> float:
    """`scale` is how many times its own batch would fill the room to the last byte."""
    if parts.device != HOST:
        usable = _USABLE_IN_GENERATION if parts.work == "generation" else _USABLE_ON_DEVICE
        return usable * (_USABLE_WHEN_FAR if scale > _FAR else 1)
    is_in_heap = parts.small_block * scale * _USABLE_ON_HOST < _LARGEST_IN_HEAP
    return _USABLE_IN_HEAP if is_in_heap else _USABLE_ON_HOST
