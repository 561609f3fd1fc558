"""Keeping torch.compile away from our callbacks, which run in the middle of compiled functions.

It takes every Python frame that starts there for the user's, and would compile those that are given a tensor.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])
_unmarked: list[CodeType] = []


def never_compiled(function: _Function) -> _Function:
    _unmarked.append(function.__code__)
    return function


def mark_callbacks() -> None:
    """Does nothing until torch is imported, which the cell itself may do, so it is called again and again."""
    if _unmarked and (frames := sys.modules.get("torch._C._dynamo.eval_frame")):
        with contextlib.suppress(AttributeError, TypeError, IndexError):  # a private interface, and two threads
            while True:
                _mark(frames, _unmarked.pop())


def _mark(frames: Any, code: CodeType) -> None:
    if hasattr(frames, "set_code_exec_strategy"):  # torch 2.7 and later can skip its callees too
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(code, frames._FrameExecStrategy(skip, skip))
    else:
        frames.skip_code(code)
