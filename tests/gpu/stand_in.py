"""A stand-in for a CUDA card, with real tensors.

Once it is installed, every CPU tensor comes from the allocator in stand_in.cpp, `torch.cuda`'s readers answer from that
allocator's counts, and memlens is told that such tensors lie on "cuda:0". The kernels are still those of the CPU.
"""

import ctypes
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import torch

from jupyter_memlens._platform.probes import process
from jupyter_memlens._platform.runtime import tensors

NAME = "cuda:0"
TOTAL = 400 * 10**6
figures = None


class Figures(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_size_t)
        for name in ("total", "outside", "allowed", "allocated", "peak", "reserved", "peak_reserved")
    )


def build(folder):
    library, home = Path(folder, "stand_in.so"), Path(torch.__file__).parent
    abi = f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"
    source = Path(__file__).with_suffix(".cpp")
    headers = [f"-I{home / 'include'}", f"-I{sys.prefix}/include"]  # pip's place, and conda's
    options = ["-std=c++20", "-shared", "-fPIC", abi, *headers, f"-L{home / 'lib'}"]
    subprocess.run(["g++", *options, source, "-lc10", "-o", library], check=True)
    return library


def install(library):
    """For good, so it wants a process of its own. Of `figures`, `outside` may be set: other processes' bytes."""
    global figures
    card = ctypes.CDLL(str(library))
    card.install.restype = ctypes.POINTER(Figures)
    figures = card.install().contents
    figures.total = figures.allowed = TOTAL

    def stats(device=None):
        return {
            "allocated_bytes": {"all": {"current": figures.allocated, "peak": figures.peak}},
            "reserved_bytes": {"all": {"current": figures.reserved, "peak": figures.peak_reserved}},
            "inactive_split_bytes": {"all": {"current": 0}},
        }

    def reset_peaks(device=None):
        figures.peak, figures.peak_reserved = figures.allocated, figures.reserved

    def set_fraction(fraction, device=None):
        figures.allowed = int(fraction * figures.total)

    readers = {
        "is_initialized": lambda: True,
        "device_count": lambda: 1,
        "is_current_stream_capturing": lambda: False,
        "get_device_properties": lambda device=None: SimpleNamespace(total_memory=figures.total, major=8),
        "mem_get_info": lambda device=None: (figures.total - figures.outside - figures.reserved, figures.total),
        "memory_stats_as_nested_dict": stats,
        "memory_allocated": lambda device=None: figures.allocated,
        "memory_reserved": lambda device=None: figures.reserved,
        "max_memory_allocated": lambda device=None: figures.peak,
        "max_memory_reserved": lambda device=None: figures.peak_reserved,
        "reset_peak_memory_stats": reset_peaks,
        "get_per_process_memory_fraction": lambda device=None: figures.allowed / figures.total,
        "set_per_process_memory_fraction": set_fraction,
        "empty_cache": card.release_cached,
    }
    for name, reader in readers.items():
        is_from_later_torch = name == "get_per_process_memory_fraction" and torch.__version__ < "2.6"
        assert hasattr(torch.cuda, name) or is_from_later_torch, f"torch.cuda has no {name}"
        setattr(torch.cuda, name, reader)
    torch._C._cuda_hasPrimaryContext = lambda index: True
    tensors.device_of = lambda storage: NAME
    # Its memory is the process's own, as that of MPS is.
    process.charged_for_devices = lambda memory, devices: sum(each.reserved for each in devices.values())
