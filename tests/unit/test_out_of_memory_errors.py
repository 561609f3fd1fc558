"""The texts of torch's out-of-memory errors, in the forms that its allocators write."""

import pytest

from jupyter_memlens._platform.runtime.out_of_memory import refusal_in
from jupyter_memlens._recording.steps import Refusal

MIB, GIB = 2**20, 2**30
TEXTS = {
    "cuda": (
        "CUDA out of memory. Tried to allocate 512.00 MiB. GPU 1 has a total capacity of 16.00 GiB of which 100.00 MiB "
        "is free. Process 77 has 3.00 GiB memory in use. Including non-PyTorch memory, this process has 12.50 GiB "
        "memory in use. 14.00 GiB allowed; Of the allocated memory 11.00 GiB is allocated by PyTorch, and 1.00 GiB is "
        "reserved by PyTorch but unallocated.",
        Refusal("cuda:1", 512 * MIB, 16 * GIB, 100 * MIB, 14 * GIB, 11 * GIB, GIB, 25 * GIB // 2),
    ),
    "cuda, before torch 2.1": (
        "CUDA out of memory. Tried to allocate 36.00 MiB (GPU 0; 8.00 GiB total capacity; 7.00 GiB already allocated; "
        "0 bytes free; 7.50 GiB reserved in total by PyTorch)",
        Refusal("cuda:0", 36 * MIB, 8 * GIB, free=0, allocated=7 * GIB),
    ),
    "the driver": ("CUDA error: out of memory", Refusal("cuda")),
    "the driver's own interface": ("CUDA driver error: out of memory", Refusal("cuda")),
    "cuBLAS": ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", Refusal("cuda")),
    "cuDNN": ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", Refusal("cuda")),
    "HIP": ("HIP error: out of memory", Refusal("cuda")),
    "Triton": ("Triton Error [CUDA]: out of memory", Refusal("cuda")),
    "WSL": (
        "CUDA out of memory. GPU 0 has a total capacity of 8.00 GiB of which 0 bytes is free. Including non-PyTorch "
        "memory, this process has 17179869184.00 GiB memory in use.",
        Refusal("cuda:0", total=8 * GIB, free=0),
    ),
    "xpu": (
        "XPU out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 8.00 GiB of which 1.00 GiB is "
        "free. Of the allocated memory 6.00 GiB is allocated by PyTorch, and 0 bytes is reserved by PyTorch but "
        "unallocated.",
        Refusal("xpu:0", 2 * GIB, 8 * GIB, GIB, allocated=6 * GIB, cached=0),
    ),
    "mps": (
        "MPS backend out of memory (MPS allocated: 14.00 GiB, other allocations: 3.00 GiB, max allowed: 20.00 GiB). "
        "Tried to allocate 4.00 GiB on shared pool.",
        Refusal("mps", 4 * GIB, allowed=20 * GIB),
    ),
    "host": (
        "DefaultCPUAllocator: can't allocate memory: you tried to allocate 4000 bytes. Error code 12",
        Refusal("cpu", 4000),
    ),
}


@pytest.mark.parametrize("kind", TEXTS)
def test_the_device_and_its_figures_are_read(kind):
    text, expected = TEXTS[kind]
    assert refusal_in(RuntimeError(text)) == expected


def test_torchs_own_class_is_enough():
    torch = pytest.importorskip("torch")
    assert refusal_in(torch.cuda.OutOfMemoryError("Allocation on device ")) == Refusal("cuda")


@pytest.mark.parametrize("error", [None, RuntimeError(), RuntimeError(7), RuntimeError("shapes differ"), MemoryError()])
def test_other_errors_are_no_refusal(error):
    assert refusal_in(error) is None
