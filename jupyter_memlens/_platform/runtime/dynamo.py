"""Keeping torch.compile away from our callbacks, which run in the middle of compiled functions.

It takes every Python frame that starts there for the user's, and would compile those that are given a tensor.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any, TypeVar

from jupyter_memlens._platform.runtime.collector import tracked_objects
from jupyter_memlens._source.ownership import is_ours

_Function = TypeVar("_Function", bound=Callable[..., Any])
_unmarked: list[CodeType] = []


def never_compiled(function: _Function) -> _Function:
    """Notes a callback for `mark_callbacks`, which then marks all our code anew. A module imported late needs one."""
    _unmarked.append(function.__code__)
    return function


def mark_callbacks() -> None:
    """Does nothing until torch is imported, which the cell itself may do, so it is called again and again."""
    if not _unmarked or "torch._C" not in sys.modules:
        return
    with contextlib.suppress(AttributeError, TypeError, IndexError):  # a private interface, and two threads
        frames = sys.modules["torch._C"]._dynamo.eval_frame
        if hasattr(frames, "set_code_exec_strategy"):  # torch 2.7 and later can skip their callees too
            skip = frames._FrameAction.SKIP
            while True:
                frames.set_code_exec_strategy(_unmarked.pop(), frames._FrameExecStrategy(skip, skip))
        for code in _all_our_code():
            frames.skip_code(code)
        _unmarked.clear()


def _all_our_code() -> Iterator[CodeType]:
    functions = tracked_objects({id(FunctionType)})
    waiting = [function.__code__ for function in functions if is_ours(str(function.__globals__.get("__file__")))]
    while waiting:
        yield (code := waiting.pop())
        waiting += [constant for constant in code.co_consts if type(constant) is CodeType]
