"""What an iteration was working on: the sizes of its variables, and the name of its sample."""

from __future__ import annotations

import math
import pathlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

from jupyter_memlens._platform.runtime.objects import class_name, instance_variables, is_a, loaded_class
from jupyter_memlens._platform.runtime.tensors import TensorReader, plain_tensors
from jupyter_memlens._source.loops import LoopSite
from jupyter_memlens._source.privacy import key_text, may_be_shown

_NAMES_A_SAMPLE = re.compile(r"(^|_)(u?u?ids?|idx|index|key|name|path|file|filename|fname|url)s?$", re.IGNORECASE)
_NAMES_AN_ID_OR_PATH = re.compile(r"(^|_)(u?u?id|path|file|filename|fname)s?$", re.IGNORECASE)
_FILE_NAME = re.compile(r"(?!.*://)[^?=\n]*\.[A-Za-z][A-Za-z0-9]{0,7}")  # with a suffix, and no address
_MOST_VARIABLES = 24
_MOST_PARTS = 12
_MOST_TEXTS = 4096
_LONGEST_LABEL = 120


def describe_iteration(site: LoopSite, variables: Mapping[str, Any]) -> tuple[dict[str, float], str | None]:
    quantities: dict[str, float] = {}
    labels: list[tuple[int, str]] = []
    with plain_tensors():
        sizes = _Sizes()
        for name in site.assigned[:_MOST_VARIABLES]:
            is_target = name in site.targets
            for path, last, value in _parts(name, name, variables.get(name), depth=2 if is_target else 1):
                quantities.update(sizes.of(path, value))
                if rank := _rank_as_label(last, value, is_target):
                    labels.append((rank, f"{path} = {_quoted(value)}"))
    return quantities, max(labels, key=lambda label: label[0])[1] if labels else None


def measure(expression: str, value: Any) -> dict[str, float]:
    """The quantities in the value of a `--watch` expression. The user asked for it, so it may be converted."""
    with plain_tensors():
        sizes = dict(_Sizes().of(expression, value))
    if is_a(value, tuple) and all(type(part) is int for part in value):  # a shape
        return {f"{expression}[{at}]": part for at, part in enumerate(value)}
    if sizes or not hasattr(value, "__float__"):
        return sizes
    number = float(value.detach() if hasattr(value, "detach") else value)
    return {expression: number} if math.isfinite(number) else {}


def _parts(path: str, last: str, value: Any, depth: int) -> Iterator[tuple[str, str, Any]]:
    yield path, last, value
    if depth == 0:
        return
    inner: list[tuple[str, str, Any]] = []
    if is_a(value, dict) and dict.__len__(value) <= _MOST_PARTS:
        inner = [(f"{path}[{key_text(key)}]", key, part) for key, part in list(dict.items(value)) if type(key) is str]
    elif (is_a(value, tuple) and tuple.__len__(value) <= _MOST_PARTS) or (type(value) is list and len(value) <= 4):
        parts = value if type(value) is list else tuple.__iter__(value)
        inner = [(f"{path}[{at}]", "", part) for at, part in enumerate(parts)]
    elif depth > 1 and len(attributes := instance_variables(value)) <= _MOST_PARTS:
        inner = [(f"{path}.{key}", key, part) for key, part in list(attributes.items()) if type(key) is str]
    for child in inner:
        yield from _parts(*child, depth - 1)


class _Sizes:
    def __init__(self) -> None:
        self._reader = TensorReader()
        self._array: Any = loaded_class("numpy", "ndarray")
        self._integer = loaded_class("numpy", "integer")
        self._frame = loaded_class("pandas", "DataFrame")

    def of(self, path: str, value: Any) -> Iterator[tuple[str, float]]:
        cls = type(value)
        if (cls is int and abs(value) < 2**53) or is_a(value, self._integer):
            yield path, int(value)
        elif id(cls) in _SIZED or cls is self._frame:
            yield f"len({path})", len(value)
            if (
                (cls is list or cls is tuple)
                and 0 < len(value) <= _MOST_TEXTS
                and set(map(id, map(type, value))) == {id(str)}
            ):
                yield f"max(map(len, {path}))", max(map(len, value))  # a batch is padded to its longest text
        elif shape := self._shape(value):
            yield from ((f"{path}.shape[{at}]", size) for at, size in enumerate(shape))
            if len(shape) > 1:
                yield f"{path}.size" if is_a(value, self._array) else f"{path}.numel()", math.prod(shape)

    def _shape(self, value: Any) -> list[int] | None:
        if is_a(value, self._reader.cls):
            return self._reader.shape(value)
        return list(self._array.shape.__get__(value)) if is_a(value, self._array) else None


_SIZED = {id(cls) for cls in (list, tuple, dict, set, str, bytes, bytearray)}


def _rank_as_label(name: str, value: Any, is_target: bool) -> int:
    """How well a value names the sample, or 0 where it does not, or may be a secret."""
    is_path = is_a(value, pathlib.PurePath) and class_name(type(value)).endswith(("PosixPath", "WindowsPath"))
    is_text = is_path or (type(value) is str and len(value) < 4 * _LONGEST_LABEL)
    if _NAMES_A_SAMPLE.search(name) and (is_text or (type(value) is int and abs(value) < 2**64)):
        rank = 3 + is_text
    else:
        rank = 2 if is_path else int(is_text and is_target)
    if rank and type(value) is str and not _is_no_secret(name, value):
        return 0
    return rank


def _is_no_secret(name: str, text: str) -> bool:
    """A loop may also run over keys, tokens and signed addresses."""
    return bool(_NAMES_AN_ID_OR_PATH.search(name) or _FILE_NAME.fullmatch(text)) or may_be_shown(text)


def _quoted(value: Any) -> str:
    return repr(value if type(value) is int else str(value)[-_LONGEST_LABEL:])
