"""Reading torch's out-of-memory errors, whose text alone has the figures of the moment that they were raised."""

from __future__ import annotations

import math
import re
from dataclasses import replace

from jupyter_memlens._platform.runtime.objects import is_a, loaded_class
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
    "OUT_OF_DEVICE_MEMORY": "xpu",
    "would exceed allowed memory": "cuda",  # cudaMallocAsync
}
_OF_CUDA = re.compile(  # ROCm's cards are called cuda too
    r"(CUDA|HIP)(\]:| error:| driver error:)? out of memory"
    r"|(CU|HIP)(BLAS|DNN|SOLVER|SPARSE|FFT)\w*_ALLOC(ATION)?_FAILED"
    r"|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation|hipErrorOutOfMemory"
)
_INDEX = re.compile(r"(?:GPU|on device) (\d+)")


def refusal_in(error: BaseException | None) -> Refusal | None:
    """None for any other error."""
    if not isinstance(error, RuntimeError):
        return None
    text = error.args[0] if error.args and type(error.args[0]) is str else ""
    device = next((kind for words, kind in _KINDS.items() if words in text), None)
    if device is None and (_OF_CUDA.search(text) or is_a(error, loaded_class("torch.cuda", "OutOfMemoryError"))):
        device = "cuda"
    if device is None:
        return None
    if device not in (HOST, "mps") and (index := _INDEX.search(text)):
        device += f":{index[1]}"
    refusal = Refusal(device, **{name: _figure(text, patterns) for name, patterns in _FIGURES.items()})
    if (refusal.in_process or 0) > (refusal.total or math.inf):  # WSL's driver gives 2**64 where it does not know
        return replace(refusal, in_process=None)
    return refusal


def _figure(text: str, patterns: tuple[str, ...]) -> int | None:
    """torch's units are binary, also where it writes GB."""
    for pattern in patterns:
        if match := re.search(pattern, text):
            return round(float(match[1]) * (1 << 10 * "bKMG".index(match[2][0])))
    return None
