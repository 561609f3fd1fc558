"""Reading another thread's stack."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Iterator
from itertools import accumulate, chain, compress, repeat, starmap, takewhile
from operator import attrgetter, methodcaller
from types import CodeType
from typing import Any

from jupyter_memlens._platform.runtime import interpreter


def places_of(thread: int) -> list[tuple[CodeType, int | None]]:
    """Another thread's stack, innermost first.

    It is one C call, so that the thread cannot run meanwhile: a frame that ended while held here would keep its locals.
    The collector is off inside it, since a collection in `sys._current_frames` can deadlock (cpython issue 106883).
    """
    if not interpreter.IS_KNOWN:
        return []
    innermost = map(methodcaller("get", thread), _once(sys._current_frames))
    frames: Iterator[Any] = accumulate(chain(innermost, repeat("f_back")), getattr)
    places = map(attrgetter("f_code", "f_lineno"), takewhile(bool, frames))
    was_enabled: list[bool] = []
    pause = chain(map(was_enabled.extend, [_once(gc.isenabled)]), _once(gc.disable))
    resume = starmap(gc.enable, compress([()], was_enabled))
    return list(filter(None, chain(pause, places, resume)))


def _once(function: Callable[[], Any]) -> Iterator[Any]:
    return starmap(function, [()])
