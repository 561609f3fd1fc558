"""The memory of torch's accelerators, read without initialising, synchronising or resetting anything."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

from jupyter_memlens._probes import darwin

_SMALLEST_MPS_HEAP = 8 * 2**20  # Metal holds less than this for a device that was only asked whether it exists


class DeviceMemory(NamedTuple):
    allocated: int
    reserved: int
    peak: int  # torch's high-water mark of `allocated`, which the user may reset; 0 where there is none
    inactive_split: int  # free parts of blocks that are in use, which empty_cache() cannot return
    total: int  # 0 where unknown


def read_devices() -> dict[str, DeviceMemory]:
    """The devices that torch already uses, by names such as "cuda:0" and "mps"."""
    torch = sys.modules.get("torch")
    try:
        if torch is None or getattr(torch.__spec__, "_initializing", False):
            return {}
        if torch.cuda.is_initialized():
            return _read_cuda(torch)
        # torch cannot say whether MPS is in use, and each of its readers would open the device.
        return _read_mps(torch.mps) if darwin.gpu_driver_loaded() else {}
    except Exception:  # a lost device, or a build that lacks a reader
        return {}


def _read_cuda(torch: Any) -> dict[str, DeviceMemory]:
    devices = {}
    for index in filter(torch._C._cuda_hasPrimaryContext, range(torch.cuda.device_count())):
        stats = torch.cuda.memory_stats_as_nested_dict(index)
        allocated, reserved = stats["allocated_bytes"]["all"], stats["reserved_bytes"]["all"]
        if reserved["peak"] or reserved["current"]:
            devices[f"cuda:{index}"] = DeviceMemory(
                allocated=allocated["current"],
                reserved=reserved["current"],
                peak=allocated["peak"],
                inactive_split=stats["inactive_split_bytes"]["all"]["current"],
                total=torch.cuda.get_device_properties(index).total_memory,
            )
    return devices


def _read_mps(mps: Any) -> dict[str, DeviceMemory]:
    allocated, reserved = mps.current_allocated_memory(), mps.driver_allocated_memory()
    if not allocated and reserved < _SMALLEST_MPS_HEAP:
        return {}
    total = mps.recommended_max_memory() if hasattr(mps, "recommended_max_memory") else 0
    return {"mps": DeviceMemory(allocated, reserved, peak=0, inactive_split=0, total=total)}
