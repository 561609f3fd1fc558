"""torch: hooks that pile up, and what `torch.compile` compiles. Its tensors and graphs are read in `_platform`."""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from jupyter_memlens._libraries.library import CompilerWatch, Library, OnCompilation, Remedy
from jupyter_memlens._platform.runtime.frames import frames_from, users_lines
from jupyter_memlens._platform.runtime.objects import instance_variables
from jupyter_memlens._recording.compilations import Compilation, Difference
from jupyter_memlens._recording.traces import CodeLine

_SHAPE = re.compile(r"tensor '(.+?)' (?:size|stride) mismatch at index (\d+)\. expected (\d+), actual (\d+)")
_OBJECT = re.compile(r"___check_(?:obj|type)_id\((.+?), ")
_VALUE = re.compile(r"^\d+/\d+: (.+?) == ")
_VARIABLE = re.compile(r"^[GL]\['(\w+)'\]")
_RESET = "`torch.compiler.reset()` frees all compiled code, at the price of compiling again."


class _Listener:
    """The compiler's callback has the line, and its metrics have the rest once the compilation is over."""

    def __init__(self, callbacks: list[Any], metrics: Any, on_compilation: OnCompilation) -> None:
        self._callbacks = callbacks
        self._metrics = metrics
        self._on_compilation = on_compilation
        self._latest = next(reversed(metrics()), None)
        self._stack: Sequence[CodeLine] = ()
        callbacks.append(self._hear)

    def poll(self) -> None:
        new = list(takewhile(lambda metrics: metrics is not self._latest, reversed(self._metrics())))
        for metrics in reversed(new):
            self._latest = metrics
            if getattr(metrics, "co_name", None) and not metrics.fail_type:
                difference = _difference(getattr(metrics, "recompile_reason", None) or "")
                self._on_compilation(Compilation("torch", metrics.co_name, self._stack, difference))

    def close(self) -> None:
        with contextlib.suppress(ValueError):  # a reset has cleared the callbacks
            self._callbacks.remove(self._hear)

    def _hear(self, *details: object) -> None:
        """An exception from here would be raised in the user's code."""
        with contextlib.suppress(Exception):
            self.poll()
            self._stack = users_lines((frame.f_code, frame.f_lineno) for frame in frames_from(sys._getframe()))[::-1]


def _difference(failed_guard: str) -> Difference | None:
    """The guard's text may have the user's values in it, so only its variable and its sizes are taken."""
    if shape := _SHAPE.search(failed_guard):
        name, axis, earlier, later = shape.groups()
        return Difference(
            f"`{_variable(name)}` had a new shape: {later} after {earlier} in dimension {axis}",
            f"Pad the inputs to a few sizes, or compile with `torch.compile(..., dynamic=True)`. {_RESET}",
        )
    if other := _OBJECT.search(failed_guard):
        return Difference(
            f"`{_variable(other[1])}` was a new function or object",
            f"Make it once, outside the loop, and pass what changes as a tensor. {_RESET}",
        )
    if value := _VALUE.search(failed_guard):
        return Difference(
            f"`{_variable(value[1])}` had a new value, which the compiler takes for a constant",
            f"Pass it as a tensor, as in `torch.tensor(value)`. {_RESET}",
        )
    return None


def _variable(source: str) -> str:
    return _VARIABLE.sub(r"\1", source)


def _watch_compiler(on_compilation: OnCompilation) -> CompilerWatch | None:
    handler = instance_variables(sys.modules.get("torch._dynamo.callback")).get("callback_handler")
    metrics = instance_variables(sys.modules.get("torch._dynamo.utils")).get("get_compilation_metrics")
    return _Listener(handler.start_callbacks, metrics, on_compilation) if handler and metrics else None


LIBRARY = Library(
    "torch",
    remedies=(
        Remedy(
            "A hook is registered again and again, and each one stays. Register it once, outside the loop, or call "
            "`.remove()` on its handle when you are done.",
            keeps=("._forward_hooks", "._forward_pre_hooks", "._backward_hooks"),
        ),
    ),
    watch_compiler=_watch_compiler,
)
