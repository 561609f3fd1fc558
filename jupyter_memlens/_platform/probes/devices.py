"""The memory of torch's accelerators, read without initialising, synchronising or resetting anything."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from jupyter_memlens._platform.probes import darwin
from jupyter_memlens._recording.readings import HOST, Pool

_SMALLEST_MPS_HEAP = 8 * 2**20  # Metal holds less than this for a device that was only asked whether it exists
_FIRST_WITH_BFLOAT16 = 8  # the major number of a compute capability
_MPS_WATERMARK = 1.7  # times the recommended size: where torch refuses to allocate, unless the environment says else


class DeviceMemory(NamedTuple):
    allocated: int
    reserved: int
    peak: int  # torch's high-water mark of `allocated`, which the user may reset; 0 where there is none
    inactive_split: int  # free parts of blocks that are in use, which empty_cache() cannot return
    total: int  # 0 where unknown


def read_devices() -> dict[str, DeviceMemory]:
    """The devices that torch already uses, by names such as "cuda:0", "xpu:0" and "mps"."""
    torch = sys.modules.get("torch")
    try:
        if torch is None or getattr(torch.__spec__, "_initializing", False):
            return {}
        if torch.cuda.is_initialized():
            return _read_cards(torch.cuda, "cuda", torch._C._cuda_hasPrimaryContext)
        # torch cannot say whether MPS is in use, and each of its readers would open the device.
        if darwin.gpu_driver_loaded():
            return _read_mps(torch)
        return _read_cards(torch.xpu, "xpu", lambda index: True) if torch.xpu.is_initialized() else {}
    except Exception:  # a lost device, a pluggable allocator, or a build that lacks a reader
        return {}


def read_capacity(name: str, memory: DeviceMemory) -> int:
    """The most that torch can reserve: what other processes, the context and the memory fraction leave of the card.

    It asks the driver, so it is for the thread that runs the user's code, and not for every sample. It is 0 while that
    thread captures a CUDA graph, which a call to the driver could spoil.
    """
    kind, _, index = name.partition(":")
    capacity = memory.total
    if kind == "mps":
        return capacity
    with suppress(Exception):  # not every card and version of torch can tell
        backend = getattr(sys.modules["torch"], kind)
        if kind == "cuda" and backend.is_current_stream_capturing():
            return 0
        free, _ = backend.mem_get_info(int(index))
        capacity = min(capacity, memory.reserved + free)
        capacity = min(capacity, int(memory.total * backend.get_per_process_memory_fraction(int(index))))
    return capacity


def read_pinned() -> Pool | None:
    """The page-locked host memory of CUDA's caching allocator. None where there is none, and before torch 2.7."""
    try:
        stats = sys.modules["torch"].cuda.host_memory_stats_as_nested_dict()
        names = (
            ("active_bytes", "allocated_bytes") if "active_bytes" in stats else ("allocated_bytes", "reserved_bytes")
        )
        in_use, total = (stats[name]["current"] for name in names)
    except (KeyError, AttributeError, RuntimeError):
        return None
    return Pool(in_use, total - in_use) if total else None


def has_bfloat16(name: str) -> bool:
    """Whether a device that is in use has fast kernels for it. NVIDIA's cards before sm80 do not, nor do most CPUs."""
    kind, _, index = name.partition(":")
    torch = sys.modules["torch"]
    if name == HOST:
        return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())
    if kind != "cuda" or torch.version.hip:
        return True
    return bool(torch.cuda.get_device_properties(int(index)).major >= _FIRST_WITH_BFLOAT16)


def can_expand_segments(name: str) -> bool:
    """Whether `expandable_segments` would take effect. Windows, ROCm and cudaMallocAsync ignore it."""
    torch = sys.modules.get("torch")
    if not (torch and name.startswith("cuda") and sys.platform == "linux") or torch.version.hip:
        return False
    settings = "".join(os.environ.get(variable, "") for variable in ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"))
    settings = settings.replace(" ", "")
    return "expandable_segments:True" not in settings and "cudaMallocAsync" not in settings


def _read_cards(backend: Any, kind: str, is_open: Callable[[int], bool]) -> dict[str, DeviceMemory]:
    devices = {}
    for index in filter(is_open, range(backend.device_count())):
        stats = backend.memory_stats_as_nested_dict(index)
        allocated = stats["allocated_bytes"]["all"]
        reserved = stats["reserved_bytes"]["all"]
        if reserved["peak"] or reserved["current"]:
            devices[f"{kind}:{index}"] = DeviceMemory(
                allocated=allocated["current"],
                reserved=reserved["current"],
                peak=allocated["peak"],
                inactive_split=stats["inactive_split_bytes"]["all"]["current"] if kind == "cuda" else 0,
                total=backend.get_device_properties(index).total_memory,
            )
    return devices


def _read_mps(torch: Any) -> dict[str, DeviceMemory]:
    allocated = torch.mps.current_allocated_memory()
    reserved = torch.mps.driver_allocated_memory()
    if not allocated and reserved < _SMALLEST_MPS_HEAP:
        return {}
    peak = total = 0
    with suppress(AttributeError, RuntimeError):  # before torch 2.13
        peak = torch.accelerator.max_memory_allocated(0)
    with suppress(AttributeError, ValueError):  # before torch 2.5
        watermark = float(os.environ.get("PYTORCH_MPS_HIGH_WATERMARK_RATIO", _MPS_WATERMARK))
        total = int(watermark * torch.mps.recommended_max_memory())
    return {"mps": DeviceMemory(allocated, reserved, peak, inactive_split=0, total=total)}
