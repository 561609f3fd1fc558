"""Kernels with a GPU: the stand-in wherever it can be built, and a real CUDA or MPS device where there is one."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from support.kernel import Kernel

CLEAN_SLATE = """
    %reset -f
    %memlens release
    import gc, sys, torch, jupyter_memlens
    from step_models import *
    torch.manual_seed(0);
"""
ON_DEVICE = """
    DEVICE, SCALE = {device!r}, {scale}

    def block(size):
        return torch.ones(size // 4, device=DEVICE)

    def leave_room(size):
        "Beyond what is reserved now. Tests multiply their batches by SCALE too."
        gc.collect()
        torch.cuda.empty_cache()
        total = torch.cuda.get_device_properties(0).total_memory
        torch.cuda.set_per_process_memory_fraction(min(1.0, (torch.cuda.memory_reserved() + SCALE * size) / total))

    block(1000).sum().item()
    if DEVICE == "mps":
        torch.mps.empty_cache()
    else:
        leave_room(10**12)
        torch.cuda.reset_peak_memory_stats()
"""


# cuBLAS keeps a workspace for each thread. Made later, one would pin a large cached segment, and the room with it.
WARM_UP = """
    from step_models import *
    for model in (Transformer().cuda(), ConvNet().cuda()):
        train(model, torch.optim.SGD(model.parameters()), 2)
"""
REAL_SCALE = 32  # CUDA reserves 20 MB at a time, which has to be small beside the room that a test leaves


def torch_kernel(env=None):
    search_path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
    kernel = Kernel(env={"PYTHONPATH": search_path, **(env or {})})
    kernel.run("%load_ext jupyter_memlens\nimport torch\ntorch.set_num_threads(1)")
    return kernel


@pytest.fixture(scope="session")
def start_torch_kernel():
    return torch_kernel


@pytest.fixture(scope="session")
def _host_kernel():
    pytest.importorskip("torch")
    with torch_kernel() as kernel:
        yield kernel


@pytest.fixture
def host(_host_kernel):
    """Has torch and all of step_models, and no GPU."""
    _host_kernel.run(CLEAN_SLATE)
    return _host_kernel


@pytest.fixture(scope="session", params=["stand-in", "real"])
def _gpu_kernel(request, tmp_path_factory):
    torch = pytest.importorskip("torch")
    if request.param == "real":
        device = name = "cuda:0" if torch.cuda.is_available() else "mps"
        try:
            torch.ones(1000, device=device).sum().item()
        except RuntimeError:  # virtual Macs list a device that cannot allocate
            pytest.skip("needs a GPU")
    elif sys.platform != "linux" or not shutil.which("g++") or torch.cuda.is_available():
        pytest.skip("the stand-in needs Linux, g++, and no real card")
    with torch_kernel() as kernel:
        if request.param == "stand-in":
            device, name, folder = "cpu", "cuda:0", tmp_path_factory.mktemp("stand-in")
            kernel.run(f"import stand_in\nstand_in.install(stand_in.build({str(folder)!r}))")
        elif name == "cuda:0":
            kernel.run(WARM_UP)
        kernel.device, kernel.name = device, name
        kernel.scale = REAL_SCALE if device == "cuda:0" else 1
        yield kernel


@pytest.fixture
def gpu(_gpu_kernel):
    """Tensors made on `DEVICE` lie on the device that reports call `gpu.name`. `gpu.scale` is SCALE."""
    _gpu_kernel.run(CLEAN_SLATE)
    _gpu_kernel.run(ON_DEVICE.format(device=_gpu_kernel.device, scale=_gpu_kernel.scale))
    return _gpu_kernel


@pytest.fixture
def cuda(gpu):
    if gpu.name != "cuda:0":
        pytest.skip("needs CUDA")
    return gpu


@pytest.fixture
def stand_in(gpu):
    """For what a test cannot do to a real card. The kernel has the stand-in's `figures`, and `mock`."""
    if gpu.device != "cpu":
        pytest.skip("needs the stand-in")
    gpu.run("from unittest import mock\nfrom stand_in import figures")
    yield gpu
    gpu.run("mock.patch.stopall()\nfigures.outside = 0")
