"""Finding loops by sampling the stack: a frame that stays inside a loop statement from one sample to the next."""

from __future__ import annotations

from collections.abc import Iterator
from time import perf_counter
from types import FrameType

from jupyter_memlens._loops.callbacks import may_host_loop
from jupyter_memlens._platform.runtime.frames import first_seen
from jupyter_memlens._platform.runtime.tensors import is_module_call
from jupyter_memlens._source.ownership import Owner, owner_of, package_of

_SHORTEST_WAIT = 0.01
_LONGEST_WAIT = 0.5
_BACKS_OFF = 0.3  # the wait is this share of the time that the search has lasted
_LASTING = 0.015  # seconds
_LASTING_INSIDE_A_LOOP = 0.1
# Their loops are how one operation is carried out, never a person's iterations.
_PLUMBING = frozenset(["torch", "numpy", "pandas", "scipy", "sympy", "matplotlib", "tqdm", "PIL", "packaging"])


class StackSampler:
    def __init__(self) -> None:
        self._since: dict[tuple[int, int], float] = {}  # by the ids of a frame and its code
        self._began = perf_counter()

    def hurry(self) -> None:
        self._began = perf_counter()

    def wait(self) -> float:
        return min(_LONGEST_WAIT, max(_SHORTEST_WAIT, _BACKS_OFF * (perf_counter() - self._began)))

    def lasting(self, stack: list[FrameType], *, is_inside_a_loop: bool) -> list[FrameType]:
        """The frames of `stack` that may run a person's loop, and that earlier samples had too. Outermost first."""
        now = perf_counter()
        keys = {(id(frame), id(frame.f_code)): frame for frame in _eligible(stack)}
        self._since = {key: first_seen(frame, now) or self._since.get(key, now) for key, frame in keys.items()}
        since = now - (_LASTING_INSIDE_A_LOOP if is_inside_a_loop else _LASTING)
        return [frame for key, frame in keys.items() if self._since[key] <= since]


def _eligible(stack: list[FrameType]) -> Iterator[FrameType]:
    """A library's frames count down to where it imports, shows output, or runs a forward pass."""
    is_operation = False
    for frame in stack:
        filename = frame.f_code.co_filename
        owner = owner_of(filename)
        if owner is Owner.USER:
            is_operation = False
            yield frame
        elif not may_host_loop(frame) or is_module_call(frame.f_code):
            is_operation = True
        elif owner is Owner.LIBRARY and not is_operation and package_of(filename) not in _PLUMBING:
            yield frame
