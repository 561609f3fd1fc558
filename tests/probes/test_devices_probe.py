"""The device reader on stand-ins, which fail on any call that they do not list. tests/gpu has the real thing."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from jupyter_memlens._platform.probes import darwin
from jupyter_memlens._platform.probes.devices import DeviceMemory, read_capacity, read_devices
from jupyter_memlens._record.metering.device_room import DeviceRoom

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
            recommended_max_memory=lambda: 100 * MIB,
        ),
        xpu=SimpleNamespace(is_initialized=lambda: False),
    )
    monkeypatch.setitem(sys.modules, "torch", torch)
    return torch


def test_only_cards_in_use_are_read(torch):
    assert read_devices() == {"cuda:1": DeviceMemory(100, 300, peak=200, inactive_split=5, total=1000)}


def test_a_torch_that_cannot_tell_its_memory_fraction_still_gives_the_free_memory(torch):
    torch.cuda.is_current_stream_capturing = lambda: False
    torch.cuda.mem_get_info = lambda index: (200, 1000)
    assert read_capacity("cuda:1", read_devices()["cuda:1"]) == 500


def test_torch_is_left_alone_while_it_is_being_imported(torch):
    torch.__spec__._initializing = True
    assert read_devices() == {}


def test_a_failing_device_is_no_error(torch):
    torch.cuda.device_count = lambda: 4
    assert read_devices() == {}


@pytest.fixture
def mac(torch, monkeypatch):
    torch.cuda.is_initialized = lambda: False
    monkeypatch.setattr(darwin, "gpu_driver_loaded", lambda: True)
    monkeypatch.delenv("PYTORCH_MPS_HIGH_WATERMARK_RATIO", raising=False)
    return torch


def test_mps_is_read_only_once_something_else_has_opened_it(mac, monkeypatch):
    assert read_devices() == {"mps": DeviceMemory(MIB, 9 * MIB, peak=0, inactive_split=0, total=170 * MIB)}
    monkeypatch.setattr(darwin, "gpu_driver_loaded", lambda: False)
    assert read_devices() == {}


@pytest.mark.parametrize(("ratio", "total"), [("0.5", 50), ("0.0", 0)], ids=["lowered", "no limit"])
def test_the_limit_of_mps_follows_its_watermark(mac, monkeypatch, ratio, total):
    monkeypatch.setenv("PYTORCH_MPS_HIGH_WATERMARK_RATIO", ratio)
    assert read_devices()["mps"].total == total * MIB


def test_the_limit_of_mps_is_on_the_drivers_bytes(mac):
    mac.accelerator = SimpleNamespace(max_memory_allocated=lambda index: 3 * MIB)
    devices = read_devices()
    assert devices["mps"].peak == 3 * MIB
    assert [each.size for each in DeviceRoom().headrooms(devices)] == [(170 - 6 - 1) * MIB]


def test_xpu_is_read(torch):
    torch.xpu, torch.cuda = torch.cuda, SimpleNamespace(is_initialized=lambda: False)
    torch.xpu.memory_stats_as_nested_dict = lambda index: stats(100 * (index == 1), 300 * (index == 1))
    assert read_devices() == {"xpu:1": DeviceMemory(100, 300, peak=200, inactive_split=0, total=1000)}


@pytest.mark.parametrize(
    ("free", "fraction", "headroom"),
    [(700, 1.0, 895), (250, 1.0, 445), (700, 0.4, 295)],
    ids=["alone", "beside other processes and the context", "with a memory fraction"],
)
def test_headroom_is_what_torch_can_really_have(torch, free, fraction, headroom):
    torch.cuda.is_current_stream_capturing = lambda: False
    torch.cuda.mem_get_info = lambda index: (free, 1000)
    torch.cuda.get_per_process_memory_fraction = lambda index: fraction
    room, devices = DeviceRoom(), read_devices()
    room.follow(devices)
    assert [each.size for each in room.headrooms(devices)] == [headroom]


def test_the_driver_is_not_asked_while_a_graph_is_captured(torch):
    torch.cuda.is_current_stream_capturing = lambda: True
    torch.cuda.mem_get_info = lambda index: pytest.fail("this would spoil the capture")
    room, devices = DeviceRoom(), read_devices()
    room.follow(devices)
    assert room.capacity("cuda:1", devices["cuda:1"]) == 1000


def test_torch_is_not_imported():
    code = "import sys, jupyter_memlens._platform.probes.devices as d; print(d.read_devices(), 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "{} False"


def test_the_stand_in_offers_only_what_torch_has():
    real = pytest.importorskip("torch", minversion="2.10")  # the stand-in is like a torch of today
    cuda = {"is_initialized", "device_count", "memory_stats_as_nested_dict", "get_device_properties"}
    cuda |= {"mem_get_info", "get_per_process_memory_fraction"}
    assert cuda | {"is_current_stream_capturing"} <= set(dir(real.cuda))
    assert cuda <= set(dir(real.xpu))
    assert "max_memory_allocated" in dir(real.accelerator)
    assert {"current_allocated_memory", "driver_allocated_memory", "recommended_max_memory"} <= set(dir(real.mps))
