"""The device reader on stand-ins, which fail on any call that they do not list. tests/gpu has the real thing."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from jupyter_memlens._probes import darwin
from jupyter_memlens._probes.devices import DeviceMemory, read_devices

MIB = 2**20


def stats(allocated, reserved):
    return {
        "allocated_bytes": {"all": {"current": allocated, "peak": 2 * allocated}},
        "reserved_bytes": {"all": {"current": reserved, "peak": reserved}},
        "inactive_split_bytes": {"all": {"current": 5}},
    }


@pytest.fixture
def torch(monkeypatch):
    """Three cards: one without a context, one in use, and one with a context and no tensors."""
    torch = SimpleNamespace(
        __spec__=SimpleNamespace(_initializing=False),
        _C=SimpleNamespace(_cuda_hasPrimaryContext=lambda index: index > 0),
        cuda=SimpleNamespace(
            is_initialized=lambda: True,
            device_count=lambda: 3,
            memory_stats_as_nested_dict={1: stats(100, 300), 2: stats(0, 0)}.__getitem__,
            get_device_properties=lambda index: SimpleNamespace(total_memory=1000),
        ),
        mps=SimpleNamespace(
            current_allocated_memory=lambda: MIB,
            driver_allocated_memory=lambda: 9 * MIB,
            recommended_max_memory=lambda: 99 * MIB,
        ),
    )
    monkeypatch.setitem(sys.modules, "torch", torch)
    return torch


def test_only_cards_in_use_are_read(torch):
    assert read_devices() == {"cuda:1": DeviceMemory(100, 300, peak=200, inactive_split=5, total=1000)}


def test_torch_is_left_alone_while_it_is_being_imported(torch):
    torch.__spec__._initializing = True
    assert read_devices() == {}


def test_a_failing_device_is_no_error(torch):
    torch.cuda.device_count = lambda: 4
    assert read_devices() == {}


@pytest.mark.parametrize(("opened", "expected"), [(False, {}), (True, {"mps": (MIB, 9 * MIB, 0, 0, 99 * MIB)})])
def test_mps_is_read_only_once_something_else_has_opened_it(torch, monkeypatch, opened, expected):
    torch.cuda.is_initialized = lambda: False
    monkeypatch.setattr(darwin, "gpu_driver_loaded", lambda: opened)
    assert read_devices() == expected


def test_torch_is_not_imported():
    code = "import sys, jupyter_memlens._probes.devices as d; print(d.read_devices(), 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "{} False"


def test_the_stand_in_offers_only_what_torch_has():
    real = pytest.importorskip("torch")
    cuda = {"is_initialized", "device_count", "memory_stats_as_nested_dict", "get_device_properties"}
    assert cuda <= set(dir(real.cuda))
    assert {"current_allocated_memory", "driver_allocated_memory", "recommended_max_memory"} <= set(dir(real.mps))
