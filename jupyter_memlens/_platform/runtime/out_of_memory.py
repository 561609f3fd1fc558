"""Reading torch's out-of-memory errors, whose text alone has the figures of the moment that they were raised."""

from __future__ import annotations

import re

from jupyter_memlens._recording.readings import HOST
from jupyter_memlens._recording.steps import Refusal

_SIZE = r"([\d.]+) ?(bytes|[KMG]i?B)"
_FIGURES = {
    "requested": (rf"[Tt]ried to allocate {_SIZE}", rf"Requested +: {_SIZE}"),
    "total": (rf"total capaci?ty of {_SIZE}", rf"{_SIZE} total capacity", rf"Device limit +: {_SIZE}"),
    "free": (rf"{_SIZE} ?(?:is )?free", rf"Free \(according to CUDA\) *: {_SIZE}"),
    "allowed": (rf"{_SIZE} allowed", rf"max allowed: {_SIZE}"),
    "allocated": (rf"{_SIZE} (?:is allocated by|already allocated)", rf"Currently allocated +: {_SIZE}"),
    "cached": (rf"{_SIZE} is reserved by PyTorch but unallocated",),
    "in_process": (rf"this process has {_SIZE}",),
}
_KINDS = {  # by a part of the text
    "DefaultCPUAllocator": HOST,
    "MPS backend out of memory": "mps",
    "XPU out of memory": "xpu",
    "CUDA out of memory": "cuda",
    "HIP out of memory": "cuda",
    "CUDA error: out of memory": "cuda",
    "would exceed allowed memory": "cuda",  # cudaMallocAsync
}
_INDEX = re.compile(r"(?:GPU|on device) (\d+)")


def refusal_in(error: BaseException | None) -> Refusal | None:
    """None for any other error."""
    if not isinstance(error, RuntimeError) or not error.args or type(error.args[0]) is not str:
        return None
    text = error.args[0]
    device = next((kind for words, kind in _KINDS.items() if words in text), None)
    if device is None:
        return None
    if device not in (HOST, "mps") and (index := _INDEX.search(text)):
        device += f":{index[1]}"
    return Refusal(device, **{name: _figure(text, patterns) for name, patterns in _FIGURES.items()})


def _figure(text: str, patterns: tuple[str, ...]) -> int | None:
    """torch's units are binary, also where it writes GB."""
    for pattern in patterns:
        if match := re.search(pattern, text):
            return round(float(match[1]) * (1 << 10 * "bKMG".index(match[2][0])))
    return None
