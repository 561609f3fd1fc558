"""Which of a run's steps are measured: the first ones, and later each that is larger than all before it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from types import FrameType

from jupyter_memlens._platform.runtime.events import CALLEES, NOTHING
from jupyter_memlens._platform.runtime.frames import frames_from

_WARM_UP = 2  # of each kind of step; the first also loads the libraries
_LARGER = 1.05
_LARGER_CACHE = 1.25  # the cache itself is read at every call, so only its temporaries are left to measure
_FEW_CALLS = 32  # of a function, or that it makes on average


class Records:
    """The largest sizes that each kind of step has been measured at."""

    def __init__(self) -> None:
        self._largest: dict[Hashable, tuple[int, ...]] = {}
        self._measured: Counter[Hashable] = Counter()

    def is_new(self, kind: Hashable) -> bool:
        return self._measured[kind] < _WARM_UP

    def is_record(self, kind: Hashable, sizes: tuple[int, ...], *, of_cache: bool = False) -> bool:
        margin = _LARGER_CACHE if of_cache else _LARGER
        largest = self._largest.get(kind)
        return largest is None or any(size > margin * most for size, most in zip(sizes, largest, strict=True))

    def note(self, kind: Hashable, sizes: tuple[int, ...]) -> None:
        self._measured[kind] += 1
        self._largest[kind] = tuple(map(max, sizes, self._largest.get(kind, sizes)))


class WaysToModels:
    """Which functions are listened to between two calls of a model. Before Python 3.12 that slows them.

    They are those that have led to a model or a backward pass, the small ones that those call, and any on its first
    calls. A framework's check for whether to evaluate is such a small one, and leads to a model only after many steps.
    """

    def __init__(self) -> None:
        self._ways: set[int] = set()  # the ids of code, as are the keys below
        self._calls: Counter[int] = Counter()
        self._calls_made: Counter[int] = Counter()

    def learn(self, pass_frame: FrameType) -> None:
        self._ways.update(id(frame.f_code) for frame in frames_from(pass_frame.f_back))

    def interest_in(self, frame: FrameType) -> int:
        code = id(frame.f_code)
        caller = id(frame.f_back.f_code) if frame.f_back else 0
        self._calls[code] += 1
        self._calls_made[caller] += 1
        if code in self._ways or self._calls[code] <= _FEW_CALLS:
            return CALLEES
        is_small = self._calls_made[code] <= _FEW_CALLS * self._calls[code]
        return CALLEES if is_small and caller in self._ways else NOTHING
