"""Runs wherever torch has a CUDA or MPS device: `python -m pytest tests/gpu`."""

import subprocess
import sys

import pytest

import jupyter_memlens

torch = pytest.importorskip("torch")

DEVICE = "cuda:0" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else None
MB = 10**6

pytestmark = pytest.mark.skipif(DEVICE is None, reason="needs a GPU")
cuda = pytest.mark.skipif(DEVICE != "cuda:0", reason="needs CUDA")


def block(size):
    return torch.ones(size // 4, device=DEVICE)


@pytest.fixture(autouse=True)
def _warm_device_with_empty_cache():
    try:
        block(MB).sum().item()
    except RuntimeError as error:  # virtual Macs list a device that cannot allocate
        pytest.skip(f"the GPU is unusable: {error}")
    (torch.mps if DEVICE == "mps" else torch.cuda).empty_cache()


def record(step, iterations=40):
    with jupyter_memlens.record() as run:
        for index in run.track(range(iterations)):
            step(index)
    return run.report.to_dict()


def test_tensors_kept_on_the_device_are_a_leak():
    kept = []
    report = record(lambda _: kept.append(block(4 * MB)))
    finding = report["findings"][0]
    assert (report["leak"], finding["cause"], finding["device"]) == (True, "objects", DEVICE)
    assert "kept" in finding["holder"]
    assert finding["bytes_per_iteration"] == pytest.approx(4 * MB, rel=0.2)
    allocated = report["timeline"]["series"][f"{DEVICE} allocated"]
    assert allocated[-1] - allocated[0] > 100 * MB


def test_graphs_kept_on_the_device_are_a_leak():
    weight, losses = block(4 * MB).requires_grad_(), []
    report = record(lambda _: losses.append(weight.exp().sum()))
    assert (report["leak"], report["cause"], report["findings"][0]["device"]) == (True, "graph", DEVICE)


@cuda
def test_reserved_memory_that_rises_alone_is_no_leak():
    report = record(lambda index: block((20 + 4 * index) * MB).sum().item(), iterations=25)
    reserved = report["timeline"]["series"]["cuda:0 reserved"]
    assert max(reserved) > 100 * MB
    assert report["leak"] is False
    assert report["cause"] in ("allocator", "input-size")


@cuda
def test_the_users_peak_statistics_are_untouched():
    block(500 * MB)
    peaks = torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()
    kept = []
    report = record(lambda _: kept.append(block(2 * MB)))
    assert (torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()) == peaks
    assert "cuda:0 peak" in report["timeline"]["series"]


@cuda
def test_cuda_is_not_initialised_by_profiling():
    code = """
import torch, jupyter_memlens
kept = []
with jupyter_memlens.record() as run:
    for _ in run.track(range(40)):
        kept.append(torch.ones(10**6))
jupyter_memlens.scan()
raise SystemExit(torch.cuda.is_initialized())
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_scan_counts_what_graphs_pin_on_the_device():
    weight = block(4 * MB).requires_grad_()
    losses = [weight.exp().sum() for _ in range(10)]
    [group] = jupyter_memlens.scan("losses").to_dict()["tensors"]
    assert (group["device"], group["count"]) == (DEVICE, len(losses))
    assert group["pinned_bytes"] == pytest.approx(40 * MB, rel=0.15)
