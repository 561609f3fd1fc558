import ctypes
import mmap
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest

from jupyter_memlens._platform.probes import darwin
from jupyter_memlens._platform.probes.devices import DeviceMemory
from jupyter_memlens._platform.probes.limits import LimitProbe
from jupyter_memlens._platform.probes.process import (
    Memory,
    open_process_probe,
    split_memory,
    unique_bytes,
    without_devices,
)
from jupyter_memlens._platform.probes.procfs import read_status

SIZE = 64 * 2**20
NOTHING = pytest.approx(0, abs=SIZE / 8)
ALL = pytest.approx(SIZE, abs=SIZE / 8)


@pytest.fixture(params=["native", "portable"])
def probe(request, monkeypatch):
    if request.param == "portable":
        monkeypatch.setenv("MEMLENS_PROBES", "portable")
    probe = open_process_probe()
    yield probe


def growth(probe, before):
    return Memory(*(now - then for now, then in zip(probe.read(), before, strict=True)))


def open_descriptors():
    return {file.fd for file in psutil.Process().open_files()}


def test_written_memory_is_private(probe):
    before = probe.read()
    kept = b"x" * SIZE
    assert growth(probe, before).private == pytest.approx(len(kept), rel=0.2)


def test_mapped_pages_are_not_private(probe, tmp_path):
    (tmp_path / "data").write_bytes(b"x" * SIZE)
    before = probe.read()
    with open(tmp_path / "data", "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as pages:
        assert pages.find(b"y") == -1
        grown = growth(probe, before)
    assert grown.private == NOTHING
    assert grown.file_backed + grown.shared > SIZE / 2  # shared, where the temporary folder is a tmpfs


@pytest.mark.linux_probes
def test_shared_memory_is_told_apart():
    probe = open_process_probe()
    with mmap.mmap(-1, SIZE) as pages:
        before = probe.read()
        pages[:: mmap.PAGESIZE] = b"x" * (SIZE // mmap.PAGESIZE)
        assert growth(probe, before)[:3] == (NOTHING, ALL, NOTHING)
        assert probe.blind_spots is None


@pytest.mark.linux_probes
def test_high_water_remembers_memory_that_is_gone():
    probe = open_process_probe()
    spike = b"x" * SIZE
    resident = sum(probe.read()[:3])
    del spike
    assert probe.read().high_water > resident - SIZE / 8


def test_portable_probe_says_what_it_cannot_see(monkeypatch):
    monkeypatch.setenv("MEMLENS_PROBES", "portable")
    assert "a native leak cannot be told apart" in open_process_probe().blind_spots


def memory_info(**fields):
    """Like psutil 8, it objects to any name that is not among its fields."""

    class Info(namedtuple("Info", fields)):
        def __getattr__(self, name):
            pytest.fail(f"{name} is deprecated")

    return Info(**fields)


@pytest.mark.parametrize(
    ("info", "from_darwin", "expected"),
    [
        ({"rss": 900, "vms": 200, "peak_wset": 950}, (None, None), Memory(200, 0, 700, 950)),
        ({"rss": 900, "vms": 200, "peak_rss": 950, "peak_vms": 300}, (None, None), Memory(200, 0, 700, 950)),
        ({"rss": 150, "vms": 200, "peak_wset": 950}, (None, None), Memory(200, 0, 0, 950, not_resident=50)),
        ({"rss": 900, "vms": 10**12}, (300, 100), Memory(300, 0, 100, 0)),
        ({"rss": 900, "vms": 10**12, "peak_rss": 950}, (None, None), Memory(900, 0, 0, 950)),
    ],
    ids=["windows", "windows, psutil 8", "windows, paged out", "macos, with freed pages", "bsd, psutil 8"],
)
def test_other_systems_figures(info, from_darwin, expected):
    assert split_memory(memory_info(**info), *from_darwin) == expected


@pytest.mark.parametrize(("version", "method"), [((7, 2, 2), "memory_full_info"), ((8, 0, 0), "memory_footprint")])
def test_unique_bytes_are_read_by_the_name_that_psutil_has(monkeypatch, version, method):
    monkeypatch.setattr(psutil, "version_info", version)
    assert unique_bytes(SimpleNamespace(**{method: lambda: SimpleNamespace(uss=7)})) == 7


def test_macos_is_asked_for_its_external_pages(monkeypatch):
    """In <mach/task_info.h>, TASK_VM_INFO is 22, its first revision has 36 words, and `external` is at byte 64."""

    def task_info(task, flavour, info, words):
        assert (task, flavour, words._obj.value) == (259, 22, 36)
        ctypes.c_uint64.from_address(ctypes.addressof(info._obj) + 64).value = 12345
        return 0

    monkeypatch.setattr(darwin, "_system", lambda: SimpleNamespace(mach_task_self=lambda: 259, task_info=task_info))
    assert darwin.file_backed() == 12345


@pytest.mark.parametrize(
    ("device", "not_resident", "private"),
    [("mps", 0, 400), ("cuda:0", 700, 400), ("cuda:0", 50, 950), ("cuda:0", 0, 1000)],
    ids=["in the footprint", "backed by windows", "not backed by windows", "linux"],
)
def test_a_devices_memory_is_not_the_hosts_too(device, not_resident, private):
    memory = Memory(1000, 0, 0, 0, not_resident=not_resident)
    assert without_devices(memory, {device: DeviceMemory(500, 600, 500, 0, 9000)}).private == private


class Sandbox:
    """The files that gVisor gives a process: its status has no split of the resident set."""

    def __init__(self, folder):
        self.folder = folder

    def has(self, anonymous, mapped):
        (self.folder / "status").write_text(f"Name:\tpython\nVmRSS:\t{(anonymous + mapped) * 1024} kB\n")
        (self.folder / "smaps").write_text(
            f"1000-2000 rw-p 00000000 00:00 0 [heap]\nRss: {anonymous * 1024} kB\nAnonymous: {anonymous * 1024} kB\n"
            f"3000-4000 r--s 00000000 00:10 7 /data.npy\nRss: {mapped * 1024} kB\nAnonymous:        0 kB\n"
        )


@pytest.mark.linux_probes
def test_under_gvisor_a_mapped_file_is_not_private_and_a_leak_still_is(tmp_path):
    sandbox, mib = Sandbox(tmp_path), 2**20
    sandbox.has(anonymous=100, mapped=10)
    probe = open_process_probe(str(tmp_path))
    for mapped in range(10, 500, 4):
        sandbox.has(anonymous=100, mapped=mapped)
        assert probe.read().private == pytest.approx(100 * mib, abs=16 * mib)
    assert probe.read()[:3] == (100 * mib, 0, 498 * mib)
    for anonymous in range(100, 300, 4):
        sandbox.has(anonymous=anonymous, mapped=498)
        assert probe.read().private == pytest.approx(anonymous * mib, abs=16 * mib)
    assert "forked worker" in probe.blind_spots


def test_threads_can_read_at_once(probe):
    with ThreadPoolExecutor(2) as pool:
        readings = [pool.submit(probe.read) for _ in range(200)]
    assert all(reading.result().private > 0 for reading in readings)


@pytest.mark.linux_probes
def test_probes_keep_no_file_open():
    before = open_descriptors()
    probes = [open_process_probe(), LimitProbe()]
    assert all(probe.read() for probe in probes)
    assert open_descriptors() <= before


@pytest.mark.linux_probes
def test_a_long_status_file_is_read_whole(tmp_path):
    """A user in thousands of groups has one."""
    (tmp_path / "status").write_bytes(b"7" * 16384)
    assert read_status(tmp_path / "status") == b"7" * 16384
