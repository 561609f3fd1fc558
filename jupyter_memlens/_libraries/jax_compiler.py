"""Which function JAX compiles, and what was new about the call. It listens through `jax.monitoring`."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Mapping
from itertools import islice
from types import FrameType, FunctionType
from typing import Any, NamedTuple

from jupyter_memlens._libraries.library import CompilerWatch, OnCompilation
from jupyter_memlens._platform.runtime.frames import frame_variables, frames_from, users_lines
from jupyter_memlens._platform.runtime.objects import class_name, instance_variables, is_a, loaded_class
from jupyter_memlens._recording.compilations import Compilation, Difference
from jupyter_memlens._source.ownership import is_users, package_of
from jupyter_memlens._source.privacy import literal

_COMPILED = "/jax/core/compile/backend_compile_duration"
_MOST_LEAVES = 200  # of one argument
_CLEAR = "`jax.clear_caches()` frees all compiled code, at the price of compiling again."
_PAD = f"Pad the inputs to one size, or to a few. {_CLEAR}"
_PASS_AS_ARRAY = (
    "Take it out of `static_argnums` or `static_argnames`, so that it is passed as an array. If it decides a shape, "
    f"round it up to a few values. {_CLEAR}"
)
_DEFINE_ONCE = f"Define the function and `jit` it once, outside the loop, and pass in what changes. {_CLEAR}"


class _Signature(NamedTuple):
    """What JAX tells calls apart by, as text, by the name of each argument."""

    shapes: dict[str, str]
    static: dict[str, str]


class _Listener:
    def __init__(self, listeners: list[Any], on_compilation: OnCompilation) -> None:
        self._listeners = listeners
        self._on_compilation = on_compilation
        self._earlier: dict[object, _Signature] = {}  # by the function's name and the line that called it
        listeners.append(self._hear)

    def poll(self) -> None:
        pass

    def close(self) -> None:
        with contextlib.suppress(ValueError):  # the user has cleared the listeners
            self._listeners.remove(self._hear)

    def _hear(self, event: str, duration: float, **details: object) -> None:
        """An exception from here would be raised in the user's code."""
        if event == _COMPILED:
            with contextlib.suppress(Exception):
                self._on_compilation(self._describe(list(frames_from(sys._getframe())), details))

    def _describe(self, frames: list[FrameType], details: Mapping[str, object]) -> Compilation:
        stack = users_lines((frame.f_code, frame.f_lineno) for frame in frames)[::-1]
        function = str(details.get("fun_name", "a function")).removeprefix("jit(").removesuffix(")")
        call = next((frame for frame in frames if frame.f_code.co_name == "cache_miss"), None)
        signature = _signature_of(frame_variables(call)) if call else _Signature({}, {})
        key = function, *stack[-1:]
        earlier = self._earlier.get(key)
        self._earlier[key] = signature
        difference = _difference(earlier, signature) if earlier and call else None
        if difference and difference.advice != _PAD and _is_called_by_other_library(frames):
            difference = difference._replace(advice=_CLEAR)  # the `jit` is not the user's to change
        return Compilation("jax", function, stack, difference)


def _is_called_by_other_library(frames: list[FrameType]) -> bool:
    for frame in frames:
        if is_users(frame.f_code.co_filename):
            return False
        if package_of(frame.f_code.co_filename) not in ("jax", "jupyter_memlens", None):
            return True
    return False


def _signature_of(variables: Mapping[str, Any]) -> _Signature:
    function = variables["fun"]
    names = function.__code__.co_varnames[: function.__code__.co_argcount] if type(function) is FunctionType else ()
    options = variables["jit_info"]
    signature = _Signature({}, {})
    for key, value in [*enumerate(variables["args"]), *variables["kwargs"].items()]:
        name = key if type(key) is str else dict(enumerate(names)).get(key, f"args[{key}]")
        if key in options.static_argnums or name in options.static_argnames:
            signature.static[name] = _static_text(value)
        else:
            signature.shapes.update(islice(_shapes_in(name, value), _MOST_LEAVES))
    return signature


def _static_text(value: object) -> str:
    """Only a number is shown. Anything else is the user's data, or has a `repr` that is the user's code."""
    if value is None or type(value) in (bool, int, float):
        return repr(value)
    return f"{class_name(type(value))} {hash(value) if type(value) is str else id(value):x}"


def _shapes_in(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if is_a(value, loaded_class("numpy", "ndarray")) or class_name(type(value)) == "ArrayImpl":
        yield name, f"{value.dtype}{list(value.shape)}"
    elif type(value) is dict:
        for key, item in value.items():
            yield from _shapes_in(f"{name}[{literal(key) or '...'}]", item)
    elif type(value) is list or is_a(value, tuple):
        yield f"len({name})", str(len(value))
        for position, item in enumerate(value):
            yield from _shapes_in(f"{name}[{position}]", item)


def _difference(earlier: _Signature, later: _Signature) -> Difference | None:
    for name, shape in later.shapes.items():
        if earlier.shapes.get(name, shape) != shape:
            return Difference(f"`{name}` had a new shape: {shape} after {earlier.shapes[name]}", _PAD)
    for name, text in later.static.items():
        if earlier.static.get(name, text) != text:
            values = "" if " " in text else f": {text} after {earlier.static[name]}"
            return Difference(f"the static argument `{name}` had a new value{values}", _PASS_AS_ARRAY)
    text = "the arrays had the same shapes, so it was a new function or closure, or an object with a new static field"
    return Difference(text, _DEFINE_ONCE)


def watch_compiler(on_compilation: OnCompilation) -> CompilerWatch | None:
    listeners = instance_variables(sys.modules.get("jax._src.monitoring")).get("_event_duration_secs_listeners")
    return None if listeners is None else _Listener(listeners, on_compilation)
