"""Reading frames and code without changing what the user's code sees."""

from __future__ import annotations

import ctypes
import dis
import inspect
import sys
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from itertools import count
from operator import attrgetter
from types import CellType, CodeType, FrameType, TracebackType
from typing import Any

from jupyter_memlens._platform.runtime import interpreter
from jupyter_memlens._platform.runtime.arrays import items_of, referents_of
from jupyter_memlens._platform.runtime.dynamo import never_compiled
from jupyter_memlens._recording.traces import CodeLine
from jupyter_memlens._source.ownership import is_ours, is_users

GENERATORS = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
RESUMABLE = GENERATORS | inspect.CO_COROUTINE

_POINTER = ctypes.sizeof(ctypes.c_void_p)
_YIELDS = {dis.opmap[name] for name in ("YIELD_VALUE", "YIELD_FROM") if name in dis.opmap}
_ITERATES = {dis.opmap[name] for name in ("FOR_ITER", "SEND", "YIELD_FROM") if name in dis.opmap}
_JUMPS_BACK = {opcode for name, opcode in dis.opmap.items() if "BACKWARD" in name and "NO_INTERRUPT" not in name}


def frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def without_recursion(frames: Sequence[FrameType], but: Container[int] = ()) -> list[FrameType]:
    """Of each function, only its first and its last frame, and those whose ids are in `but`."""
    codes = list(map(id, map(attrgetter("f_code"), frames)))
    positions = range(len(frames))
    ends = {
        *dict(zip(codes, positions, strict=True)).values(),
        *dict(zip(codes[::-1], positions[::-1], strict=True)).values(),
    }
    return [frame for position, frame in enumerate(frames) if position in ends or id(frame) in but]


def frames_of(trace: TracebackType | None) -> list[FrameType]:
    """Outermost first."""
    frames = []
    while trace is not None:
        frames.append(trace.tb_frame)
        trace = trace.tb_next
    return frames


def was_raised_by_c_code(error: BaseException) -> bool:
    """Whether it came from a call or an operator, and not from a `raise` statement."""
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    return trace is not None and trace.tb_frame.f_code.co_code[trace.tb_lasti] != dis.opmap["RAISE_VARARGS"]


def end_traceback_before_our_frames(error: BaseException) -> None:
    last_foreign = trace = error.__traceback__
    while trace is not None:
        if not is_ours(trace.tb_frame.f_code.co_filename):
            last_foreign = trace
        trace = trace.tb_next
    if last_foreign:
        last_foreign.tb_next = None


def calling_frame() -> FrameType:
    """The innermost frame that is not ours."""
    frame = sys._getframe(1)
    while frame.f_back and is_ours(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


class _Tag(float):
    """Stands in for a trace function that does nothing, so that it goes when its frame does."""

    @never_compiled
    def __call__(self, frame: FrameType, event: str, argument: Any) -> None:
        pass


def first_seen(frame: FrameType, now: float) -> float | None:
    """When this was first asked of a frame, whose id the next call may well have. None for one that is traced."""
    if frame.f_trace is None:
        frame.f_trace = _Tag(now)
    return frame.f_trace if isinstance(frame.f_trace, _Tag) else None


def is_traced(frame: FrameType) -> bool:
    return frame.f_trace is not None and not isinstance(frame.f_trace, _Tag)


def function_of(code: CodeType) -> str:
    return getattr(code, "co_qualname", code.co_name).replace(".<locals>", "")


def users_lines(places: Iterable[tuple[CodeType, int | None]]) -> list[CodeLine]:
    lines = (CodeLine(code.co_filename, line or 0, function_of(code)) for code, line in places)
    return [line for line in lines if is_users(line.filename)]


def is_top_level(code: CodeType) -> bool:
    """A module's or a cell's own statements, which IPython 7.34, as on Colab, names "<cell line: 3>"."""
    return code.co_name.startswith(("<module>", "<cell line"))


def is_import(code: CodeType) -> bool:
    return code.co_filename.startswith("<frozen importlib")


def may_loop(code: CodeType) -> bool:
    """Python 3.10 has no opcode that tells."""
    return not _JUMPS_BACK or not _JUMPS_BACK.isdisjoint(code.co_code[::2])


def is_suspending(frame: FrameType) -> bool:
    """At a trace function's return event: the frame only yields or awaits."""
    if not frame.f_code.co_flags & RESUMABLE:
        return False
    end = frame.f_lasti + (3 if interpreter.REWINDS_TO_AWAIT else 1)
    return not _YIELDS.isdisjoint(frame.f_code.co_code[frame.f_lasti : end : 2])


def is_iterating(frame: FrameType) -> bool:
    """At a trace function's exception event: it is only the end of an iterator or of an await."""
    return frame.f_code.co_code[frame.f_lasti] in _ITERATES


def ends_handler(code: CodeType, offset: int) -> bool:
    """The instruction lets go of the exception that an `except` block has handled, also as `except ... as error`."""
    names = [dis.opname[opcode] for opcode in code.co_code[offset : offset + 4 : 2]]
    return names[0] == "POP_EXCEPT" or (names[0].startswith("STORE_") and names[-1].startswith("DELETE_"))


def frame_variables(frame: FrameType) -> dict[str, Any]:
    """A copy of a function's locals. The frame must be on this thread's stack, or not be running."""
    if not interpreter.IS_KNOWN:
        return {}
    if not interpreter.HAS_LOCALS_PROXY:
        return _read_slots(frame)
    variables = frame.f_locals
    return dict(items_of(variables)) if type(variables) is _LOCALS_PROXY else {}


def is_returning(frame: FrameType) -> bool:
    """At the event for a frame's end: whether it returns, and is not left by an exception."""
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] in ("RETURN_VALUE", "RETURN_CONST")


def _read_slots(frame: FrameType) -> dict[str, Any]:
    """Straight from the frame's memory, since `f_locals` is not safe here."""
    if _FIRST_SLOT is None:
        return {}
    code, variables = frame.f_code, {}
    cells = code.co_cellvars + code.co_freevars
    names = code.co_varnames + cells
    if interpreter.HAS_SPLIT_FRAMES:  # an argument that is a cell has one slot, not two
        names = (*dict.fromkeys(code.co_varnames + code.co_cellvars), *code.co_freevars)
    for address, name in zip(count(_data_of(frame) + _FIRST_SLOT, _POINTER), names, strict=False):
        if _pointer_at(address):
            value = ctypes.py_object.from_address(address).value
            is_cell = name in cells and type(value) is CellType
            for content in referents_of(value) if is_cell else (value,):
                variables[name] = content
    return variables


def replace_iterator(frame: FrameType, wrap: Callable[[Iterator[Any]], Iterator[Any]]) -> bool:
    """At the line event of a `for` that is about to fetch an item. False anywhere else, and nothing is changed."""
    if not interpreter.HAS_OPEN_STACK or _FIRST_SLOT is None:
        return False
    opcodes = frame.f_code.co_code[frame.f_lasti :: 2]
    if next(opcode for opcode in opcodes if opcode != dis.EXTENDED_ARG) != dis.opmap["FOR_ITER"]:
        return False
    slots = _data_of(frame) + _FIRST_SLOT
    height = ctypes.c_int.from_address(slots - _POINTER).value
    if height <= frame.f_code.co_nlocals:
        return False
    top = slots + (height - 1) * _POINTER
    iterator: Any = ctypes.py_object.from_address(top).value
    wrapper = wrap(iterator)
    # In this order an interrupt at any point can only leak a reference.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(wrapper))
    ctypes.c_void_p.from_address(top).value = id(wrapper)
    ctypes.pythonapi.Py_DecRef(ctypes.py_object(iterator))
    return True


def _pointer_at(address: int) -> int:
    return ctypes.c_void_p.from_address(address).value or 0


def _data_of(frame: FrameType) -> int:
    if interpreter.HAS_SPLIT_FRAMES:
        return _pointer_at(id(frame) + object.__basicsize__ + _POINTER)  # the field after `f_back`
    return id(frame)


def _ended_frame(first_local: object) -> FrameType:
    return sys._getframe()


def _find_first_slot() -> int | None:
    """A frame that has ended has its locals at the end of its own object, which gives their offset in any frame."""
    marker = object()
    frame = _ended_frame(marker)
    end = id(frame) + FrameType.__basicsize__
    address = next((each for each in (end - _POINTER, end) if _pointer_at(each) == id(marker)), None)
    return None if address is None else address - _data_of(frame)


_LOCALS_PROXY = type(_ended_frame(None).f_locals) if interpreter.IS_KNOWN else None
_FIRST_SLOT = _find_first_slot() if interpreter.IS_KNOWN and not interpreter.HAS_LOCALS_PROXY else None
